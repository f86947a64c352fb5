"""Uploads the conversation of an `attach` session to the chat service."""

import sqlite3

import grpc

from shiftboss.internal.chat.v1.ingest_pb2_grpc import IngestServiceStub
from shiftboss_chat.histories.attach_sessions import Visit
from shiftboss_chat.histories.content import READ_ERRORS
from shiftboss_cli.actions.foreground import tell
from shiftboss_cli.client.client import Client
from shiftboss_cli.render.output import full_stop
from shiftboss_common.errors import Unavailable
from shiftboss_common.text.plain import counted

FOLDER = "visits"


def deliver(client: Client, visit: Visit) -> None:
    """Upload a session. A failure only prints a warning, since the session stays on disk."""
    try:
        count = visit.deliver(IngestServiceStub(client.channel("chat")))
    except (grpc.RpcError, Unavailable, sqlite3.Error, *READ_ERRORS) as error:
        cause = client.explain(error) if isinstance(error, grpc.RpcError) else full_stop(error)
        tell(
            f"What was said in task {visit.task} is not stored yet. {cause}"
            " The next `shiftboss import` or `shiftboss attach` adds it."
        )
        return
    if count:
        tell(f"Added {counted(count, 'item')} to the conversation of task {visit.task}.")
    elif not visit.found_record:
        tell(f"Found no history of task {visit.task} in its agent's usual place, so added nothing.")


def deliver_left(client: Client) -> None:
    """Upload the sessions left by any `attach` that was killed or could not reach chat."""
    for visit in Visit.left_in(client.home.path / FOLDER):
        deliver(client, visit)
