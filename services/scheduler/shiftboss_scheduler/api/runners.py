"""The gRPC servicer for the runners' streams: orders go out, and reports come in."""

import asyncio
import functools
from collections.abc import AsyncIterator, Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING

from google.protobuf.empty_pb2 import Empty

from shiftboss.internal.runner.v1.runner_pb2 import (
    ConnectRequest,
    ConnectResponse,
    DownloadFileRequest,
    DownloadFileResponse,
    Hello,
    ReportCrashesRequest,
    RunReport,
)
from shiftboss.internal.runner.v1.runner_pb2_grpc import RunnerServiceServicer
from shiftboss_common.auth.guard import current_caller
from shiftboss_common.auth.tokens import OWN_MACHINE_TOKEN_ID, Caller, Signer
from shiftboss_common.contracts.protocol import REVISION
from shiftboss_common.disks import retry_while_disk_full
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.logs import log
from shiftboss_common.loops import in_background
from shiftboss_common.rpc.interceptor import Context
from shiftboss_common.text.plain import one_line
from shiftboss_scheduler.change import membership, reports
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.fleet.connection import RunnerConnection
from shiftboss_scheduler.fleet.credentials import with_credentials
from shiftboss_scheduler.operations import files

if TYPE_CHECKING:
    from shiftboss_scheduler.kubernetes.router import Router

# One more message of up to 2.3 MiB may be added to this, and all must stay under 4 MiB.
_BATCH_BYTES = 1 << 20
_INBOX_SIZE = 200


