from collections.abc import Collection
from typing import Any

import click

from shiftboss.scheduler.v1 import column_pb2, pause_pb2, task_pb2, work_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest, ListTasksResponse
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_PAUSED, TASK_STATE_QUEUED, Task, TaskState
from shiftboss_cli.actions.selection import filter_options, filters_of
from shiftboss_cli.args.options import pass_client, subcommand, wants_json
from shiftboss_cli.render.approvals import asks, in_brief
from shiftboss_cli.render.cards import blocked_by, column_word
from shiftboss_cli.render.merges import merge_in_brief
from shiftboss_cli.render.output import age, print_json, remark
from shiftboss_cli.render.table import Cell, print_table
from shiftboss_cli.render.tasks import (
    HOLDING,
    describe_move,
    describe_pause,
    priority_word,
    state_cell,
)
from shiftboss_cli.render.work import work_in_brief
from shiftboss_client import Client
from shiftboss_client.tasks import list_tasks
from shiftboss_common.contracts.restored import RELEASE_COMMAND, is_held
from shiftboss_common.contracts.task_states import (
    CARD_WAITS,
    ENDED,
    TIMED_WAITS,
    UNDER_WAY,
    awaits_review,
    in_merge_queue,
    is_archived,
)
from shiftboss_common.text.plain import counted, one_line
from shiftboss_common.text.units import format_duration
from shiftboss_common.times import from_timestamp

_ENDED_SHOWN = 10
_WAITING_SHOWN = 50
_MOST_RANKED = 1000
_PUT_OFF = (column_pb2.COLUMN_LATER, column_pb2.COLUMN_FUTURE, column_pb2.COLUMN_AWAITING)


@subcommand("ps", "shiftboss ps", "shiftboss ps --all --state failed --project .")
@click.option(
    "-a", "--all", "everything", is_flag=True, help="List every task that is not archived."
)
@click.option("--archived", is_flag=True, help="List the archived tasks; with --all, the rest too.")
@filter_options
@pass_client
def command(client: Client, /, everything: bool, archived: bool, **filters: Any) -> None:
    """List tasks, and say why each waiting one waits.

    First come those that need input, with what they ask. Then the 10 newest that have ended, all
    that run, up to 50 queued ones with the next to start on top, and up to 50 paused ones. With
    --json it prints what --all would, oldest first. An archived task is left out, unless its
    teardown has failed or its worktree has to stay.
    """
    request = filters_of(client, **filters)
    filtered = bool(request.ListFields())
    if everything or archived or wants_json():
        request.show_archived = archived
        only_archived = archived and not everything
        tasks = [t for t in list_tasks(client, request) if is_archived(t) or not only_archived]
        total = len(tasks)
        if not wants_json() and any(task.state == TASK_STATE_QUEUED for task in tasks):
            front = _page(client, request, [TASK_STATE_QUEUED], _MOST_RANKED).tasks
            tasks = list({task.id: task for task in [*front, *tasks]}.values())
    else:
        tasks, total = _overview(client, request)
    if wants_json():
        print_json(ListTasksResponse(tasks=tasks, total_size=total))
        return
    claims_all = not archived and (everything or not tasks)
    hidden = _archived_count(client, request, total) if claims_all else 0
    if tasks:
        shown = _in_order(tasks)
        _print(shown)
        if total > len(shown):
            remark(f"{total - len(shown):,} more; `shiftboss ps --all` lists them.")
        if any(map(asks, shown)):
            remark("`shiftboss approve` goes through the requests, and shows each in full.")
        if any(map(in_merge_queue, shown)):
            remark("`shiftboss merges` shows the merge queue.")
        if any(awaits_review(task) and not in_merge_queue(task) for task in shown):
            remark("`shiftboss review` lists the work that awaits you.")
    elif filtered:
        remark("No task matches.")
    elif archived:
        remark("No task is archived.")
    elif not hidden:
        remark('No tasks yet. Queue one with: shiftboss run -a shell "make test"')
    if hidden > 0:
        remark(f"{hidden:,} archived; `shiftboss ps --archived` lists them.")
    # Otherwise only a queued task's wait reason would show this.
    if is_held(client.home) and not client.remote:
        remark(f"This home was restored, and starts nothing until `{RELEASE_COMMAND}`.")


def _archived_count(client: Client, filters: ListTasksRequest, listed: int) -> int:
    request = ListTasksRequest()
    request.CopyFrom(filters)
    request.page_size, request.page_token, request.show_archived = 1, "", True
    return client.scheduler.ListTasks(request).total_size - listed


def _page(
    client: Client, filters: ListTasksRequest, states: Collection[TaskState.ValueType], size: int
) -> ListTasksResponse:
    by_rank = TASK_STATE_QUEUED in states
    request = ListTasksRequest(page_size=size, by_rank=by_rank, newest_first=states == ENDED)
    request.workspace, request.project = filters.workspace, filters.project
    request.agent = filters.agent
    request.states[:] = [s for s in states if s in filters.states or not filters.states]
    return client.scheduler.ListTasks(request) if request.states else ListTasksResponse()


