"""Decides which tasks a bulk action applies to, and in which order."""

import graphlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from shiftboss.scheduler.v1 import pause_pb2, task_pb2
from shiftboss.scheduler.v1 import scheduler_pb2 as pb
from shiftboss.scheduler.v1.task_pb2 import Task, TaskState
from shiftboss_common.contracts.task_states import ENDED, UNDER_WAY, UNFINISHED, is_archived
from shiftboss_common.errors import InvalidArgument
from shiftboss_scheduler.change.pausing import HOLDING
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import tasks, workspaces

MAX_SELECTED = 200_000  # So that the ids fit in one message.
_READ_AT_ONCE = 1000


def _queued_first(found: Iterable[Task]) -> list[str]:
    """Order an action that frees capacity, so that no selected task starts in a freed slot."""
    return _sorted_ids(found, lambda task: task.state != task_pb2.TASK_STATE_QUEUED)


def _urgent_first(found: Iterable[Task]) -> list[str]:
    """Order an action that needs capacity, so that the most urgent tasks get the free slots."""
    return _sorted_ids(found, lambda task: task.priority)


def _sorted_ids(found: Iterable[Task], key: Callable[[Task], int]) -> list[str]:
    keys = {task.id: key(task) for task in found}
    return sorted(keys, key=keys.__getitem__)


def _predecessors_first(found: Iterable[Task]) -> list[str]:
    after = {task.id: list(task.after) for task in found}
    return [id for id in graphlib.TopologicalSorter(after).static_order() if id in after]


def _dependants_first(found: Iterable[Task]) -> list[str]:
    """Order deletions, which are refused for a task that another needs.

    Newest first is enough, except for `after`, which can name a newer task.
    """
    after = {task.id: list(task.after) for task in found}
    among = {id: [other for other in after[id] if other in after] for id in sorted(after, key=int)}
    return list(graphlib.TopologicalSorter(among).static_order())[::-1]


def _can_pause(task: Task, wanted: pb.TaskFilter) -> bool:
    """Keep a person's pause as it is, unless the filter names states."""
    paused = task.pause.state == pause_pb2.PAUSE_STATE_PAUSED
    by_a_person = paused and task.pause.actor == pause_pb2.ACTOR_PERSON
    return not task.HasField("cancel_time") and (bool(wanted.states) or not by_a_person)


@dataclass(frozen=True)
class _Rule:
    order: Callable[[Iterable[Task]], list[str]]
    states: Collection[TaskState.ValueType] = ()  # What a filter selects. Empty: it takes only ids.
    states_if_named: Collection[TaskState.ValueType] = ()  # Selected only if the filter names them.
    matches: Callable[[Task, pb.TaskFilter], bool] = lambda _task, _wanted: True


_RULES = {
    pb.TASK_ACTION_CANCEL: _Rule(_queued_first, UNFINISHED),
    pb.TASK_ACTION_RETRY: _Rule(
        _urgent_first, (task_pb2.TASK_STATE_FAILED, task_pb2.TASK_STATE_CANCELLED)
    ),
    pb.TASK_ACTION_PAUSE: _Rule(_queued_first, UNFINISHED, matches=_can_pause),
    pb.TASK_ACTION_RESUME: _Rule(
        _urgent_first,
        (*UNDER_WAY, task_pb2.TASK_STATE_NEEDS_INPUT, task_pb2.TASK_STATE_PAUSED),
        matches=lambda task, _wanted: task.pause.state in HOLDING,
    ),
    pb.TASK_ACTION_ARCHIVE: _Rule(_queued_first, ENDED, states_if_named=UNFINISHED),
    pb.TASK_ACTION_SET_PRIORITY: _Rule(_urgent_first),
    pb.TASK_ACTION_OPEN_PULL_REQUEST: _Rule(_predecessors_first),
    pb.TASK_ACTION_DELETE: _Rule(_dependants_first),
}


def select(tx: Transaction, request: pb.SelectTasksRequest) -> pb.SelectTasksResponse:
    if (rule := _RULES.get(request.action)) is None:
        raise InvalidArgument("action is not set; give one, such as TASK_ACTION_CANCEL.")
    if bool(request.ids) == request.HasField("filter"):
        raise InvalidArgument("Give either ids or a filter; an empty filter matches every task.")
    _check_count(len(request.ids))
    named = (tasks.get(tx.db, id) for id in dict.fromkeys(request.ids))
    found = named if request.ids else _matching(tx, rule, request.filter)
    return pb.SelectTasksResponse(ids=rule.order(found))


def _matching(tx: Transaction, rule: _Rule, wanted: pb.TaskFilter) -> Iterator[Task]:
    if not rule.states:
        raise InvalidArgument("That action takes no filter; give the ids of its tasks.")
    named = [state for state in (*rule.states, *rule.states_if_named) if state in wanted.states]
    if wanted.states and not named:
        return
    if wanted.workspace:  # A mistyped name must give an error, not an empty selection.
        workspaces.get_workspace(tx.db, wanted.workspace)
    filters = pb.ListTasksRequest(
        states=named or rule.states,
        workspace=wanted.workspace,
        project=wanted.project,
        agent=wanted.agent,
    )
    _check_count(tasks.count(tx.db, filters))
    past = None
    while page := tasks.page(tx.db, filters, past=past, size=_READ_AT_ONCE):
        for task in (stored.task for stored in page):
            past = int(task.id)
            # An archived task whose teardown failed is still listed, but is only selected by id.
            if rule.matches(task, wanted) and not is_archived(task):
                yield task


def _check_count(count: int) -> None:
    if count > MAX_SELECTED:
        raise InvalidArgument(
            f"That is {count:,} tasks, and the most at once is {MAX_SELECTED:,}; select fewer, such"
            " as by state, agent or project."
        )
