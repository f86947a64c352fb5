import sys
import termios
from collections.abc import Collection, Mapping, Sequence

import click

from shiftboss.scheduler.v1.merge_pb2 import MERGE_STYLE_SQUASH, MergeOptions
from shiftboss.scheduler.v1.review_pb2 import BatchMergeTasksRequest, MergeOutcome
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_SUCCEEDED, Task
from shiftboss_cli.actions.merging import leaving_queue_on_interrupt
from shiftboss_cli.actions.reviewing import (
    INCLUDE_OPTION,
    REPO_OPERATION_SECONDS,
    include_files,
    tasks_by_id,
)
from shiftboss_cli.actions.tasks import get_task
from shiftboss_cli.actions.waiting import Waiter
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.client.client import Client
from shiftboss_cli.render.merges import describe_left_out, report_end, short_commit
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.tasks import state_cell, tasks_named
from shiftboss_cli.render.verbatim import on_one_line
from shiftboss_cli.render.work import diff_size, has_uncommitted_files
from shiftboss_common.contracts.task_states import is_merged
from shiftboss_common.text.plain import counted, files_named, one_line, plain

_MOST_LATE_PATHS = 100  # The server sends no more.


@subcommand(
    "merge",
    "shiftboss merge 3 4 5",
    "shiftboss merge 5 --send-back",
    "shiftboss merge 6 --commit 1f0c9e2 --squash",
)
@click.argument("ids", type=TEXT, nargs=-1, required=True)
@click.option(
    "--send-back",
    is_flag=True,
    help="Have a task's agent mend a conflict or a failed check, and then land it.",
)
@click.option("--squash", is_flag=True, help="Make one commit of each task.")
@click.option("--no-check", is_flag=True, help="Land without running the check.")
@click.option("--no-wait", is_flag=True, help="Return once the tasks are in the queue.")
@click.option("-y", "--yes", is_flag=True, help="Also take what changed after a task ended.")
@click.option(
    "--commit",
    type=TEXT,
    metavar="SHA",
    help="Refuse unless the work is exactly this commit, which `diff` names.",
)
@INCLUDE_OPTION
@pass_client
def command(
    client: Client,
    ids: tuple[str, ...],
    send_back: bool,
    squash: bool,
    no_check: bool,
    no_wait: bool,
    yes: bool,
    commit: str | None,
    include: tuple[str, ...],
) -> None:
    """Merge tasks into their bases once the check passes, and archive them.

    They join the merge queue in the order given, each after the unmerged tasks that it builds on.
    The exit status is 1 if any did not land. On a terminal you are asked whether to send a conflict
    back to its agent. Ctrl-C leaves the queue going. Nothing is pushed.
    """
    if commit == "":  # An unset shell variable must not drop the condition.
        raise click.BadParameter("it is empty; give a commit.", param_hint="'--commit'")
    if commit and len(set(ids)) > 1:
        raise click.UsageError("--commit is for one task; merge the others by themselves.")
    if commit and include:
        raise click.UsageError("--include adds to the work that --commit names; give only one.")
    tasks = tasks_by_id(client, ids)
    include_files(client, tasks, include)
    named = [task.id for task in tasks]
    client.retrier.wait_for("scheduler")  # It has answered, so an outage from here on is a restart.
    options = MergeOptions(send_back=send_back, no_check=no_check)
    if squash:
        options.style = MERGE_STYLE_SQUASH
    commits = {named[0]: commit.lower()} if commit else {}
    previews = _batch_merge(client, named, commits, options, validate_only=True)
    _report_predecessors(previews)
    commits |= _accepted_commits(previews, commits, yes)

    merge = _Merge(client, named, previews, commits)
    # One that the preview refused is left out, since its predecessors were not shown.
    ready = [one.task.id for one in previews if not (one.problem or one.brought_by)]
    for refused in (one for one in previews if one.problem and not one.brought_by):
        remark(f"Error: {refused.problem}")
    ended = merge.run(ready, options, wait=not no_wait)
    conflicting = [task for task in ended if task.merge.refusal == "MERGE_CONFLICT"]
    if not (send_back or yes) and (again := [t.id for t in conflicting if _wants_send_back(t)]):
        options.send_back = True
        for task in ended:
            waited = task.merge.refusal == "PREDECESSOR_NOT_MERGED"
            if waited and not set(again).isdisjoint(task.merge.after):
                again.append(task.id)
        merge.run(again, options, wait=True)
    if merge.unmerged or any(one.problem for one in previews):
        sys.exit(1)


