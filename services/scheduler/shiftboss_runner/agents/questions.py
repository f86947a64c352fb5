"""Answers an agent's elicitations, by asking the scheduler."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping

from acp import RequestError

from shiftboss.internal.runner.v1.runner_pb2 import Answer
from shiftboss.scheduler.v1.approval_pb2 import Approval
from shiftboss_runner.agents import qwen_questions
from shiftboss_runner.agents.asking import Asker
from shiftboss_runner.agents.forms import Form, UnusableForm
from shiftboss_runner.agents.turn import Turn
from shiftboss_runner.runs.run import Run

_CANCELLED = {"action": "cancel"}
_MAX_OPEN = 20


def is_question(method: str, params: object) -> bool:
    if method == "session/request_permission":
        return bool(qwen_questions.as_form(params))
    return method == "elicitation/create"


class Questions:
    def __init__(self, run: Run, asker: Asker) -> None:
        self._run = run
        self._asker = asker
        self._awaited: set[asyncio.Task[Answer]] = set()  # Those that the agent waits for.
        self._asynchronous: set[asyncio.Task[Answer]] = set()

    async def answer(self, turn: Turn, params: object) -> Mapping[str, object]:
        """Return the response to a call for which `is_question` holds."""
        if form := qwen_questions.as_form(params):
            return qwen_questions.as_outcome(await self._fill_in(turn, form))
        return await self._fill_in(turn, params)

    async def _fill_in(self, turn: Turn, params: object) -> Mapping[str, object]:
        try:
            form = Form(params)
            if len(self._awaited | self._asynchronous) >= _MAX_OPEN:
                raise UnusableForm(f"{_MAX_OPEN} others are open")
        except UnusableForm as why:
            text = f"A question of the agent's cannot be shown, since {why}."
            self._run.note(text)
            raise RequestError.invalid_params({"details": text}) from None
        if turn.cancelled:
            return _CANCELLED
        if form.is_asynchronous:
            # Given the answer, Codex would start a turn by itself, which no run looks after.
            self._ask(form.approval(asynchronous=True), self._asynchronous)
            return {"action": "accept", "content": {}}
        turn.unanswered.add(form.call_id)
        if (answer := await self._unless_withdrawn(turn, form)) is None:
            return _CANCELLED
        turn.unanswered.discard(form.call_id)
        if not form.carries_reason:
            self._asker.note_if_denied(answer)
        return form.response(answer)

    def withdraw(self) -> None:
        """Answer each question that the agent waits for as cancelled."""
        for asking in self._awaited:
            asking.cancel()

    async def settle(self) -> None:
        """Wait for the answers to the asynchronous questions, unless the run is stopped."""
        await self._asker.wait_for_all(self._asynchronous)

    @contextlib.asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        """Withdraw the questions that are still open after the block."""
        try:
            yield
        finally:
            still_open = self._awaited | self._asynchronous
            for asking in still_open:
                asking.cancel()
            await asyncio.gather(*still_open, return_exceptions=True)

    async def _unless_withdrawn(self, turn: Turn, form: Form) -> Answer | None:
        asking = self._ask(form.approval(), self._awaited)
        try:
            await asyncio.wait([asking])
        except asyncio.CancelledError:
            # Codex goes on without an answer after a while. The question stays open all the same.
            if form.has_deadline and not (turn.cancelled or asking.cancelled()):
                self._ask(form.approval(asynchronous=True), self._asynchronous)
            asking.cancel()
            raise
        return None if asking.cancelled() else asking.result()

    def _ask(self, approval: Approval, among: set[asyncio.Task[Answer]]) -> asyncio.Task[Answer]:
        asking = asyncio.create_task(self._asker.send_unless_interrupted(approval))
        among.add(asking)
        asking.add_done_callback(among.discard)
        return asking