def _overview(client: Client, filters: ListTasksRequest) -> tuple[list[Task], int]:
    # Query in lifecycle order, so that a task that changes state is seen twice, not missed.
    pages = [
        _page(client, filters, [TASK_STATE_QUEUED], _WAITING_SHOWN),
        _page(client, filters, UNDER_WAY, 1000),
        _page(client, filters, [task_pb2.TASK_STATE_NEEDS_INPUT], _WAITING_SHOWN),
        _page(client, filters, [TASK_STATE_PAUSED], _WAITING_SHOWN),
        _page(client, filters, ENDED, _ENDED_SHOWN),
    ]
    latest = {task.id: task for page in pages for task in page.tasks}
    unseen = sum(page.total_size - len(page.tasks) for page in pages)
    return list(latest.values()), len(latest) + unseen


def _in_order(tasks: list[Task]) -> list[Task]:
    """Sort by state and id, but keep the queued tasks in their given order."""

    def place(task: Task) -> tuple[int, int]:
        if asks(task):
            return 0, int(task.id)
        if task.state in ENDED:
            return 1, int(task.id)
        if task.state == TASK_STATE_QUEUED:
            return 3, 0
        return 4 if task.state == TASK_STATE_PAUSED else 2, int(task.id)

    return sorted(tasks, key=place)


def _print(tasks: list[Task]) -> None:
    rows: list[dict[str, str | Cell]] = [
        {
            "ID": task.id,
            "STATE": state_cell(task),
            "AGENT": task.agent,
            "PRIORITY": priority_word(task),
            "TIME": _time(task),
            "TITLE": task.title,
            "NOTE": "; ".join(
                filter(
                    None,
                    (
                        task.trigger.schedule and f"schedule {task.trigger.schedule}",
                        _messages(task),
                        *_work(task),
                        _note(task),
                        describe_move(task),
                        _card(task),
                        _request(task),
                    ),
                )
            ),
        }
        for task in tasks
    ]
    headers = list(rows[0])
    if all(row["PRIORITY"] == "normal" for row in rows):
        headers.remove("PRIORITY")  # The notes need the room.
    print_table(headers, [[row[h] for h in headers] for row in rows], cut=["TITLE"], wrap="NOTE")


def _time(task: Task) -> str:
    """Return how long it has waited, has been paused, has run, or ran."""
    if asks(task):
        return age(task.pending_approval.create_time)
    if task.state == TASK_STATE_PAUSED:
        return age(task.pause.create_time)
    if task.state == TASK_STATE_QUEUED:
        to_come = task.wait_code in TIMED_WAITS
        return "" if to_come else age(task.queue_time)
    if not task.HasField("start_time"):
        return ""
    if task.state not in ENDED:
        return age(task.start_time)
    return format_duration(from_timestamp(task.end_time) - from_timestamp(task.start_time))


def _messages(task: Task) -> str:
    held = task.pause.state in HOLDING or task.state in ENDED
    count = task.queued_message_count
    return f"{counted(count, 'message')} {'held' if held else 'queued'}" if count else ""


def _work(task: Task) -> list[str]:
    """Return the notes on a finished task's branch, and on its archiving."""
    notes = [work_in_brief(task) if task.state in ENDED else "", merge_in_brief(task)]
    if task.pull_request.push.problem:
        notes.append(f"push failed: {one_line(task.pull_request.push.problem, 200)}")
    elif task.pull_request.state == work_pb2.PULL_REQUEST_STATE_OPEN:
        notes.append(task.pull_request.url)
    if task.teardown.problem:
        notes.append(f"archived, but its teardown failed: {one_line(task.teardown.problem, 200)}")
    elif is_archived(task):
        notes.append("archived")
    return [*notes, *(one_line(why, 300) for _, why in sorted(task.kept_worktrees.items()))]


def _card(task: Task) -> str:
    """Return a note if the card is deferred or blocked, unless the wait reason says so already."""
    if task.wait_code in CARD_WAITS:
        return ""
    if task.column in _PUT_OFF:
        return f"its card is in {column_word(task.column)}"
    return "" if task.column == column_pb2.COLUMN_DONE else one_line(blocked_by(task.blockers), 200)


def _request(task: Task) -> str:
    return in_brief(task.pending_approval) if asks(task) else ""


def _note(task: Task) -> str:
    if task.state == task_pb2.TASK_STATE_NEEDS_INPUT:
        return ""  # The note about its request is enough.
    if task.wait_code == task_pb2.WAIT_CODE_ATTACHED:
        return task.wait_reason
    if task.pause.state in HOLDING:
        finishing = task.pause.state == pause_pb2.PAUSE_STATE_PAUSING and not task.pause.now
        after_turn = "after its turn, " if finishing and task.agent != "shell" else ""
        return after_turn + describe_pause(task.pause)
    if task.wait_reason or task.state in ENDED:
        return task.wait_reason or task.end_reason
    return f"{'being cancelled ' if task.HasField('cancel_time') else ''}on {task.machine}"
