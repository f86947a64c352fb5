"""Says what the options of a retry or a message have changed, beyond what was typed."""

from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_OFF, SANDBOX_MODE_ON
from shiftboss.scheduler.v1.task_pb2 import ACCESS_FULL, Task
from shiftboss_common.contracts.task_models import AGENTS_MODELS
from shiftboss_common.contracts.task_options import flag_for
from shiftboss_common.text.plain import listing


def describe_changes(before: Task, task: Task) -> list[str]:
    if task.pending_options:
        return [f"Its run ends first, and the next has the new {describe_pending(task)}."]
    lines = []
    if task.agent != before.agent and before.agent_conversation_id:
        lines.append(f"{task.agent} takes over from {before.agent}, with an account of its work.")
    if task.agent != before.agent and (dropped := _dropped(before, task)):
        lines.append(f"It has no {listing(dropped, 'or')} now, which was for {before.agent}.")
    if before.sandboxed and task.sandbox == SANDBOX_MODE_OFF != before.sandbox:
        lines.append("It leaves its sandbox, so whatever it wrote there can run as you.")
    elif task.sandbox == SANDBOX_MODE_ON != before.sandbox and task.access == ACCESS_FULL:
        lines.append("It stays in a sandbox; only --no-sandbox takes it out." * before.sandboxed)
    return [*filter(None, lines)]


def describe_pending(task: Task) -> str:
    """Name the options that wait for the end of a task's run."""
    names = (name.removesuffix("_bytes").removesuffix("_usd") for name in task.pending_options)
    return listing(name.replace("_", " ") for name in names)


def _dropped(before: Task, task: Task) -> list[str]:
    fields = (*AGENTS_MODELS, "effort")
    return [flag_for(f, task) for f in fields if getattr(before, f) and not getattr(task, f)]
