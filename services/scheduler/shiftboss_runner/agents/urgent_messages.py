"""Gives an agent the messages that are sent with `now`, without ending its turn if it can."""

import asyncio
import math
from collections.abc import Callable

from shiftboss.internal.runner.v1.runner_pb2 import RUN_STATE_SUSPENDED, RunReport
from shiftboss.scheduler.v1.message_pb2 import QueuedMessage
from shiftboss_runner.agents import resuming
from shiftboss_runner.agents.asking import Asker
from shiftboss_runner.agents.dialogue import Dialogue
from shiftboss_runner.agents.progress import Progress
from shiftboss_runner.agents.session import Session
from shiftboss_runner.agents.steering import Receipt
from shiftboss_runner.runs.run import Run

_TAKE_IN_SECONDS = 2  # A prompt that is cancelled at once may never enter the agent's history.
_MESSAGE_SECONDS = 10
_POLL_SECONDS = 0.02


class UrgentMessages:
    def __init__(
        self,
        run: Run,
        session: Session,
        asker: Asker,
        progress: Progress,
        dialogue: Dialogue,
        on_read: Callable[[], None],
    ) -> None:
        self._run = run
        self._session = session
        self._asker = asker
        self._progress = progress
        self._dialogue = dialogue
        self._on_read = on_read
        self._sent = ""  # The id of the message whose receipt is awaited.

    @property
    def waiting(self) -> bool:
        return self._run.order.interrupt or bool(self._handed_over)

    async def until_interruption(self) -> None:
        """Steer the turn with each message that comes. Return once one has to interrupt it."""
        taken_in_at = asyncio.get_running_loop().time() + _TAKE_IN_SECONDS
        while True:
            while not self.waiting:
                await self._run.ordered.next().wait()
            await _until(lambda: self._session.answered_this_turn, taken_in_at)
            await asyncio.sleep(_POLL_SECONDS)  # For a request that the message withdraws to close.
            if self.waiting and not (self._can_steer and await self._steer()):
                return

    async def after_turn(self) -> RunReport | None:
        """Settle the message that was under way. Return a final report if that takes a new run."""
        receipt = await self._session.steering.finish(turn_is_whole=self._session.turn_is_whole)
        if receipt is Receipt.UNKNOWN and self._run.stopping.is_set():
            return self._run.stop_report
        if receipt is Receipt.UNKNOWN and not self._run.context.in_pod:  # A pod keeps no history.
            reason = f"The conversation is reloaded, to see whether it has message {self._sent}."
            return RunReport(state=RUN_STATE_SUSPENDED, reason=reason)
        if receipt is Receipt.READ:
            self._note_read()
        self._progress.steering = False
        return None

    @property
    def _handed_over(self) -> QueuedMessage | None:
        message = self._run.order.message
        return message if message.now and not self._progress.has_given(message.id) else None

    @property
    def _can_steer(self) -> bool:
        run, session = self._run, self._session
        # An agent that waits for an answer reads nothing, and one that has not begun loses nothing.
        is_at_work = session.answered_this_turn and not self._asker.waiting
        is_for_this_run = run.order.messages_waiting and not run.pause_wanted
        return session.can_steer and is_at_work and is_for_this_run

    @property
    def _must_interrupt(self) -> bool:
        return self._run.order.interrupt and not self._can_steer

    async def _steer(self) -> bool:
        """Deliver one message. Return whether the turn can go on."""
        run, steering = self._run, self._session.steering
        self._progress.steering = True
        self._progress.report()
        deadline = asyncio.get_running_loop().time() + _MESSAGE_SECONDS
        await _until(
            lambda: bool(self._handed_over) or not (self.waiting and self._can_steer), deadline
        )
        if not (message := self._handed_over):
            self._progress.steering = False
            return not self.waiting  # It may have been withdrawn.
        text, images = await self._dialogue.record(resuming.in_mid_turn(message))
        await run.persist_items()
        self._sent = message.id
        if not (self._can_steer and await self._session.steer(text, images)):
            return False
        # A later message waits for this one, unless it has to interrupt the turn.
        await _until(lambda: steering.receipt is Receipt.READ or self._must_interrupt)
        if steering.receipt is not Receipt.READ:
            return False
        await steering.finish()
        self._note_read()
        return True

    def _note_read(self) -> None:
        self._progress.take_steered(self._sent)
        self._on_read()


async def _until(condition: Callable[[], bool], deadline: float = math.inf) -> None:
    # Polled, since the conditions depend on the agent, the scheduler and the open requests.
    while not condition() and asyncio.get_running_loop().time() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
