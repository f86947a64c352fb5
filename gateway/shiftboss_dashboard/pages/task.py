"""A task's page: its conversation, its details and its controls."""

from collections.abc import AsyncIterable

from starlette.responses import Response

from shiftboss.desktops.v1.desktops_pb2 import DESKTOP_STATE_RUNNING, Desktop, GetDesktopRequest
from shiftboss.scheduler.v1.machines_pb2 import ListMachinesRequest
from shiftboss.scheduler.v1.orchestrator_pb2 import (
    ORCHESTRATOR_STATE_STOPPED,
    GetOrchestratorRequest,
    Orchestrator,
)
from shiftboss.scheduler.v1.review_pb2 import GetReviewRequest, ListMergesRequest, Review
from shiftboss.scheduler.v1.scheduler_pb2 import (
    GetTaskRequest,
    ListMessagesRequest,
    WatchTasksRequest,
)
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_RUNNING, Task
from shiftboss_common.contracts.task_states import awaits_review, in_merge_queue
from shiftboss_dashboard import regions
from shiftboss_dashboard.formatting import has_ended
from shiftboss_dashboard.page_request import Context, PageRequest
from shiftboss_dashboard.pages import agents, remedies, sandbox
from shiftboss_dashboard.pages.conversations import first_page
from shiftboss_dashboard.regions import Region, live_page
from shiftboss_dashboard.services import list_all
from shiftboss_gateway.failures import Failure


async def show(page_request: PageRequest) -> Response:
    if page_request.wants_events:
        return await live_page(page_request, "task", _REGIONS)
    task = await get_task(page_request)
    timeline = await first_page(page_request, task.conversation_id)
    offered = await _agents(page_request, task)
    return await live_page(
        page_request, "task", _REGIONS, {"task": task, "agents": offered, **timeline}
    )


async def get_task(page_request: PageRequest) -> Task:
    return await page_request.services.scheduler.GetTask(GetTaskRequest(id=page_request.id))


def this_task(page_request: PageRequest) -> AsyncIterable[object]:
    return page_request.services.scheduler.WatchTasks(WatchTasksRequest(ids=[page_request.id]))


async def load(page_request: PageRequest) -> Context:
    return await _describe(page_request, await get_task(page_request))


async def _load_with_queue(page_request: PageRequest) -> Context:
    task, queue = await get_task(page_request), []
    if in_merge_queue(task):
        request = ListMergesRequest(project=task.project)
        entries = await list_all(page_request.services.reviews.ListMerges, request, "tasks")
        queue = [entry for entry in entries if entry.base == task.base]
    for entry in queue:
        if entry.id == task.id:  # Only the list says what its check waits for.
            task.merge.CopyFrom(entry.merge)
    return {
        **await _describe(page_request, task),
        **await sandbox.load(page_request, task),
        "merge_queue": queue,
        "review": await _review(page_request, task),
        "remedies": await remedies.load(page_request, [task]),
        "lost_desktop": await _lost_desktop(page_request, task),
    }


async def _review(page_request: PageRequest, task: Task) -> Review:
    if not awaits_review(task):
        return Review()
    return await page_request.services.reviews.GetReview(GetReviewRequest(id=task.id))


async def _lost_desktop(page_request: PageRequest, task: Task) -> Desktop | None:
    """Return the desktop of a task that works with no screen. It has no id if it was removed."""
    if not (task.desktop and task.state == TASK_STATE_RUNNING):
        return None
    if not task.desktop_id:
        return Desktop()
    request = GetDesktopRequest(id=task.desktop_id)
    try:
        desktop: Desktop = await page_request.services.desktops.GetDesktop(request)
    except Failure:  # The task's page must work while the desktops service is down.
        return None
    return None if desktop.state == DESKTOP_STATE_RUNNING else desktop


async def _describe(page_request: PageRequest, task: Task) -> Context:
    services, messages, orchestrator = page_request.services, [], None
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
        "agents": await _agents(page_request, task) if has_ended(task) else [],
        "destinations": await _destinations(page_request, task),
    }


async def _agents(page_request: PageRequest, task: Task) -> list[str]:
    """Return the agents that a retry or a message can give the task to."""
    is_offered = page_request.can_change and task.agent != "shell"
    return await agents.installed(page_request) if is_offered else []


async def _destinations(page_request: PageRequest, task: Task) -> list[str]:
    """Return the machines to offer for a move. The scheduler rejects an unsuitable one."""
    if has_ended(task) or not page_request.can_change:
        return []
    machines = await list_all(
        page_request.services.machines.ListMachines, ListMachinesRequest(), "machines"
    )
    here = task.relocation.to_machine or task.pinned_machine or task.machine
    return [m.name for m in machines if m.connected and m.name != here] if machines[1:] else []


_SLOTS = ("task-head", "task-facts", "task-now")
_REGIONS = (Region(_SLOTS, _load_with_queue, (regions.tasks, regions.readings)),)
