"""Attaches uploaded files to tasks, messages and schedules, within the limits."""

from collections.abc import Sequence

from shiftboss.internal.runner.v1.runner_pb2 import Handover
from shiftboss.scheduler.v1.attached_file_pb2 import AttachedFile
from shiftboss.scheduler.v1.message_pb2 import QueuedMessage
from shiftboss.scheduler.v1.scheduler_pb2 import BatchCreateTasksRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.attached_files import (
    MAX_FILES_AT_ONCE,
    MAX_TASK_BYTES,
    MAX_TASK_FILES,
)
from shiftboss_common.contracts.task_states import is_reviewer
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import one_line
from shiftboss_common.text.units import format_size
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide import rewinds
from shiftboss_scheduler.store import files, schedules, turns


def resolve(tx: Transaction, owner: Task | QueuedMessage) -> None:
    """Check the files that a prompt or a message names, and fill in their names and sizes."""
    named = {file.id: file for file in owner.attached_files}
    # A reviewer gets all the files of the tasks that it reviews.
    is_limited = not (isinstance(owner, Task) and is_reviewer(owner))
    if is_limited and len(named) > MAX_FILES_AT_ONCE:
        raise InvalidArgument(
            f"A prompt or a message takes at most {MAX_FILES_AT_ONCE} attached files; put them in"
            " an archive, or send the rest in a message."
        )
    found = [_whole_file(tx, file) for file in named.values()]
    if is_limited and found:
        held = files.of_task(tx.db, owner.task) if isinstance(owner, QueuedMessage) else []
        _check_total([*found, *(file for file in held if file.id not in named)])
    del owner.attached_files[:]
    owner.attached_files.extend(found)


def for_reviewer(tx: Transaction, authors: Sequence[Task]) -> list[AttachedFile]:
    """Return the files that the authors' agents were given."""
    return [
        file for author in authors for file in (*author.attached_files, *_not_undone(tx, author))
    ]


def add_to_handover(tx: Transaction, task: Task, handover: Handover) -> None:
    handover.attached_files.extend(standing := _not_undone(tx, task))
    if task.rewind.undone_spans:
        delivered = files.delivered_to(tx.db, task.id)
        handover.undone_files.extend(file for file in delivered if file not in standing)


def _not_undone(tx: Transaction, task: Task) -> list[AttachedFile]:
    log = turns.of_task(tx.db, task.id) if task.rewind.undone_spans else []
    undone = [id for number in rewinds.undone(log) for id in log[number - 1].consumed_messages]
    return files.delivered_to(tx.db, task.id, undone)


def save_in_schedule(tx: Transaction, id: str, batch: BatchCreateTasksRequest) -> None:
    """Store a schedule's tasks, and keep their files for as long as it has them."""
    parts = [batch.defaults, *(entry.task for entry in batch.entries)]
    for task in parts:
        resolve(tx, task)
    schedules.save_inputs(tx.db, id, batch)
    files.use_in_schedule(tx.db, id, [file for task in parts for file in task.attached_files])


def unknown_file(name: str) -> str:
    return f'There is no uploaded file "{one_line(name, 70)}"; attach it anew.'


def _whole_file(tx: Transaction, sent: AttachedFile) -> AttachedFile:
    if not (found := files.find(tx.db, sent.id)):
        raise InvalidArgument(unknown_file(sent.name or sent.id), reason="FILE_UNKNOWN")
    file, received = found
    if received < file.size_bytes:
        raise InvalidArgument(
            f"Only {received:,} of the {file.size_bytes:,} bytes of {file.name} have arrived;"
            " upload the rest first."
        )
    return file


def _check_total(held: Sequence[AttachedFile]) -> None:
    if len(held) > MAX_TASK_FILES or sum(file.size_bytes for file in held) > MAX_TASK_BYTES:
        raise InvalidArgument(
            f"A task holds at most {MAX_TASK_FILES} attached files, of"
            f" {format_size(MAX_TASK_BYTES)} together; attach fewer, or queue another task.",
            reason="TOO_MANY_FILES",
        )
