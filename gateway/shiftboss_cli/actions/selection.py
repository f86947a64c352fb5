"""Selects tasks by id or by filter, and applies one operation to each."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import click
import grpc

from shiftboss.scheduler.v1.scheduler_pb2 import (
    BatchControlTasksRequest,
    ControlOutcome,
    ListTasksRequest,
    SelectTasksRequest,
    TaskAction,
    TaskFilter,
)
from shiftboss.scheduler.v1.task_pb2 import Task, TaskState
from shiftboss_cli.args.options import TEXT, F, read_flag, wants_json
from shiftboss_cli.render.output import print_json, remark
from shiftboss_client import Client
from shiftboss_client.outages import is_outage
from shiftboss_client.tasks import get_task, list_tasks
from shiftboss_common.contracts import values
from shiftboss_common.contracts.task_states import UNDER_WAY

T = TypeVar("T")

_STATES = {
    name.removeprefix("TASK_STATE_").lower().replace("_", "-"): (state,)
    for name, state in TaskState.items()
    if state
} | {"running": UNDER_WAY}
_IDS_PER_CALL = 200
_IDS_PER_LIST = 1000


def place_options(function: F) -> F:
    project = click.option("--project", type=TEXT, metavar="DIRECTORY", help="Only this project's.")
    workspace = click.option(
        "-w", "--workspace", type=TEXT, metavar="NAME", help="Only this workspace's."
    )
    return workspace(project(function))


def filter_options(function: F) -> F:
    """Add the filter options. Pass the resulting keyword arguments to `filters_of`."""
    options = (
        click.option(
            "--state",
            type=TEXT,
            multiple=True,
            metavar="STATE,...",
            help="Only queued, running, needs-input, paused, succeeded, failed or cancelled tasks.",
        ),
        click.option("--agent", type=TEXT, metavar="NAME", help="Only this agent's."),
        place_options,
    )
    for option in reversed(options):
        function = option(function)
    return function


def selection_options(function: F) -> F:
    """Add ids, --all and the filters. Pass the resulting keyword arguments to `apply`."""
    everything = click.option("--all", "everything", is_flag=True, help="Every task that it can.")
    return click.argument("ids", type=TEXT, nargs=-1)(everything(filter_options(function)))


def filters_of(client: Client, state: tuple[str, ...], **named: str | None) -> ListTasksRequest:
    for name, value in named.items():
        if value == "":  # An unset shell variable must not widen the selection.
            raise click.BadParameter("it is empty; give a name.", param_hint=f"'--{name}'")
    request = ListTasksRequest(
        states=read_flag("--state", _states, state) if state else (),
        agent=named["agent"] or "",
        workspace=named["workspace"] or "",
    )
    if named["project"]:
        from shiftboss_cli.actions.projects import (
            find_project,  # Slow to import, and seldom needed.
        )

        request.project = find_project(client, named["project"]).id
    return request


def _states(given: tuple[str, ...]) -> list[TaskState.ValueType]:
    words = ",".join(given).replace("_", "-").split(",")
    return [state for word in words for state in values.choice(word, _STATES, "a state")]


@dataclass(frozen=True)
class Verb:
    name: str
    action: TaskAction.ValueType
    call: Callable[[list[str]], Iterable[ControlOutcome]]
    describe: Callable[[Task, Task], str]  # Builds the message from the task before and after.


def batch_control(client: Client, **verb: Any) -> Callable[[list[str]], Iterable[ControlOutcome]]:
    """Return a function that applies one verb of BatchControlTasks to a list of ids."""
    batch = client.scheduler.BatchControlTasks
    return lambda ids: batch(BatchControlTasksRequest(ids=ids, **verb)).outcomes


def apply(
    client: Client, verb: Verb, ids: Sequence[str], everything: bool = False, **filters: Any
) -> None:
    """Apply the verb to each task. Continue after a refusal, and exit with 1 if any occurred."""
    filtered = everything or any(value not in (None, ()) for value in filters.values())
    if bool(ids) == filtered:
        raise click.UsageError(
            "Give ids, or else --all or filters, but not both."
            if ids
            else f"Say which tasks to {verb.name}: give ids, --all, or a filter such as --agent."
        )
    refusals: list[str] = []
    if ids:
        found = [attempt(client, partial(get_task, client, id)) for id in dict.fromkeys(ids)]
        refusals += [error for error in found if isinstance(error, str)]
        for refusal in refusals:
            remark(f"Error: {refusal}")
        tasks = in_order(client, verb.action, [task for task in found if isinstance(task, Task)])
    elif not (tasks := _matching(client, verb.action, filters_of(client, **filters))):
        remark(f"There is no {'' if everything else 'such '}task to {verb.name}; nothing changed.")
    for before, outcome in _outcomes(verb, tasks):
        if outcome.refusal and filtered:
            remark(outcome.refusal)  # Not an error: its state changed after it was listed.
        elif outcome.refusal:
            remark(f"Error: {outcome.refusal}")
            refusals.append(outcome.refusal)
        elif wants_json():
            print_json(outcome.task, one_line=len(ids) != 1)
        else:
            remark(verb.describe(before, outcome.task))
    if refusals:
        sys.exit(1)


def in_order(client: Client, action: TaskAction.ValueType, tasks: Sequence[Task]) -> list[Task]:
    """Return the tasks in the order in which the scheduler says to apply the action."""
    if len(tasks) < 2:
        return list(tasks)
    by_id = {task.id: task for task in tasks}
    ordered = client.scheduler.SelectTasks(SelectTasksRequest(action=action, ids=by_id))
    return [by_id[id] for id in ordered.ids]


def _matching(client: Client, action: TaskAction.ValueType, given: ListTasksRequest) -> list[Task]:
    wanted = TaskFilter(
        states=given.states, workspace=given.workspace, project=given.project, agent=given.agent
    )
    ids = client.scheduler.SelectTasks(SelectTasksRequest(action=action, filter=wanted)).ids
    by_id = {
        task.id: task
        for start in range(0, len(ids), _IDS_PER_LIST)
        for task in list_tasks(client, ListTasksRequest(ids=ids[start : start + _IDS_PER_LIST]))
    }
    return [by_id[id] for id in ids if id in by_id]  # One may have been deleted meanwhile.


def _outcomes(verb: Verb, tasks: list[Task]) -> Iterator[tuple[Task, ControlOutcome]]:
    """Apply the verb in batches, and yield each task with its outcome."""
    for start in range(0, len(tasks), _IDS_PER_CALL):
        some = tasks[start : start + _IDS_PER_CALL]
        yield from zip(some, verb.call([task.id for task in some]), strict=True)


def attempt(client: Client, call: Callable[[], T]) -> T | str:
    """Return the call's result, or its error message if the error concerns only this task.

    Errors that the next task would get too, such as an outage, are raised.
    """
    try:
        return call()
    except grpc.RpcError as error:
        general = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.DEADLINE_EXCEEDED)
        if is_outage(error) or error.code() in general:
            raise
        return client.explain(error)
