"""A schedule's tasks: what they may hold, how they are edited, and how they are shown."""

from collections.abc import Collection
from datetime import datetime

from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.scheduler.v1.scheduler_pb2 import BatchCreateTasksRequest, BatchEntry
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_defaults import with_defaults
from shiftboss_common.contracts.task_secrets import mask_fields, mask_inputs, secrets_of
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.rpc.update_masks import output_only
from shiftboss_common.text.masking import Masker
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change.admission import blamed_on
from shiftboss_scheduler.decide.model import SHELL
from shiftboss_scheduler.validate.fields import copy_fields

MAX_TASKS = 200
ENTRIES, DEFAULTS = "tasks.entries", "tasks.defaults."
_ONCE_ONLY = {
    "earliest_start_time": "A task's own `at` is one instant; give it to the schedule, with --at.",
    "latest_start_time": (
        "A task's own `until` is one instant; give it to the schedule, with --until."
    ),
    "continuation": "A schedule's tasks begin afresh each time; leave `continue` out.",
}


def checked(sent: BatchCreateTasksRequest) -> BatchCreateTasksRequest:
    """Return the tasks as they are stored. The intake does the checks that any batch gets."""
    stored = BatchCreateTasksRequest(entries=sent.entries, defaults=sent.defaults)
    stored.DiscardUnknownFields()
    count = sum(len(entry.task.each or sent.defaults.each) or 1 for entry in sent.entries)
    if not 0 < count <= MAX_TASKS:
        raise InvalidArgument(f"A schedule queues 1 to {MAX_TASKS} tasks; split a longer list.")
    for source, task in [("", stored.defaults), *((e.source, e.task) for e in stored.entries)]:
        with blamed_on(source):
            _check(task)
    return stored


def edited(
    stored: BatchCreateTasksRequest, sent: BatchCreateTasksRequest, paths: Collection[str]
) -> BatchCreateTasksRequest:
    if "tasks" in paths:
        # A caller that reads a schedule and sends it back has only the masked tasks.
        return stored if sent == shown(stored) else checked(sent)
    names = {path.removeprefix(DEFAULTS) for path in paths if path.startswith(DEFAULTS)}
    change = BatchEntry(override_mask=FieldMask(paths=sorted(names)))
    copy_fields(sent.defaults, change.task, {name.partition(".")[0] for name in names})
    defaults = with_defaults(change, stored.defaults)
    # A value that was replaced can still be in a prompt.
    defaults.secrets[:] = sorted({*defaults.secrets, *secrets_of(stored.defaults)})
    entries = sent.entries if ENTRIES in paths else stored.entries
    tasks = BatchCreateTasksRequest(entries=entries, defaults=defaults)
    if ENTRIES in paths:
        return checked(tasks)
    if "prompt" in names:
        if entries[1:]:
            raise InvalidArgument(
                f"The schedule has {len(entries)} tasks, each with its prompt; change their file,"
                " and give it with --from."
            )
        tasks.entries[0].task.ClearField("prompt")
    elif _commands(tasks) != _commands(stored):
        # A template's values are quoted for a shell only if it was rendered for one.
        raise InvalidArgument(
            "A prompt cannot become a command, nor the reverse; give the prompt, --from or"
            " --template together with the agent."
        )
    return checked(tasks)


def shown(stored: BatchCreateTasksRequest) -> BatchCreateTasksRequest:
    tasks, masker = BatchCreateTasksRequest(), masker_of(stored)
    tasks.CopyFrom(stored)
    for task in _parts(tasks):
        task.env_names[:], task.has_secrets = sorted(task.env), bool(masker.secrets)
        for name in ("env", "secrets", "submitter_path"):
            task.ClearField(name)
        mask_inputs(task, masker)
        mask_fields(task, masker, ["title"])
    return tasks


def masker_of(stored: BatchCreateTasksRequest) -> Masker:
    return Masker({secret for task in _parts(stored) for secret in secrets_of(task)})


def timed(
    stored: BatchCreateTasksRequest, earliest: datetime | None, latest: datetime | None
) -> BatchCreateTasksRequest:
    times = Task(
        earliest_start_time=to_timestamp(earliest) if earliest else None,
        latest_start_time=to_timestamp(latest) if latest else None,
    )
    tasks = BatchCreateTasksRequest()
    tasks.CopyFrom(stored)
    tasks.defaults.MergeFrom(times)
    return tasks


def _commands(tasks: BatchCreateTasksRequest) -> list[bool]:
    whole = (with_defaults(entry, tasks.defaults) for entry in tasks.entries)
    return [SHELL in (task.agent, *task.each) for task in whole]


def _parts(tasks: BatchCreateTasksRequest) -> list[Task]:
    return [tasks.defaults, *(entry.task for entry in tasks.entries)]


def _check(task: Task) -> None:
    if task.has_secrets or task.env_names:
        raise InvalidArgument(
            "The tasks are a masked copy, without the values of their variables; give them anew, or"
            ' name what changes in update_mask, as in "tasks.defaults.agent".'
        )
    for name in output_only(Task.DESCRIPTOR):
        task.ClearField(name)  # type: ignore[arg-type]
    for name, message in _ONCE_ONLY.items():
        if task.HasField(name):  # type: ignore[arg-type]
            raise InvalidArgument(message)