class _Merge:
    """Queues previewed tasks, and reports what becomes of each."""

    def __init__(
        self,
        client: Client,
        named: Collection[str],
        previews: Sequence[MergeOutcome],
        commits: Mapping[str, str],
    ) -> None:
        self._client = client
        self._named = named
        self._expected = {one.task.id for one in previews if one.queued}
        self._commits = commits
        self.unmerged: set[str] = set()

    def run(self, ids: Sequence[str], options: MergeOptions, *, wait: bool) -> list[Task]:
        """Merge the tasks, and return those that left the queue, in the order that they joined."""
        outcomes = _batch_merge(self._client, ids, self._commits, options) if ids else []
        queued = [outcome.task.id for outcome in outcomes if outcome.queued]
        self.unmerged -= {*queued}
        with leaving_queue_on_interrupt():
            for outcome in outcomes:
                if not outcome.queued:
                    self._report_not_queued(outcome)
            if queued:
                later = "" if wait else "; `shiftboss merges` shows it"
                remark(f"In the merge queue: {tasks_named(queued)}{later}.")
            if not wait:
                for id in queued:
                    self._print(id)
                return []
            ended = {}
            for task in Waiter(self._client, queued).until_out_of_queue():
                self._report_end(task)
                ended[task.id] = task
        return [ended[id] for id in queued if id in ended]

    def _report_not_queued(self, outcome: MergeOutcome) -> None:
        task, id = outcome.task, outcome.task.id
        if outcome.problem:
            self.unmerged.add(id)
            remark(f"Error: {self._problem_of(outcome)}")
        elif is_merged(task) and id in self._expected:  # The call's first answer was lost.
            remark(f"Task {id} is merged into {task.base} ({diff_size(task.changes)}).")
            self._print(id)
        elif not outcome.brought_by:
            remark(_why_nothing_lands(task))
            self._print(id)

    def _problem_of(self, outcome: MergeOutcome) -> str:
        id, unseen = outcome.task.id, outcome.late_paths and outcome.task.id not in self._commits
        if not (unseen and outcome.problem_reason == "WORK_CHANGED"):
            return outcome.problem
        return (
            f"Task {id} was not merged, since it has changed since it ended. Read `shiftboss diff"
            f" {id}`; `shiftboss merge {id} --commit {short_commit(outcome.commit)}` or --yes"
            " merges all of that."
        )

    def _report_end(self, task: Task) -> None:
        if not report_end(task):
            self.unmerged.add(task.id)
            return
        if task.state != TASK_STATE_SUCCEEDED:
            remark(f"It had not succeeded ({state_cell(task).text}): {task.end_reason}")
        self._print(task.id)

    def _print(self, id: str) -> None:
        if wants_json() and id in self._named:
            print_json(get_task(self._client, id), one_line=len(self._named) != 1)


def _why_nothing_lands(task: Task) -> str:
    id, changes = task.id, task.changes
    if is_merged(task):
        return f"Task {id} was already merged into {task.base}; nothing changed."
    if has_uncommitted_files(changes):
        names = files_named([*changes.ignored_paths, *changes.left_out_paths])
        return f"Task {id} wrote only {names}, which no commit holds; add them with --include PATH."
    return f"Task {id} changed nothing to merge; `shiftboss archive {id}` puts it away."


def _batch_merge(
    client: Client,
    ids: Sequence[str],
    commits: Mapping[str, str],
    options: MergeOptions,
    *,
    validate_only: bool = False,
) -> Sequence[MergeOutcome]:
    request = BatchMergeTasksRequest(
        ids=ids, commits=commits, options=options, validate_only=validate_only
    )
    return client.reviews.BatchMergeTasks(request, timeout=REPO_OPERATION_SECONDS).outcomes


def _report_predecessors(previews: Sequence[MergeOutcome]) -> None:
    for preview in previews:
        id = preview.task.id
        if along := [one.task for one in previews if one.brought_by == id and one.queued]:
            rows = (f"\n  {t.id}: {one_line(t.title, 60)} ({diff_size(t.changes)})" for t in along)
            remark(f"Task {id} brings along {counted(len(along), 'task')}:{''.join(rows)}")
        if preview.left_out and preview.queued:
            remark(f"Task {id} leaves out the work of {describe_left_out(preview.left_out)}.")


def _accepted_commits(
    previews: Sequence[MergeOutcome], given: Collection[str], yes: bool
) -> dict[str, str]:
    """Return the previewed commits by id, except those with late changes that nobody accepts."""
    accepted = {}
    for preview in (one for one in previews if one.queued and one.commit):
        id, paths = preview.task.id, preview.late_paths
        if paths:
            rows = "".join(f"\n  {on_one_line(path)}" for path in paths)
            more = "\n  …" * (len(paths) == _MOST_LATE_PATHS)
            remark(f"These files of task {id} appeared or changed after it ended:{rows}{more}")
        if id not in given and (not paths or yes or _agrees(f"Merge task {id} with them?")):
            accepted[id] = preview.commit
    return accepted


def _wants_send_back(task: Task) -> bool:
    question = f"Send task {task.id} back to resolve the conflict, and then land it?"
    return task.agent != "shell" and not task.merge.options.send_back and _agrees(question)


def _agrees(question: str) -> bool:
    if wants_json() or not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # Discard keys pressed while waiting.
    return click.confirm(plain(question), err=True)
