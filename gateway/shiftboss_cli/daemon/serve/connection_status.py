"""Keeps contact.json current, and stops the runner of a machine that was removed."""

import asyncio
import contextlib

import grpc

from shiftboss_cli.daemon.membership import ConnectionStatus, State, removal_message
from shiftboss_cli.daemon.processes import END_RUNS_SIGNAL
from shiftboss_cli.daemon.serve.process import Process
from shiftboss_client.remote_errors import unreachable
from shiftboss_common.logs import log
from shiftboss_common.rpc.reasons import reason_of
from shiftboss_common.rpc.remote import Remote
from shiftboss_runner.connection.status import StreamStatus


async def track_connection_status(process: Process, server: Remote, contact: StreamStatus) -> None:
    written = ConnectionStatus()
    while True:
        changed = contact.changed.next()
        status = _status_of(server, contact)
        if status != written:
            with contextlib.suppress(OSError):  # A full disk must not stop the runs.
                await asyncio.to_thread(status.write, process.home)
                written = status
        if status.state == State.REMOVED:
            log.error("stopping", cause=status.detail)
            # The server treats this machine's runs as lost, and may have restarted them elsewhere.
            process.stop(END_RUNS_SIGNAL)
            return
        await changed.wait()


def _status_of(server: Remote, contact: StreamStatus) -> ConnectionStatus:
    if contact.made:
        return ConnectionStatus(State.CONNECTED, "", contact.clock_correction.total_seconds())
    if not (error := contact.failure):
        return ConnectionStatus()
    match error.code():
        case grpc.StatusCode.UNAUTHENTICATED if reason_of(error) == "TOKEN_REVOKED":
            return ConnectionStatus(State.REMOVED, removal_message(server))
        case grpc.StatusCode.UNAUTHENTICATED:
            unknown = f"The server at {server.address} no longer knows this machine's credential"
            return ConnectionStatus(State.REFUSED, f"{unknown}; join again with a new invitation.")
        case grpc.StatusCode.FAILED_PRECONDITION:
            return ConnectionStatus(State.REFUSED, error.details() or "")
    return ConnectionStatus(State.AWAY, unreachable(server, error))
