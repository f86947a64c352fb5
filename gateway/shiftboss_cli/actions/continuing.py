"""Turns `--continue CONVERSATION` into the fields of a task that continues that conversation."""

import os
from dataclasses import replace

import grpc

from shiftboss.chat.v1.chat_pb2 import GetContinuationRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.conversations import conversation_id_in, named_conversation, task_id_in
from shiftboss_cli.args.task_files.reading import Entry, TaskFile
from shiftboss_client import Client
from shiftboss_common.contracts.task_defaults import BRANCH_FIELDS
from shiftboss_common.contracts.task_options import Fields
from shiftboss_common.errors import InvalidArgument


def with_conversation(
    client: Client, fields: Fields, *, defaults: Fields | None = None, dry_run: bool = False
) -> Fields:
    """Replace the conversation id in `fields` with a `Continuation`, and set the agent.

    The conversation's directory and machine are defaults, which `fields` overrides. Its checkout
    applies unless `fields` or a task file's `defaults` choose one or ask for a branch.
    """
    if not (given := fields.get("continuation")):
        return fields
    named = [fields["agent"], *fields["fallback_agents"]] if "agent" in fields else []
    request = GetContinuationRequest(
        id=conversation_id_in(given) if task_id_in(given) else _refreshed(client, given, dry_run),
        agents=named,
        directory=fields.get("directory", ""),
    )
    task = client.chat.GetContinuation(request)
    is_there = os.path.isdir(task.directory) or _is_elsewhere(client, task)  # noqa: PTH112 - Path.is_dir can raise.
    if "directory" not in fields and not is_there:
        raise InvalidArgument(
            f"{request.id} was held in {task.directory}, which is not here;"
            " say where to work with -C, or with `directory` in a task file."
        )
    place = {"directory": task.directory, "pinned_machine": task.pinned_machine}
    own = {"agent": task.agent, "fallback_agents": [], "continuation": task.continuation}
    if not any(map(((defaults or {}) | fields).get, ("checkout", *BRANCH_FIELDS))):
        own["checkout"] = task.checkout
    return place | fields | own


def with_conversations(client: Client, file: TaskFile, flags: Fields, *, dry_run: bool) -> TaskFile:
    defaults = file.defaults | flags

    def resolved(entry: Entry) -> Entry:
        try:
            fields = with_conversation(client, entry.fields, defaults=defaults, dry_run=dry_run)
            return replace(entry, fields=fields)
        except InvalidArgument as error:
            raise InvalidArgument(f"{entry.source}: {error}") from None
        except grpc.RpcError as error:
            raise InvalidArgument(f"{entry.source}: {client.explain(error)}") from None

    return replace(file, entries=[*map(resolved, file.entries)])


def _refreshed(client: Client, given: str, dry_run: bool) -> str:
    """Import what is new in the conversation's history file, and return its whole id."""
    found = named_conversation(client, given)
    if found.source_path and not (found.task or dry_run):
        # Imported here, so that it does not slow down every `run`.
        from shiftboss_cli.actions.importing import reimport

        reimport(client, found)
    return found.id


def _is_elsewhere(client: Client, task: Task) -> bool:
    """Return whether the conversation's directory is on another machine, which will check it."""
    from shiftboss_cli.actions.importing import machine_of

    return task.pinned_machine not in ("", machine_of(client))
