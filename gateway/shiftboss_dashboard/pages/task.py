"""A task's page: its conversation, its details and its controls."""

from collections.abc import AsyncIterable

from starlette.responses import Response

from shiftboss.scheduler.v1.machines_pb2 import ListMachinesRequest
from shiftboss.scheduler.v1.orchestrator_pb2 import (
    ORCHESTRATOR_STATE_STOPPED,
    GetOrchestratorRequest,
    Orchestrator,
)
from shiftboss.scheduler.v1.scheduler_pb2 import (
    GetTaskRequest,
    ListMessagesRequest,
    WatchTasksRequest,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_dashboard import regions
from shiftboss_dashboard.page_request import Context, Visit
from shiftboss_dashboard.pages.conversations import first_page
from shiftboss_dashboard.regions import Region, live_page
from shiftboss_dashboard.services import every
from shiftboss_dashboard.words import has_ended


async def show(visit: Visit) -> Response:
    if visit.wants_events:
        return await live_page(visit, "task", _REGIONS)
    task = await get_task(visit)
    timeline = await first_page(visit, task.conversation_id)
    return await live_page(visit, "task", _REGIONS, {"task": task, **timeline})


async def get_task(visit: Visit) -> Task:
    return await visit.services.scheduler.GetTask(GetTaskRequest(id=visit.id))


def this_task(visit: Visit) -> AsyncIterable[object]:
    return visit.services.scheduler.WatchTasks(WatchTasksRequest(ids=[visit.id]))


async def load(visit: Visit) -> Context:
    task = await get_task(visit)
    services, messages, orchestrator = visit.services, [], None
    if task.queued_message_count:
        page = await services.scheduler.ListMessages(ListMessagesRequest(task=task.id))
        messages = list(page.messages)
    if task.orchestrator and task.HasField("cancel_time"):  # Its workspace may be gone.
        orchestrator = Orchestrator(state=ORCHESTRATOR_STATE_STOPPED)
    elif task.orchestrator:
        request = GetOrchestratorRequest(id=task.workspace)
        orchestrator = await services.workspaces.GetOrchestrator(request)
    return {
        "task": task,
        "messages": messages,
        "orchestrator": orchestrator,
        "destinations": await _destinations(visit, task),
    }


async def _destinations(visit: Visit, task: Task) -> list[str]:
    """Return the machines to offer for a move. The scheduler rejects an unsuitable one."""
    if has_ended(task) or not visit.can_change:
        return []
    machines = await every(visit.services.machines.ListMachines, ListMachinesRequest(), "machines")
    here = task.relocation.to_machine or task.pinned_machine or task.machine
    return [m.name for m in machines if m.connected and m.name != here] if machines[1:] else []


_REGIONS = (Region(("task-head", "task-facts", "task-now"), load, (this_task, regions.readings)),)
