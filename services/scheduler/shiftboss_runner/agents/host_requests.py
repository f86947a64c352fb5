"""Turns a sandbox's connections to hosts that are not allowed into requests, one for each host."""

import asyncio
import contextlib
import hashlib
from collections import Counter
from collections.abc import AsyncIterator

from shiftboss.internal.runner.v1.runner_pb2 import Answer
from shiftboss.scheduler.v1 import approval_pb2
from shiftboss.scheduler.v1.approval_pb2 import Approval
from shiftboss.scheduler.v1.sandbox_pb2 import BLOCKED_KIND_HOST, Blocked
from shiftboss_common.contracts import hosts
from shiftboss_common.contracts.sandboxing import MAX_BLOCKED
from shiftboss_runner.agents.asking import Asker
from shiftboss_runner.runs import sandboxing
from shiftboss_runner.runs.run import Run

_APPROVED = approval_pb2.APPROVAL_STATE_APPROVED
_DENIED = approval_pb2.APPROVAL_STATE_DENIED
_MAX_OPEN = 20
# A program that makes up a new name for each report must not keep the agent at work.
_MOST_TURNS_FOR_DENIALS = 3


class HostRequests:
    """An answer holds for the rest of the run, for the agent and its check alike."""

    def __init__(self, run: Run, asker: Asker) -> None:
        self._run = run
        self._asker = asker
        self._open: dict[str, asyncio.Task[None]] = {}
        self._waiting: Counter[str] = Counter()  # Connections, by host.
        self._approved: list[str] = []
        self._denied: set[str] = set()
        self._turns_for_denials = 0
        # The denials, and the approvals that came after every connection had given up.
        self._untold: list[Answer] = []

    @contextlib.asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        """Take the run's requests during the block, and withdraw those still open after it."""
        self._run.ask_for_host = self._ask
        try:
            yield
        finally:
            self._run.ask_for_host = None
            for request in self._open.values():
                request.cancel()
            await asyncio.gather(*self._open.values(), return_exceptions=True)

    async def settle(self) -> None:
        """Wait for the answers to the open requests, unless the run is stopped."""
        await self._asker.wait_for_all(self._open.values())

    def need_a_turn(self) -> bool:
        """Return whether the agent must hear an answer before its work counts as done."""
        if any(answer.approval.state == _APPROVED for answer in self._untold):
            return True
        self._turns_for_denials += bool(self._untold)
        return bool(self._untold) and self._turns_for_denials <= _MOST_TURNS_FOR_DENIALS

    def take_untold(self) -> list[Answer]:
        untold, self._untold = self._untold, []
        return untold

    def take_late_approvals(self) -> bool:
        """Return whether a host was allowed after its client had given up, and forget that."""
        untold = self.take_untold()
        self._untold = [answer for answer in untold if answer.approval.state != _APPROVED]
        return len(self._untold) < len(untold)

    async def _ask(self, host: str) -> bool:
        if not (hosts.is_covered(host, self._approved) or host in self._denied):
            if host not in self._open:
                if len(self._open) >= _MAX_OPEN or len(self._denied) >= MAX_BLOCKED:
                    return False
                self._open[host] = asyncio.create_task(self._request(host))
                self._open[host].add_done_callback(lambda _: self._open.pop(host))
            self._waiting[host] += 1
            try:
                await asyncio.wait([self._open[host]])  # A client that gives up leaves it open.
            finally:
                self._waiting[host] -= 1
        return hosts.is_covered(host, self._approved)

    async def _request(self, host: str) -> None:
        try:
            answer = await self._asker.send_unless_interrupted(_approval_for(host))
            if answer.approval.state == _APPROVED:
                self._approved.append(host)
                self._untold += [] if self._waiting[host] else [answer]
            elif answer.approval.state == _DENIED:
                self._denied.add(host)
                self._untold.append(answer)
        finally:
            if host not in self._approved:
                sandboxing.record_blocked(self._run, Blocked(kind=BLOCKED_KIND_HOST, target=host))


def _approval_for(host: str) -> Approval:
    return Approval(
        kind=approval_pb2.APPROVAL_KIND_HOST,
        title=f"Connect to {host}",
        host=host,
        fingerprint=hashlib.sha256(f"host {host}".encode()).hexdigest(),
    )
