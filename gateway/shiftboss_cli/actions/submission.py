"""Builds the requests that queue tasks."""

import os

from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.scheduler.v1.scheduler_pb2 import (
    BatchCreateTasksRequest,
    BatchEntry,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.attached_files import Uploads
from shiftboss_cli.args.task_files.reading import Entry, TaskFile
from shiftboss_client import Client
from shiftboss_client.origins import origin_fields
from shiftboss_common.contracts.task_options import (
    DESKTOP_FIELDS,
    Fields,
    check_skills,
    desktop_fields,
    nested,
)
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.rpc.links import MAX_MESSAGE_BYTES
from shiftboss_common.text.units import format_size

_CONCATENATED = ("after", "needs", "secrets", "attached_files")
_COMBINED = (*_CONCATENATED, "env")


def task_of(client: Client, fields: Fields) -> Task:
    """Return the task that the options describe, once its attached files are uploaded."""
    fields = Uploads(client).in_fields(fields)
    origin = origin_fields(client, fields.get("directory"))
    return Task(**origin | _caller(client) | nested(fields))


def batch_request(
    client: Client, file: TaskFile, flags: Fields, *, dry_run: bool
) -> BatchCreateTasksRequest:
    """Build the request for a task file.

    A task's own values override the flags, which override the file's defaults. The lists in
    `after`, `needs`, `secrets` and `attached_files` are concatenated.
    """
    defaults = _caller(client) | file.defaults | flags
    for name in _CONCATENATED:
        defaults[name] = [*file.defaults.get(name, ()), *flags.get(name, ())]
    uploads = Uploads(client)
    defaults = uploads.in_fields(defaults)
    defaults["env"] = file.defaults.get("env", {}) | flags.get("env", {})
    if all(entry.fields.get("directory") for entry in file.entries) and file.entries:
        # No task needs the current directory.
        defaults.setdefault("directory", file.entries[0].fields["directory"])
    # A task may turn the desktop back on, so its options are sent even if it is off by default.
    shared: Fields = nested(defaults | {"desktop": True}) | {"desktop": defaults.get("desktop")}
    shared |= origin_fields(client, defaults.get("directory"))
    request = BatchCreateTasksRequest(defaults=Task(**shared), validate_only=dry_run)
    size = request.ByteSize()
    for entry in file.entries:
        request.entries.append(sent := _batch_entry(entry, defaults, uploads))
        size += sent.ByteSize() + 4  # Allow for the field's tag and length prefix.
        if size > MAX_MESSAGE_BYTES:
            raise InvalidArgument(
                f"{entry.source}: by here the tasks are over {format_size(MAX_MESSAGE_BYTES)},"
                " the most at once; split the file."
            )
    return request


def _batch_entry(entry: Entry, defaults: Fields, uploads: Uploads) -> BatchEntry:
    own = ({} if "title" in defaults else {"title": entry.name}) | uploads.in_fields(entry.fields)
    check_skills(defaults | own)
    desktop = {name: own[name] for name in DESKTOP_FIELDS if name in own and name in defaults}
    # The server cannot tell a task's false or 0 from unset, so name what the task overrides.
    paths = [name for name in own if name in defaults and name not in (*_COMBINED, *desktop)]
    paths += [f"desktop_options.{name}" for name in desktop_fields(desktop)]
    if not (defaults | own).get("desktop", True) and "desktop" not in paths:
        paths.append("desktop")
    return BatchEntry(
        task=Task(**nested(own)),
        name=entry.name,
        source=entry.source,
        override_mask=FieldMask(paths=paths),
    )


def _caller(client: Client) -> Fields:
    """Return the `parent_task` field if this command runs inside a task of this home."""
    id, run = os.environ.get("SHIFTBOSS_TASK_ID"), os.environ.get("SHIFTBOSS_RUN_ID")
    # A task can start a second Shiftboss, where the same id means another task. So check that the
    # run is in this home's spool.
    ours = id and run and os.path.lexists(client.home.path / "spool" / run)
    return {"parent_task": id} if ours else {}
