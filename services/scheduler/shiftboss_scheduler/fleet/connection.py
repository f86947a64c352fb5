"""One runner's open stream, and the requests on it that await a response."""

import asyncio
import itertools
import secrets

from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOp, RepoOpResult
from shiftboss.internal.runner.v1.runner_pb2 import ConnectResponse, Findings, Inspection
from shiftboss_common.rpc.request_ids import current_request_id

_INSPECTION_SECONDS = 10


class RunnerConnection:
    def __init__(self) -> None:
        self.outbox: asyncio.Queue[ConnectResponse | None] = asyncio.Queue()
        self._ids = itertools.count(1)
        self.closed = False
        self._told_waiting: bool | None = None
        self._asked: dict[int, asyncio.Future[Findings | None]] = {}
        self._ops: dict[str, asyncio.Future[RepoOpResult | None]] = {}
        self._sent: dict[str, RepoOp] = {}

    async def inspect(self, inspection: Inspection) -> Findings | None:
        """Send an inspection to the runner. Return its findings, or None if it did not answer."""
        id = inspection.id = next(self._ids)
        self._asked[id] = asyncio.get_running_loop().create_future()
        self.outbox.put_nowait(ConnectResponse(inspections=[inspection]))
        try:
            async with asyncio.timeout(_INSPECTION_SECONDS):
                return await self._asked[id]
        except TimeoutError:
            return None
        finally:
            del self._asked[id]

    def answer(self, id: int, findings: Findings | None) -> None:
        if (asked := self._asked.get(id)) and not asked.done():
            asked.set_result(findings)

    async def run_operation(self, op: RepoOp) -> RepoOpResult | None:
        """Send a repository operation, and wait for its result with no timeout.

        Return None if the connection closes first.
        """
        if self.closed:
            return None
        # The id is random and not a counter, since a result from an earlier connection can arrive
        # on this one.
        id = op.id = secrets.token_hex(8)
        op.request_id = current_request_id()
        self._ops[id] = asyncio.get_running_loop().create_future()
        self._sent[id] = op
        self.outbox.put_nowait(ConnectResponse(ops=[op]))
        try:
            return await self._ops[id]
        finally:
            del self._ops[id], self._sent[id]

    def operation(self, id: str) -> RepoOp | None:
        """Return an operation that the runner has yet to answer."""
        return self._sent.get(id)

    def resolve_operation(self, id: str, result: RepoOpResult | None) -> None:
        if (waiting := self._ops.get(id)) and not waiting.done():
            waiting.set_result(result)

    def tell_waiting(self, waiting: bool) -> None:
        if waiting != self._told_waiting:
            self._told_waiting = waiting
            self.outbox.put_nowait(ConnectResponse(tasks_waiting=waiting))

    def close(self) -> None:
        self.closed = True
        self.outbox.put_nowait(None)
        for op in self._ops:
            self.resolve_operation(op, None)
        for id in self._asked:
            self.answer(id, None)
