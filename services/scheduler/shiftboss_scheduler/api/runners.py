"""The gRPC servicer for the runners' streams: orders go out, and reports come in."""

import asyncio
import functools
from collections.abc import AsyncIterator, Mapping
from importlib.metadata import version
from typing import TYPE_CHECKING

import structlog
from google.protobuf.empty_pb2 import Empty

from shiftboss.internal.runner.v1.runner_pb2 import (
    ConnectRequest,
    ConnectResponse,
    Hello,
    ReportCrashesRequest,
    RunReport,
)
from shiftboss.internal.runner.v1.runner_pb2_grpc import RunnerServiceServicer
from shiftboss_common.auth.guard import current_caller
from shiftboss_common.auth.tokens import OWN_MACHINE_TOKEN_ID, Caller, Signer
from shiftboss_common.contracts.protocol import REVISION
from shiftboss_common.disks import once_there_is_space
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.loops import in_background
from shiftboss_common.rpc.interceptor import Context
from shiftboss_common.text.plain import one_line
from shiftboss_scheduler.change import membership, reports
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.fleet.connection import Line
from shiftboss_scheduler.fleet.credentials import stamped

if TYPE_CHECKING:
    from shiftboss_scheduler.kubernetes.router import Router

_log = structlog.get_logger()
# One more message of up to 2.3 MiB may be added to this, and all must stay under 4 MiB.
_BATCH_BYTES = 1 << 20
_INBOX_SIZE = 200


class RunnersServicer(RunnerServiceServicer):
    def __init__(
        self, dispatcher: Dispatcher, signer: Signer, boards: Mapping[str, "Router"]
    ) -> None:
        self._boards = boards
        self._signer = signer
        self._dispatcher = dispatcher
        self._pool = dispatcher.pool

    async def Connect(
        self, request_iterator: AsyncIterator[ConnectRequest], context: Context
    ) -> AsyncIterator[ConnectResponse]:
        caller = current_caller()
        name, first = caller.subject, await anext(request_iterator, ConnectRequest())
        self._check(caller, first.hello)
        if run := caller.only_run:
            await self._boards[name].check(run, first.hello)
        try:
            with self._boards[name].line_to(run) if run else self._pool.line_to(name) as line:
                messages = _as_said_by(caller, first, request_iterator)
                listen = functools.partial(self._listen, name, line, messages)
                async with in_background(listen):
                    while orders := await _next_batch(line):
                        yield stamped(orders, current_caller(), self._signer)
        finally:
            self._dispatcher.wake()

    async def ReportCrashes(self, request: ReportCrashesRequest, context: Context) -> Empty:
        name = current_caller().subject
        await self._dispatcher.note(lambda tx: membership.report_crashes(tx, name, request.detail))
        return Empty()

    def _check(self, caller: Caller, hello: Hello) -> None:
        name, known = caller.subject, self._pool.members.get(caller.subject)
        if hello.protocol != REVISION:
            older = name if hello.protocol < REVISION else "the server"
            raise FailedPrecondition(
                f"Shiftboss {one_line(hello.machine.version, 40) or 'of unknown version'} on"
                f" {name} cannot work with {version('shiftboss')} on the server; upgrade {older}.",
                reason="VERSION_MISMATCH",
            )
        if caller.only_run:
            if name not in self._boards:
                raise FailedPrecondition(
                    f"There is no pool {name} any more.", reason="POOL_UNKNOWN"
                )
        elif name in self._boards or (
            known and known.machine.own != (caller.token_id == OWN_MACHINE_TOKEN_ID)
        ):
            raise FailedPrecondition(
                f"Another machine is named {name}; set another name under [machine].",
                reason="MACHINE_NAME_TAKEN",
            )

    async def _listen(self, name: str, line: Line, messages: AsyncIterator[ConnectRequest]) -> None:
        inbox: asyncio.Queue[Hello | RunReport] = asyncio.Queue(_INBOX_SIZE)
        try:
            async with in_background(functools.partial(self._record, name, line, inbox)):
                async for message in messages:
                    for findings in message.findings:
                        line.answer(findings.id, findings)
                    for result in message.results:
                        line.take_result(result.id, result)
                    if message.HasField("hello"):
                        await inbox.put(message.hello)
                    for report in message.reports:
                        await inbox.put(report)
        except ShiftbossError as error:
            # The runner reconnects and sends everything again, so nothing is lost.
            _log.warning("dropped a runner's stream", machine=name, cause=str(error))
        except Exception:
            _log.exception("dropped a runner's stream", machine=name)
        line.close()

    async def _record(self, name: str, line: Line, inbox: asyncio.Queue[Hello | RunReport]) -> None:
        """Store the hellos and reports from `inbox`, in order.

        Reports that arrive during one commit share the next commit and its scheduling pass. On a
        full disk this waits for space, since dropping the connection would make the machine count
        as lost.
        """
        while True:
            heard = [await inbox.get(), *(inbox.get_nowait() for _ in range(inbox.qsize()))]
            batch: list[RunReport] = []
            for said in heard:
                if isinstance(said, Hello):
                    await once_there_is_space(functools.partial(self._hear_reports, name, batch))
                    await once_there_is_space(functools.partial(self._hear_hello, name, line, said))
                    batch = []
                else:
                    batch.append(said)
            await once_there_is_space(functools.partial(self._hear_reports, name, batch))

    async def _hear_reports(self, name: str, batch: list[RunReport]) -> None:
        def record(tx: Transaction) -> None:
            for report in batch:
                reports.hear_report(tx, name, report)

        if run := current_caller().only_run:
            batch = [self._boards[name].explained(report) for report in batch if report.run == run]
        if any(map(reports.frees_room, batch)):
            await self._dispatcher.change(record)
        elif batch:
            await self._dispatcher.note(record)

    async def _hear_hello(self, name: str, line: Line, hello: Hello) -> None:
        """Record a hello, and reconcile the machine's runs with it.

        A machine that is leaving stops getting new runs before that. Any other starts getting them
        only afterwards.
        """

        def record(tx: Transaction) -> None:
            membership.greet(tx, hello.machine)
            reports.hear_hello(tx, hello)

        if run := current_caller().only_run:
            await self._boards[name].greet(run, line, hello)
            return
        if hello.leaving:
            self._pool.withdraw(name)
        await self._dispatcher.change(record)
        if not hello.leaving:
            self._pool.admit(name, hello.boot_id, line, restarting=hello.restarting)
        await self._dispatcher.change(lambda _tx: None)


async def _as_said_by(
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


async def _next_batch(line: Line) -> ConnectResponse | None:
    """Return all the pending orders as one message, or None once the connection is closed."""
    batch = ConnectResponse()
    while orders := await line.outbox.get():
        batch.MergeFrom(orders)
        if line.outbox.empty() or batch.ByteSize() > _BATCH_BYTES:
            return batch
    return None
