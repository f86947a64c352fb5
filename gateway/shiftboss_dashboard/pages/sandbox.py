"""What a task's page says of its sandbox."""

from dataclasses import dataclass

from shiftboss.scheduler.v1.sandbox_pb2 import BlockedKind
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.workspaces_pb2 import GetProjectRequest
from shiftboss_common.contracts import sandboxing
from shiftboss_common.text.plain import enum_word
from shiftboss_dashboard.page_request import Context, PageRequest


@dataclass(frozen=True)
class Block:
    kind: str
    description: str
    target: str
    list_name: str  # The project's list that would allow it.
    is_allowed: bool


async def load(page_request: PageRequest, task: Task) -> Context:
    blocks = []
    if task.blocked:
        request = GetProjectRequest(id=task.project)
        project = await page_request.services.workspaces.GetProject(request)
        blocks = [
            Block(
                enum_word(BlockedKind, one.kind),
                sandboxing.describe(one),
                one.target,
                sandboxing.list_for(one),
                sandboxing.is_allowed(one, project),
            )
            for one in task.blocked
        ]
    return {"sandbox": sandboxing.status_of(task), "blocks": blocks}
