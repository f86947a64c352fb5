"""Turns `--continue CONVERSATION` into the fields of a task that continues that conversation."""

import os
from dataclasses import replace

import grpc

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.scheduler.v1.task_pb2 import Continuation
from shiftboss_cli.actions.conversations import named_conversation, task_id_in
from shiftboss_cli.args.task_files.reading import Entry, TaskFile
from shiftboss_cli.args.task_options import Fields
from shiftboss_cli.client.client import Client
from shiftboss_common.errors import InvalidArgument

_LAST_MESSAGE_CHARACTERS = 2000


def with_conversation(client: Client, fields: Fields, *, dry_run: bool = False) -> Fields:
    """Replace the conversation id in `fields` with a `Continuation`, and set the agent.

    The conversation's directory and machine are defaults, which `fields` overrides.
    """
    if not (given := fields.get("continuation")):
        return fields
    if task_id := task_id_in(given):
        raise _belongs_to(task_id)
    found = named_conversation(client, given)
    if renew := bool(found.source_path and not (found.task or dry_run)):
        # Imported here, so that it does not slow down every `run`.
        from shiftboss_cli.actions.importing import reimport

        reimport(client, found)
    # A match by prefix comes from a list call, which omits the last message.
    if renew or found.id != given:
        found = named_conversation(client, found.id)
    if found.task:
        raise _belongs_to(found.task)
    if found.parent_conversation_id:
        raise InvalidArgument(
            f"{found.id} is a subagent's conversation, which no agent can carry on;"
            f" continue {found.parent_conversation_id}, which started it."
        )
    if not (found.agent and found.agent_conversation_id):
        raise InvalidArgument(
            f"{found.id} does not say what its agent calls it, so it cannot be carried on;"
            " queue a new task."
        )
    if fields.get("agent", found.agent) != found.agent or fields.get("fallback_agents"):
        raise InvalidArgument(
            f"{found.id} was held with {found.agent}, and no other agent can carry it on;"
            " leave the agent out."
        )
    is_there = os.path.isdir(found.directory) or _is_elsewhere(client, found)  # noqa: PTH112 - Path.is_dir can raise.
    if "directory" not in fields and not is_there:
        where = f"was held in {found.directory}, which is not here"
        raise InvalidArgument(
            f"{found.id} {where if found.directory else 'names no directory'};"
            " say where to work with -C, or with `directory` in a task file."
        )
    continuation = Continuation(
        conversation_id=found.id,
        agent_conversation_id=found.agent_conversation_id,
        last_message=found.last_assistant_message[-_LAST_MESSAGE_CHARACTERS:],
    )
    place = {"directory": found.directory, "pinned_machine": found.machine}
    own = {"agent": found.agent, "fallback_agents": [], "continuation": continuation}
    return place | fields | own


def with_conversations(client: Client, file: TaskFile, *, dry_run: bool) -> TaskFile:
    def resolved(entry: Entry) -> Entry:
        try:
            return replace(entry, fields=with_conversation(client, entry.fields, dry_run=dry_run))
        except InvalidArgument as error:
            raise InvalidArgument(f"{entry.source}: {error}") from None
        except grpc.RpcError as error:
            raise InvalidArgument(f"{entry.source}: {client.explain(error)}") from None

    return replace(file, entries=[*map(resolved, file.entries)])


def _is_elsewhere(client: Client, found: Conversation) -> bool:
    """Return whether the conversation's directory is on another machine, which will check it."""
    from shiftboss_cli.actions.importing import machine_of

    return bool(found.directory and found.machine) and found.machine != machine_of(client)


def _belongs_to(task_id: str) -> InvalidArgument:
    return InvalidArgument(
        f"That is the conversation of task {task_id};"
        f" carry it on with `shiftboss send {task_id} TEXT`."
    )
