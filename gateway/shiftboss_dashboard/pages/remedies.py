"""The buttons that end a task's wait, where its wait reason would send a person to a command."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.agents_pb2 import Account, ListAccountsRequest
from shiftboss.scheduler.v1.machines_pb2 import ListMachinesRequest, Machine
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.times import from_timestamp
from shiftboss_dashboard.formatting import path_segment
from shiftboss_dashboard.page_request import PageRequest
from shiftboss_dashboard.services import list_all

_MAX_BUTTONS = 3
_MAX_LISTED_IDS = 1000
_GIVEN_UP = (task_pb2.TASK_STATE_FAILED, task_pb2.TASK_STATE_CANCELLED)
_RELEASE = (
    "Let this restored home start work? The backup's tokens work again too, so revoke any that you"
    " had revoked since."
)


@dataclass(frozen=True)
class Remedy:
    """A button that makes a call, as `act` in parts.html takes it, or else a link to a page."""

    label: str
    call: str = ""
    done: str = ""
    confirm: str = ""
    fields: Mapping[str, str] = field(default_factory=dict)
    page: str = ""


async def load(page_request: PageRequest, tasks: Sequence[Task]) -> dict[str, list[Remedy]]:
    """Return the remedies by task id. A viewer gets none."""
    if not page_request.can_change:
        return {}
    services, codes = page_request.services, {task.wait_code for task in tasks}
    given_up, machines, accounts = set[str](), list[Machine](), list[Account]()
    held = (task for task in tasks if task.wait_code == task_pb2.WAIT_CODE_DEPENDENCY_FAILED)
    if ids := sorted({id for task in held for id in task.after})[:_MAX_LISTED_IDS]:
        request = ListTasksRequest(ids=ids, states=_GIVEN_UP, show_archived=True)
        given_up = {
            task.id for task in await list_all(services.scheduler.ListTasks, request, "tasks")
        }
    if task_pb2.WAIT_CODE_DRAINED in codes:
        machines = await list_all(services.machines.ListMachines, ListMachinesRequest(), "machines")
    if task_pb2.WAIT_CODE_LOG_IN in codes:
        accounts += (await services.agents.ListAccounts(ListAccountsRequest())).accounts

    def of(task: Task) -> Iterator[Remedy]:
        id, url = task.id, f"/v1/tasks/{task.id}"
        match task.wait_code:
            case task_pb2.WAIT_CODE_DEPENDENCY_FAILED:
                for other in (other for other in task.after if other in given_up):
                    done = f"Task {other} is queued again"
                    yield Remedy(f"Retry #{other}", f"POST /v1/tasks/{other}:retry", done)
            case task_pb2.WAIT_CODE_TOO_LATE:
                call = f"PATCH {url}?updateMask=latestStartTime"
                yield Remedy("Let it start", call, f"Task {id} may start at any time")
            case task_pb2.WAIT_CODE_CONFLICT:
                yield Remedy("Try again", f"POST {url}:resume", f"Task {id} tries its start again")
            case task_pb2.WAIT_CODE_ATTACHED if _was_cut_off(page_request, task):
                yield Remedy("Let it go on", f"POST {url}:resume", f"Resumed task {id}")
            case task_pb2.WAIT_CODE_DEFERRED | task_pb2.WAIT_CODE_BLOCKED:
                yield from _for_card(task)
            case task_pb2.WAIT_CODE_REVIEW_LIMIT:
                yield Remedy("Work to review", page="/tasks?show=review")
            case task_pb2.WAIT_CODE_RESTORED:
                call = "POST /v1/queue:release"
                yield Remedy("Release the queue", call, "Released the queue", _RELEASE)
            case task_pb2.WAIT_CODE_DRAINED:
                yield from _for_drain(task, machines)
            case task_pb2.WAIT_CODE_LOG_IN:
                yield from _for_log_in(task, accounts)

    return {task.id: list(of(task))[:_MAX_BUTTONS] for task in tasks}


def _was_cut_off(page_request: PageRequest, task: Task) -> bool:
    return from_timestamp(task.attachment.expire_time) <= page_request.dependencies.clock.now()


def _for_card(task: Task) -> Iterator[Remedy]:
    if task.wait_code == task_pb2.WAIT_CODE_DEFERRED:
        call, done = f"PATCH /v1/cards/{task.id}?updateMask=column", f"Moved #{task.id} to next"
        yield Remedy("Move to Next", call, done, fields={"column": "COLUMN_NEXT"})
    if task.blockers:
        yield Remedy("Its blockers", page=f"/board/{task.id}")


def _for_drain(task: Task, machines: Sequence[Machine]) -> Iterator[Remedy]:
    for name in (machine.name for machine in machines if machine.drained):
        if task.pinned_machine in ("", name):
            call = f"POST /v1/machines/{path_segment(name)}:undrain"
            yield Remedy(f"Undrain {name}", call, f"Tasks start on {name} again")


def _for_log_in(task: Task, accounts: Sequence[Account]) -> Iterator[Remedy]:
    for account in accounts:
        if any(outage.agent == task.agent for outage in account.failed_log_ins):
            call = f"POST /v1/accounts/{path_segment(account.id)}:resume"
            yield Remedy(f"Try {account.id} now", call, f"Trying {account.id} again")
