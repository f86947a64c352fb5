"""The commands with which a failed task gets more of what it ran out of."""

import math
from datetime import timedelta

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import is_auxiliary
from shiftboss_common.text.units import GIB, MIB

_LONGEST_TIMEOUT_HOURS = 365 * 24


def retry_with(task: Task, flags: str, outcome: str) -> str:
    """Return a sentence to add to a run's failure, or "" if `retry` would then be refused."""
    if is_auxiliary(task) or task.orchestrator or task.retry_count < task.max_retries:
        return ""
    return f" `shiftboss retry {task.id} {flags}` {outcome}."


def more_memory(task: Task, had_bytes: int, *, limit: bool) -> str:
    """Offer twice the memory, as a limit or else as a booking."""
    wanted = 2 * had_bytes or 2 * GIB
    size = f"{math.ceil(wanted / MIB)}MiB" if wanted < GIB else f"{math.ceil(wanted / GIB)}GiB"
    if limit:
        return retry_with(task, f"--memory-limit {size}", "gives it more")
    # A booking may not be over the limit.
    flags = f"--memory {size}" + f" --memory-limit {size}" * (0 < task.memory_limit_bytes < wanted)
    return retry_with(task, flags, "books more for it")


def more_time(task: Task) -> str:
    minutes = math.ceil(2 * task.timeout.ToTimedelta() / timedelta(minutes=1))
    hours = min(math.ceil(minutes / 60), _LONGEST_TIMEOUT_HOURS)
    length = f"{minutes}m" if minutes < 120 else f"{hours}h"
    return retry_with(task, f"--timeout {length}", "gives it longer")
