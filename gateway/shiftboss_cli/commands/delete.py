import sys
from collections.abc import Iterator, Sequence

import click
import grpc

from shiftboss.chat.v1.chat_pb2 import DeleteConversationRequest
from shiftboss.scheduler.v1.scheduler_pb2 import (
    TASK_ACTION_DELETE,
    DeleteTaskRequest,
    GetTaskDeletionRequest,
    GetTaskRequest,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE
from shiftboss_cli.actions.selection import attempt, in_order
from shiftboss_cli.args.options import TEXT, pass_client, subcommand, wants_json
from shiftboss_cli.render.output import print_json, remark
from shiftboss_cli.render.tasks import state_cell
from shiftboss_client import Client
from shiftboss_client.outages import is_outage
from shiftboss_common.contracts.task_states import ENDED, is_merged
from shiftboss_common.errors import Unavailable
from shiftboss_common.git.branch_names import is_generated_for
from shiftboss_common.rpc.reasons import reason_of
from shiftboss_common.text.plain import counted, one_line


@subcommand("delete", "shiftboss delete 3 4", "shiftboss delete 3 --yes")
@click.argument("ids", metavar="ID...", type=TEXT, nargs=-1, required=True)
@click.option("-y", "--yes", is_flag=True, help="Do not ask first. Needed without a terminal.")
@pass_client
def command(client: Client, ids: tuple[str, ...], yes: bool) -> None:
    """Remove tasks for good, with their conversations and work.

    Each task's record, prompt, conversation and worktree go, on every machine, and so does the
    branch that Shiftboss made for it. An unfinished task is cancelled first. What was merged or
    pushed stays, as do backups and the agent's own history file.

    For a task that is already deleted, it says whether anything is left.
    """
    found = {id: _find(client, id) for id in ids}
    tasks = [task for task in found.values() if task]
    if tasks and not yes:
        _confirm(client, tasks)
    from shiftboss_cli.actions import (
        attach_sessions,  # Slow to import, and `--help` loads this file.
    )

    # A killed `attach` leaves its conversation in the home until that is uploaded to chat.
    attach_sessions.deliver_abandoned(client)
    for id in (id for id, task in found.items() if not task):
        _report(client, id, f"Task {id} was already deleted.", len(found))
    failed = False
    for task in in_order(client, TASK_ACTION_DELETE, tasks):
        if refusal := _delete(client, task):
            remark(f"Error: {refusal}")
            failed = True
        else:
            _erase_conversation(client, task)
            _report(client, task.id, f"Deleted task {task.id}.", len(found))
    if failed:
        sys.exit(1)


def _find(client: Client, id: str) -> Task | None:
    """Return the task, or None if it is already deleted. An unknown id raises an error."""
    try:
        return client.scheduler.GetTask(GetTaskRequest(id=id))
    except grpc.RpcError as error:
        if reason_of(error) != "TASK_DELETED":
            raise
    return None


def _confirm(client: Client, tasks: Sequence[Task]) -> None:
    for task in tasks:
        remark(f"Task {task.id} ({state_cell(task).text}): {one_line(task.title, 60)}")
        for line in _consequences(task):
            remark(f"  {line}")
    if copies := list(client.home.path.glob("before-upgrade/*")):
        remark(f"A database's copy in {copies[0].parent} goes too, if it holds any of that.")
    if not sys.stdin.isatty():
        raise click.ClickException("Nothing was deleted, since there is no terminal; add --yes.")
    click.confirm(f"Delete {counted(len(tasks), 'task')} for good?", abort=True, err=True)


def _consequences(task: Task) -> Iterator[str]:
    if task.state not in ENDED:
        yield "It is cancelled first."
    yield "Goes: its record, prompt and conversation."
    if task.worktree:
        yield f"Goes: its worktree {task.worktree}, with all that is in it."
    if is_merged(task):
        yield f"Stays: what was merged into {task.base}."
    elif is_generated_for(task.id, task.branch):
        files = task.changes.file_count
        work = f", with unmerged changes to {counted(files, 'file')}" if files else ""
        yield f"Goes: its branch {task.branch}{work}."
    elif task.branch:
        yield f"Stays: your branch {task.branch}, with its commits."
    if task.pull_request.url:
        yield f"Stays: its pull request {task.pull_request.url}, and what was pushed."
    if task.checkout == CHECKOUT_IN_PLACE and task.run_count:
        yield f"Stays: whatever it changed in {task.directory}."


def _delete(client: Client, task: Task) -> str:
    """Delete a task. Return the error message if that is refused, or else ""."""

    def call() -> str:
        client.scheduler.DeleteTask(DeleteTaskRequest(id=task.id))
        return ""

    return str(attempt(client, call))


def _erase_conversation(client: Client, task: Task) -> None:
    """Delete the task's conversation, and wait until its text is off the disk.

    Chat would delete it anyway, but only a direct call tells us when that has finished.
    """
    try:
        request = DeleteConversationRequest(id=task.conversation_id)
        client.chat.DeleteConversation(request, timeout=None)
    except (grpc.RpcError, Unavailable) as error:
        if isinstance(error, Unavailable) or is_outage(error):
            remark(f"The chat service is down, and erases task {task.id}'s text once it is back.")
        elif error.code() != grpc.StatusCode.NOT_FOUND:
            raise


def _report(client: Client, id: str, outcome: str, count: int) -> None:
    left = client.scheduler.GetTaskDeletion(GetTaskDeletionRequest(id=id))
    if wants_json():
        print_json(left, one_line=count != 1)
    else:
        remark("\n".join([outcome, *left.pending, *left.kept]))
