"""Sends an agent's approval requests to the scheduler, one at a time, and awaits the answers."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Callable, Collection
from typing import Any

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import Answer, RunReport
from shiftboss.scheduler.v1 import approval_pb2
from shiftboss.scheduler.v1.approval_pb2 import Approval
from shiftboss_common.contracts.questions import QUESTION, describe_outcome
from shiftboss_common.text.units import KIB, format_duration
from shiftboss_runner.agents.recorder import Recorder
from shiftboss_runner.keeper import contract
from shiftboss_runner.runs.run import Run

_MAX_DETAIL_BYTES = 32 * KIB
_FLUSH_SECONDS = 5
_AUTO_ANSWER_SECONDS = 2  # The scheduler answers automatically approved requests within this time.


class Asker:
    def __init__(self, run: Run, recorder: Recorder, on_change: Callable[[], None]) -> None:
        self._run = run
        self._recorder = recorder
        self._on_change = on_change
        self._numbers = itertools.count(1)
        self._one_at_a_time = asyncio.Lock()
        self._items_at_denial = 0
        self._timeouts: dict[asyncio.Timeout, float] = {}
        self._outcomes: list[str] = []
        self.pending: Approval | None = None
        self.denials: list[Answer] = []  # Denials whose reasons the agent has not been told yet.

    @property
    def waiting(self) -> bool:
        return self._one_at_a_time.locked()

    @property
    def stopped_at_denial(self) -> bool:
        """Whether the agent has neither said nor done anything since it was last denied."""
        return bool(self.denials) and self._items_at_denial == self._recorder.item_count

    @contextlib.asynccontextmanager
    async def timeout(self, seconds: float) -> AsyncIterator[None]:
        """Like `asyncio.timeout`, but it stops for a request, and starts anew at the answer."""
        async with asyncio.timeout(None if self.pending else seconds) as timeout:
            self._timeouts[timeout] = seconds
            try:
                yield
            finally:
                del self._timeouts[timeout]

    async def ask(self, request: Approval) -> bool:
        """Return whether the request is granted. Cancelling the call withdraws the request."""
        answer = await self.send(request)
        self.note_if_denied(answer)
        return answer.approval.state == approval_pb2.APPROVAL_STATE_APPROVED

    def note_if_denied(self, answer: Answer) -> None:
        if answer.approval.state == approval_pb2.APPROVAL_STATE_DENIED:
            self.denials.append(answer)
            self._items_at_denial = self._recorder.item_count

    async def send(self, request: Approval) -> Answer:
        """Like `ask`, but return the answer, and leave it to the caller to tell the agent."""
        async with self._one_at_a_time:
            await self._upload_preceding_items()
            answer = None if self._run.stopping.is_set() else await self._send_and_wait(request)
            if answer is None:
                # Block until the turn is cancelled, since a denial would stay in the agent's
                # history.
                await asyncio.Event().wait()
        if answer and _is_outcome(answer) and not self._run.task.unattended:
            self._outcomes.append(describe_outcome(answer.approval, answer.reason))
        return answer or Answer()

    def take_outcomes(self) -> list[str]:
        """Return what people have said to the agent's questions since the last call."""
        taken, self._outcomes = self._outcomes, []
        return taken

    async def send_unless_interrupted(self, request: Approval) -> Answer:
        """Return the answer, or an empty one if an urgent message withdraws the request."""

        async def interruption() -> Answer:
            while not self._run.order.interrupt:
                await self._run.ordered.next().wait()
            return Answer()

        async with asyncio.TaskGroup() as group:
            steps = [group.create_task(s) for s in (self.send(request), interruption())]
            await asyncio.wait(steps, return_when=asyncio.FIRST_COMPLETED)
            for step in steps:
                step.cancel()
        return next(step.result() for step in steps if not step.cancelled())

    async def wait_for_all(self, requests: Collection[asyncio.Task[Any]]) -> None:
        """Wait until these requests are answered, unless the run is stopped."""
        if requests:
            stop = asyncio.create_task(self._run.stopping.wait())
            try:
                for request in list(requests):
                    await asyncio.wait([request, stop], return_when=asyncio.FIRST_COMPLETED)
            finally:
                stop.cancel()

    def for_plan(self, plan: str) -> Approval:
        encoded = plan.encode()
        return Approval(
            id=self._new_id(),
            kind=approval_pb2.APPROVAL_KIND_PLAN,
            title="Carry out the plan",
            detail=encoded[:_MAX_DETAIL_BYTES].decode(errors="ignore"),
            truncated=len(encoded) > _MAX_DETAIL_BYTES,
        )

    def undelivered_request(self) -> Approval | None:
        """Return the request whose answer the scheduler should keep for the next run."""
        latest = self._run.order.answer
        untold = latest.reason and latest in self.denials and not self._run.task.unattended
        return self.pending or (latest.approval if untold else None)

    def _new_id(self) -> str:
        task = self._run.task
        return f"{task.id}.{task.run_count}.{next(self._numbers)}"

    async def _upload_preceding_items(self) -> None:
        self._recorder.flush()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_SECONDS):
                await self._run.context.uploader.flush(self._run.feed)

    async def _send_and_wait(self, request: Approval) -> Answer | None:
        request.id = self._new_id()
        self._set_pending(request)
        try:
            return await self._answer_to(request.id)
        finally:
            if not self._run.stopping.is_set():  # A stopping run leaves its request pending.
                self._set_pending(None)

    def _set_pending(self, request: Approval | None) -> None:
        self.pending = request
        for timeout, seconds in self._timeouts.items():
            if not timeout.expired():
                timeout.reschedule(None if request else asyncio.get_running_loop().time() + seconds)
        for keeper in filter(None, (self._run.keeper, self._run.side_keeper)):
            keeper.order(contract.STOP_CLOCK if request else contract.START_CLOCK)
        self._on_change()

    async def _answer_to(self, id: str) -> Answer | None:
        """Wait for the answer to a request. Return None if the run has to stop first."""
        run, clock = self._run, self._run.context.clock
        timeout, asked_at = run.context.settings.approval_timeout, clock.awake_seconds()
        # While a pause waits for the turn to finish, allow time for an automatic approval.
        grace = _AUTO_ANSWER_SECONDS if run.pause_wanted else 0
        while not run.stopping.is_set():
            ordered, order = run.ordered.next(), run.order
            withdrawn = order.answer.approval.state == approval_pb2.APPROVAL_STATE_WITHDRAWN
            if order.answer.approval.id == id and not (withdrawn and order.interrupt):
                return order.answer
            limit = grace if run.pause_wanted else timeout.total_seconds()
            if (left := asked_at + limit - clock.awake_seconds()) > 0:
                await clock.wait(ordered, left)
                continue
            late = f"No answer came within {format_duration(timeout)}, so the agent was ended."
            reason = "" if run.pause_wanted else late
            run.stop(RunReport(state=runner_pb2.RUN_STATE_SUSPENDED, reason=reason))
        return None


def _is_outcome(answer: Answer) -> bool:
    """Return whether it settles a question, and does not also come as a message."""
    asked = answer.approval
    is_withdrawn = asked.state == approval_pb2.APPROVAL_STATE_WITHDRAWN
    return asked.kind == QUESTION and not (asked.asynchronous or is_withdrawn)
