"""Imports agents' histories from this machine, under its runner's machine name."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.internal.chat.v1.history_pb2 import GetSourcesRequest, GetSourcesResponse
from shiftboss.internal.chat.v1.history_pb2_grpc import HistoryServiceStub
from shiftboss_chat.histories.importer import Importer, Progress
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_client.retries import Call
from shiftboss_common.errors import InvalidArgument, Unavailable
from shiftboss_common.text.toml_files import read_toml


def importer_for(
    client: Client, on_progress: Callable[[Progress], None] = lambda progress: None
) -> Importer:
    """Return an importer that retries across a restart of chat. Chat must be up now."""
    server: Any = HistoryServiceStub(client.channel("chat"))
    stream = server.GetSources

    def get_sources(request: GetSourcesRequest) -> Any:
        def read_all(timeout: float | None) -> list[GetSourcesResponse]:
            return list(stream(request, timeout=timeout))

        return client.retrier.call(Call("chat", "GetSources", request, None, read_all))

    # The client never retries a stream, since it cannot know which streams are finite.
    server.GetSources = get_sources
    get_sources(GetSourcesRequest())
    client.retrier.wait_for("chat")
    return Importer(server, machine_of(client), on_progress)


def reimport(client: Client, conversation: Conversation) -> None:
    """Import the conversation's new items, if its history file is on this machine."""
    if conversation.machine != machine_of(client):
        return
    try:
        importer_for(client).run([Path(conversation.source_path)])
    except (grpc.RpcError, Unavailable) as error:
        # Only warn: the agent reads its own history, so it can still continue.
        cause = client.explain(error) if isinstance(error, grpc.RpcError) else error
        remark(f"The stored copy of {conversation.id} may be behind. {cause}")


def machine_of(client: Client) -> str:
    """Return the machine name of this home's runner, so that imports share its checkpoints."""
    if client.membership:
        return client.membership.machine
    with contextlib.suppress(InvalidArgument, OSError, LookupError, TypeError):
        if isinstance(name := read_toml(client.home.config)["machine"]["name"], str):
            return name
    from shiftboss_runner.settings import MachineSettings

    return MachineSettings().name
