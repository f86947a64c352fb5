import time
from functools import partial
from typing import Any

from shiftboss.scheduler.v1.scheduler_pb2 import TASK_ACTION_ARCHIVE, GetTaskRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.selection import Verb, apply, batch_control, selection_options
from shiftboss_cli.args.options import pass_client, subcommand
from shiftboss_cli.render.work import describe_kept_worktrees, note_on_kept_files
from shiftboss_client import Client
from shiftboss_common.contracts.task_states import ENDED, is_archived, is_merged

_WAIT_SECONDS = 3
_POLL_SECONDS = 0.05


@subcommand("archive", "shiftboss archive 3 4", "shiftboss archive --state failed --project .")
@selection_options
@pass_client
def command(client: Client, /, **selection: Any) -> None:
    """Take tasks out of the lists, and free their worktrees.

    An unfinished task is cancelled, and the tasks that it spawned are archived too. Its branch
    stays if it has unmerged work, its worktree while a process uses it, and `show`, `logs` and
    `find` go on working. --all and the filters pick only finished tasks, unless --state says
    otherwise.
    """
    archive = batch_control(client, archive={})
    describe = partial(_describe, client, time.monotonic() + _WAIT_SECONDS)
    apply(client, Verb("archive", TASK_ACTION_ARCHIVE, archive, describe), **selection)


def _describe(client: Client, deadline: float, before: Task, task: Task) -> str:
    """Describe the result, after a short wait for the runner to say if the worktree is in use."""
    now = task
    while _is_undecided(now) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        now = client.scheduler.GetTask(GetTaskRequest(id=task.id))
    files = "" if is_archived(before) else note_on_kept_files(task)
    worktrees = describe_kept_worktrees(now) if now.kept_worktrees else ""
    return " ".join(filter(None, (_describe_result(before, task), files, worktrees)))


def _is_undecided(task: Task) -> bool:
    pending = task.HasField("teardown") and not task.teardown.HasField("retry_time")
    return bool(pending and task.worktree)


def _describe_result(before: Task, task: Task) -> str:
    if before.teardown.problem or (before.kept_worktrees and is_archived(before)):
        return f"Task {task.id} was already archived; its teardown is tried again."
    if is_archived(before):
        return f"Task {task.id} was already archived; nothing changed."
    done = f"Task {task.id} is {'' if before.state in ENDED else 'cancelled and '}archived"
    has_work = task.changes.file_count or before.state not in ENDED
    if task.branch and has_work and not is_merged(task):
        return f"{done}; its work stays on {task.branch}."
    return f"{done}."
