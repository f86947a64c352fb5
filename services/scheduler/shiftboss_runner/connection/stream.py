"""The runner's stream to the scheduler, which reconnects whenever it breaks."""

import asyncio
import functools
from collections.abc import Callable, Iterable

import grpc

from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOpResult
from shiftboss.internal.runner.v1.runner_pb2 import (
    ConnectRequest,
    ConnectResponse,
    Findings,
    Hello,
    RunReport,
)
from shiftboss.internal.runner.v1.runner_pb2_grpc import RunnerServiceStub
from shiftboss_common.logs import log
from shiftboss_common.loops import in_background, keep_running
from shiftboss_common.rpc.links import Link
from shiftboss_common.text.units import MIB
from shiftboss_runner.connection.status import StreamStatus

_REFUSED_SECONDS = 5
_REPORTS_AT_ONCE = 100
_REPORT_BYTES_AT_ONCE = 2 * MIB


class SchedulerStream:
    """Queues nothing across a disconnect: each new stream starts by sending the full state."""

    def __init__(
        self,
        scheduler: Link,
        hello: Callable[[], Hello],
        all_reports: Callable[[], Iterable[RunReport]],
        apply_orders: Callable[[ConnectResponse], None],
        contact: StreamStatus,
    ) -> None:
        self._contact = contact
        self._scheduler = RunnerServiceStub(scheduler.channel)
        self._hello = hello
        self._all_reports = all_reports
        self._apply_orders = apply_orders
        self._refusal: str | None = None
        self._hello_due = True
        self._reports: dict[str, RunReport] = {}
        self._findings: list[Findings] = []
        self._results: list[RepoOpResult] = []
        self._wake = asyncio.Event()

    @property
    def connected(self) -> bool:
        return self._contact.made

    def say_hello(self) -> None:
        self._hello_due = True
        self._wake.set()

    def report(self, report: RunReport) -> None:
        self._reports[report.run] = report
        self._wake.set()

    def answer(self, findings: Findings) -> None:
        self._findings.append(findings)
        self._wake.set()

    def send_result(self, result: RepoOpResult) -> None:
        self._results.append(result)
        self._wake.set()

    async def run(self) -> None:
        await keep_running("talking to the scheduler", self._connect)

    async def _connect(self) -> None:
        self._reports = {report.run: report for report in self._all_reports()}
        self._findings, self._results = [], []
        self.say_hello()
        call, failure = self._scheduler.Connect(), None
        try:
            async with in_background(functools.partial(self._send_loop, call)):
                async for orders in call:
                    self._refusal = None
                    self._contact.hear(orders)
                    self._apply_orders(orders)
        except grpc.aio.AioRpcError as error:
            failure = error
            if error.code() != grpc.StatusCode.FAILED_PRECONDITION:
                raise
        finally:
            self._contact.lose(failure)
            call.cancel()
        if failure:  # Only an upgrade fixes a refusal, so log it once and retry slowly.
            if failure.details() != self._refusal:
                self._refusal = failure.details()
                log.error("the server refuses this runner", cause=self._refusal)
            await asyncio.sleep(_REFUSED_SECONDS)

    def _take_reports(self) -> list[RunReport]:
        reports, size = [], 0
        for id in list(self._reports)[:_REPORTS_AT_ONCE]:
            reports.append(self._reports.pop(id))
            size += reports[-1].ByteSize()
            if size >= _REPORT_BYTES_AT_ONCE:
                break
        return reports

    async def _send_loop(
        self, call: grpc.aio.StreamStreamCall[ConnectRequest, ConnectResponse]
    ) -> None:
        while True:
            await self._wake.wait()
            hello = self._hello() if self._hello_due else None
            self._hello_due = False
            reports = self._take_reports()
            message = ConnectRequest(hello=hello, reports=reports, findings=self._findings)
            self._findings = []
            if self._results:  # One at a time, since each can hold a page of a diff.
                message.results.append(self._results.pop(0))
            if not (self._reports or self._results):
                self._wake.clear()
            try:
                await call.write(message)
            except (grpc.RpcError, asyncio.InvalidStateError):
                return  # The reading side has the real cause.
