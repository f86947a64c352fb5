"""Keeps a run's figures current, and holds its task to its `max_cost_usd`."""

import asyncio
import math
import time

from shiftboss.internal.runner.v1.runner_pb2 import RUN_STATE_FAILED, RunReport
from shiftboss.scheduler.v1.task_pb2 import FAILURE_CODE_COST_LIMIT
from shiftboss_common.text.units import dollars
from shiftboss_runner.agents import own_records
from shiftboss_runner.agents.meter import ROUNDING_USD
from shiftboss_runner.agents.session import Session
from shiftboss_runner.runs.run import Run, failure

_POLL_SECONDS = 1


class Spending:
    def __init__(self, run: Run, session: Session) -> None:
        self._run = run
        self._session = session
        self._limit = run.task.max_cost_usd or math.inf
        self._since = time.time()  # By this machine's clock, as the agent's records are.
        self._recorded: dict[str, own_records.Totals] = {}  # By conversation.
        if run.task.max_cost_usd:
            session.limit_cost(lambda: max(self._limit - self._spent, ROUNDING_USD))

    def refusal(self) -> RunReport | None:
        """Return the run's final report if the agent may not begin another turn."""
        if self._spent < self._limit - ROUNDING_USD:
            return None
        return self._failure(
            f"It has cost {dollars(self._spent)}, and --max-cost is {dollars(self._limit)}",
            str(math.ceil(2 * self._spent)),
        )

    async def watch_turn(self) -> None:
        """Stop a turn that goes on past the limit."""
        session, heard = self._session, 0
        while self._run.task.max_cost_usd:
            # Agents report a turn's cost just before its end, and finished work is to succeed.
            was_over = self._overrun()
            await asyncio.sleep(_POLL_SECONDS)
            if was_over and (ending := self._overrun()):
                self._run.stop(ending)
                return
            if session.profile.like == "opencode" and heard != session.message_count:
                heard = session.message_count
                await self._read_records()

    async def after_turn(self, ending: RunReport | None) -> RunReport | None:
        """Return the run's final report, given the one that the turn itself has led to."""
        await self._read_records()
        if ending:  # Claude stops itself at the limit, with an error.
            return (ending.state == RUN_STATE_FAILED and self.refusal()) or ending
        return self._unmetered(turn_is_over=not self._session.ended_early)

    @property
    def _spent(self) -> float:
        return self._run.task.usage.cost_usd + self._session.usage.cost_usd

    def _overrun(self) -> RunReport | None:
        return self.refusal() or self._unmetered(turn_is_over=False)

    def _unmetered(self, *, turn_is_over: bool) -> RunReport | None:
        """Return a failure if the agent has worked, and has put no price on that."""
        task, usage = self._run.task, self._session.usage
        has_cost = usage.cost_usd or self._session.meter.conversation_cost_usd
        if not task.max_cost_usd or has_cost or not (turn_is_over or usage.output_tokens):
            return None
        return self._failure(f"{task.agent} reports no cost, so --max-cost cannot hold it", "none")

    def _failure(self, cause: str, higher: str) -> RunReport:
        way_on = f"shiftboss retry {self._run.task.id} --max-cost {higher}"
        reason = f"{cause}. Its work is kept, and `{way_on}` continues it."
        return failure(reason, FAILURE_CODE_COST_LIMIT)

    async def _read_records(self) -> None:
        session = self._session
        where = (session.environment, session.state, session.id)
        if session.profile.like == "codex":
            if limits := await asyncio.to_thread(own_records.codex_limits, *where):
                session.windows.take_codex(*limits)
        elif session.profile.like == "opencode" and (
            totals := await asyncio.to_thread(own_records.opencode_totals, *where, self._since)
        ):
            self._recorded[session.id] = totals
            read, written, cost, _ = map(sum, zip(*self._recorded.values(), strict=True))
            session.meter.take_recorded(read, written, cost, totals.conversation_cost)