class RunnersServicer(RunnerServiceServicer):
    def __init__(
        self, dispatcher: Dispatcher, signer: Signer, routers: Mapping[str, "Router"]
    ) -> None:
        self._routers = routers
        self._signer = signer
        self._dispatcher = dispatcher
        self._fleet = dispatcher.fleet

    async def Connect(
        self, request_iterator: AsyncIterator[ConnectRequest], context: Context
    ) -> AsyncIterator[ConnectResponse]:
        caller = current_caller()
        name, first = caller.subject, await anext(request_iterator, ConnectRequest())
        self._check(caller, first.hello)
        if run := caller.only_run:
            await self._routers[name].check(run, first.hello)
        try:
            with (
                self._routers[name].register_connection(run)
                if run
                else self._fleet.register_connection(name) as connection
            ):
                messages = _with_identity(caller, first, request_iterator)
                listen = functools.partial(self._listen, name, connection, messages)
                async with in_background(listen):
                    while orders := await _next_batch(connection):
                        yield with_credentials(orders, current_caller(), self._signer)
        finally:
            self._dispatcher.wake()

    def DownloadFile(
        self, request: DownloadFileRequest, context: Context
    ) -> AsyncIterator[DownloadFileResponse]:
        return files.download(self._dispatcher, current_caller(), request)

    async def ReportCrashes(self, request: ReportCrashesRequest, context: Context) -> Empty:
        name = current_caller().subject
        await self._dispatcher.change_without_pass(
            lambda tx: membership.report_crashes(tx, name, request.detail)
        )
        return Empty()

    def _check(self, caller: Caller, hello: Hello) -> None:
        name, known = caller.subject, self._fleet.machines.get(caller.subject)
        if hello.protocol != REVISION:
            older = name if hello.protocol < REVISION else "the server"
            raise FailedPrecondition(
                f"Shiftboss {one_line(hello.machine.version, 40) or 'of unknown version'} on"
                f" {name} cannot work with {version('shiftboss')} on the server; upgrade {older}.",
                reason="VERSION_MISMATCH",
            )
        if caller.only_run:
            if name not in self._routers:
                raise FailedPrecondition(
                    f"There is no pool {name} any more.", reason="POOL_UNKNOWN"
                )
        elif name in self._routers or (
            known and known.machine.own != (caller.token_id == OWN_MACHINE_TOKEN_ID)
        ):
            raise FailedPrecondition(
                f"Another machine is named {name}; set another name under [machine].",
                reason="MACHINE_NAME_TAKEN",
            )

    async def _listen(
        self, name: str, connection: RunnerConnection, messages: AsyncIterator[ConnectRequest]
    ) -> None:
        inbox: asyncio.Queue[Hello | RunReport] = asyncio.Queue(_INBOX_SIZE)
        try:
            async with in_background(functools.partial(self._record, name, connection, inbox)):
                async for message in messages:
                    for findings in message.findings:
                        connection.answer(findings.id, findings)
                    for result in message.results:
                        connection.resolve_operation(result.id, result)
                    if message.HasField("hello"):
                        await inbox.put(message.hello)
                    for report in message.reports:
                        await inbox.put(report)
        except ShiftbossError as error:
            # The runner reconnects and sends everything again, so nothing is lost.
            log.warning("dropped a runner's stream", machine=name, cause=str(error))
        except Exception:
            log.exception("dropped a runner's stream", machine=name)
        connection.close()

    async def _record(
        self, name: str, connection: RunnerConnection, inbox: asyncio.Queue[Hello | RunReport]
    ) -> None:
        """Store the hellos and reports from `inbox`, in order.

        Reports that arrive during one commit share the next commit and its scheduling pass. On a
        full disk this waits for space, since dropping the connection would make the machine count
        as lost.
        """
        while True:
            messages = [await inbox.get(), *(inbox.get_nowait() for _ in range(inbox.qsize()))]
            batch: list[RunReport] = []
            for message in messages:
                if isinstance(message, Hello):
                    await retry_while_disk_full(
                        functools.partial(self._handle_reports, name, batch)
                    )
                    await retry_while_disk_full(
                        functools.partial(self._handle_hello, name, connection, message)
                    )
                    batch = []
                else:
                    batch.append(message)
            await retry_while_disk_full(functools.partial(self._handle_reports, name, batch))

    async def _handle_reports(self, name: str, batch: list[RunReport]) -> None:
        def record(tx: Transaction) -> None:
            for report in batch:
                reports.handle_report(tx, name, report)

        if run := current_caller().only_run:
            batch = [self._routers[name].explained(report) for report in batch if report.run == run]
        if any(map(reports.frees_room, batch)):
            await self._dispatcher.change(record)
        elif batch:
            await self._dispatcher.change_without_pass(record)

    async def _handle_hello(self, name: str, connection: RunnerConnection, hello: Hello) -> None:
        """Record a hello, and reconcile the machine's runs with it.

        A machine that is leaving stops getting new runs before that. Any other starts getting them
        only afterwards.
        """

        def record(tx: Transaction) -> None:
            membership.greet(tx, hello.machine)
            reports.handle_hello(tx, hello)

        if run := current_caller().only_run:
            await self._routers[name].greet(run, connection, hello)
            return
        if hello.leaving:
            self._fleet.withdraw(name)
        await self._dispatcher.change(record)
        if not hello.leaving:
            self._fleet.admit(name, hello.boot_id, connection, restarting=hello.restarting)
        await self._dispatcher.change(lambda _tx: None)


async def _with_identity(
    caller: Caller, first: ConnectRequest, rest: AsyncIterator[ConnectRequest]
) -> AsyncIterator[ConnectRequest]:
    """Yield the messages, with the machine's identity in each hello taken from its token."""
    message: ConnectRequest | None = first
    while message is not None:
        if message.HasField("hello"):
            message.hello.machine.name = caller.subject
            message.hello.machine.own = caller.token_id == OWN_MACHINE_TOKEN_ID
            for field in ("pool", "spill", "problem"):
                message.hello.machine.ClearField(field)
        yield message
        message = await anext(rest, None)


async def _next_batch(connection: RunnerConnection) -> ConnectResponse | None:
    """Return all the pending orders as one message, or None once the connection is closed."""
    batch = ConnectResponse()
    while orders := await connection.outbox.get():
        batch.MergeFrom(orders)
        if connection.outbox.empty() or batch.ByteSize() > _BATCH_BYTES:
            return batch
    return None
