"""The one way in for all sources. It is the intake of `run`, so every check and limit applies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shiftboss.scheduler.v1.scheduler_pb2 import BatchCreateTasksRequest
from shiftboss.scheduler.v1.task_pb2 import Trigger
from shiftboss_scheduler.change.admission import Entry
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.operations.intake import Intake


@dataclass(frozen=True)
class Occurrence:
    """One time that a source has work: a schedule's hour has come, or an issue was labelled."""

    # The same whenever this occurrence is found again, so that it counts once. At most 128 long.
    key: str
    tasks: BatchCreateTasksRequest
    trigger: Trigger
    # Sees the validated tasks before they are queued, and may adjust or refuse them.
    prepare: Callable[[Sequence[Entry]], None] | None = None


async def submit(
    dispatcher: Dispatcher,
    occurrence: Occurrence,
    record: Callable[[Transaction, list[str]], None],
) -> list[str]:
    """Queue an occurrence's tasks, unless that was done before, and return their ids.

    `record` gets the ids in the same transaction. If it raises, nothing is queued.
    """
    intake = Intake(dispatcher)
    entries = await intake.validate_batch(occurrence.tasks)
    if occurrence.prepare:
        occurrence.prepare(entries)
    for entry in entries:
        entry.validated.task.trigger.CopyFrom(occurrence.trigger)
    return await intake.admit_for_source(entries, occurrence.key, record)
