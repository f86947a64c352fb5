"""Keeps contact.json current, and stops the runner of a machine that was removed."""

import asyncio
import contextlib

import grpc
import structlog

from shiftboss_cli.client.membership import Standing, State, removal, unreachable
from shiftboss_cli.daemon.processes import END_RUNS_SIGNAL
from shiftboss_cli.daemon.serve.process import Process
from shiftboss_common.rpc.reasons import reason_of
from shiftboss_common.rpc.remote import Remote
from shiftboss_runner.connection.status import Contact


async def keep_standing(process: Process, server: Remote, contact: Contact) -> None:
    written = Standing()
    while True:
        changed = contact.changed.next()
        standing = _standing(server, contact)
        if standing != written:
            with contextlib.suppress(OSError):  # A full disk must not stop the runs.
                await asyncio.to_thread(standing.write, process.home)
                written = standing
        if standing.state == State.REMOVED:
            structlog.get_logger().error("stopping", cause=standing.detail)
            # The server treats this machine's runs as lost, and may have restarted them elsewhere.
            process.stop(END_RUNS_SIGNAL)
            return
        await changed.wait()


def _standing(server: Remote, contact: Contact) -> Standing:
    if contact.made:
        return Standing(State.CONNECTED, "", contact.clock_correction.total_seconds())
    if not (error := contact.failure):
        return Standing()
    match error.code():
        case grpc.StatusCode.UNAUTHENTICATED if reason_of(error) == "TOKEN_REVOKED":
            return Standing(State.REMOVED, removal(server))
        case grpc.StatusCode.UNAUTHENTICATED:
            unknown = f"The server at {server.address} no longer knows this machine's credential"
            return Standing(State.REFUSED, f"{unknown}; join again with a new invitation.")
        case grpc.StatusCode.FAILED_PRECONDITION:
            return Standing(State.REFUSED, error.details() or "")
    return Standing(State.AWAY, unreachable(server, error))
