"""Runs an agent's turns, one after another, until the work is done or cannot continue."""

import asyncio

from shiftboss.chat.v1.item_pb2 import Item, Text
from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss.scheduler.v1.message_pb2 import QueuedMessage
from shiftboss.scheduler.v1.task_pb2 import (
    FAILURE_CODE_CHECK_FAILED,
    FAILURE_CODE_UNRESOLVED_CONFLICT,
)
from shiftboss_common.contracts import verdicts, ways_out
from shiftboss_common.contracts.following import answers_in
from shiftboss_common.contracts.task_states import is_reviewer
from shiftboss_common.loops import in_background
from shiftboss_common.text.units import MIB
from shiftboss_runner.agents import resuming
from shiftboss_runner.agents.asking import Asker
from shiftboss_runner.agents.checking import Checker, Verdict
from shiftboss_runner.agents.dialogue import Dialogue
from shiftboss_runner.agents.host_requests import HostRequests
from shiftboss_runner.agents.progress import Progress
from shiftboss_runner.agents.questions import Questions
from shiftboss_runner.agents.recorder import Recorder
from shiftboss_runner.agents.resolving import Resolver
from shiftboss_runner.agents.resuming import Opening
from shiftboss_runner.agents.session import Session
from shiftboss_runner.agents.spending import Spending
from shiftboss_runner.agents.tool_calls import shortened
from shiftboss_runner.agents.urgent_messages import UrgentMessages
from shiftboss_runner.runs import restarting, reviewing, turn_starts, worktree_setup
from shiftboss_runner.runs.run import LAST_MESSAGE_CHARACTERS, Run, failure

_MESSAGE_SECONDS = 10
_INTERRUPT_SECONDS = 5
_MOST_NUDGES = 10
# A waiting message gets its turn instead of these failures.
_OUT_OF_TRIES = (FAILURE_CODE_CHECK_FAILED, FAILURE_CODE_UNRESOLVED_CONFLICT)


class Turns:
    def __init__(
        self,
        run: Run,
        session: Session,
        recorder: Recorder,
        asker: Asker,
        progress: Progress,
        dialogue: Dialogue,
        questions: Questions,
    ) -> None:
        self._run = run
        self._session = session
        self._recorder = recorder
        self._asker = asker
        self._progress = progress
        self._dialogue = dialogue
        self._questions = questions
        self._hosts = HostRequests(run, asker)
        self._checker = Checker(run, self._hosts)
        self._resolver = Resolver(run)
        self._spending = Spending(run, session)
        self._urgent = UrgentMessages(run, session, asker, progress, dialogue, self._on_message)
        self._mending = False  # Whether the turn is about a conflict or a failed check.
        self._interrupted = False  # Whether the latest turn was interrupted.
        self._nudges = 0
        self._plan = ""
        self._reminded = False  # Whether a reviewer was reminded of its verdict.
        self.under_way = False

    async def to_end(self) -> RunReport:
        async with self._hosts.taken(), self._questions.taken():
            return await self._take_turns()

    async def _take_turns(self) -> RunReport:
        if refusal := self._spending.refusal():
            return refusal
        opening = await self._dialogue.open()
        opening = resuming.with_answers(opening, self._hosts.take_untold())
        await self._resolver.begin(opening)
        while not self._run.stopping.is_set():
            await self._dialogue.choose_model(resolving=self._resolver.is_resolving)
            if ending := await self._run_turn(opening) or await self._urgent.after_turn():
                return ending
            await self._hosts.settle()
            await self._questions.settle()
            if self._run.stopping.is_set():
                break
            following = await self._next_step()
            if isinstance(following, RunReport):
                return following
            if refusal := self._spending.refusal():
                return refusal
            if following.message and not self._run.takes_messages:
                return restarting.suspension(between_turns=True)  # The next run opens with it.
            following = resuming.with_answers(following, self._hosts.take_untold())
            await turn_starts.record_next(self._run, following.message, self._recorder.last_message)
            opening = await self._dialogue.make_room(following)
        return self._run.stop_report

    async def _run_turn(self, opening: Opening) -> RunReport | None:
        """Run one turn. Return the run's final report if the turn ends the run."""
        text, images = await self._dialogue.record(opening)
        # The scheduler drops a message once the agent has received it, so the item is its only
        # copy.
        await self._run.persist_items()
        if self._run.stopping.is_set():
            return None
        self._asker.denials.clear()
        self._interrupted, self.under_way = False, True
        self._progress.begin_turn(opening.message.id if opening.message else "")
        try:
            async with in_background(self._interrupt_on_order, self._spending.watch_turn):
                ending = await self._session.prompt(text, images)
        finally:
            self.under_way = False
            self._recorder.end_turn()
        return await self._spending.after_turn(ending)

    async def _interrupt_on_order(self) -> None:
        run = self._run
        await self._urgent.until_interruption()
        self._interrupted = True
        await self._session.cancel()
        await asyncio.sleep(_INTERRUPT_SECONDS)
        self._progress.end_turn()
        reason = f"{run.task.agent} did not break off its turn for a message, so it was ended."
        run.stop(RunReport(state=runner_pb2.RUN_STATE_SUSPENDED, reason=reason, between_turns=True))

    async def _next_step(self) -> Opening | RunReport:
        run, denials = self._run, self._asker.denials
        self._progress.end_turn()
        stopped_short = self._interrupted or self._needs_a_nudge()
        unfinished = stopped_short or self._hosts.need_a_turn()
        if not unfinished:
            denials.clear()
            self._nudges = 0
            self._progress.turn_count += 1
            self._keep_plan()
            if run.task.following.round_state:
                self._progress.answers |= answers_in(self._recorder.whole_last_message)
            # What the agent says of a repair leaves out the work itself.
            if not (self._mending or self._dialogue.planning):
                run.account = self._recorder.whole_last_message
        if (self._urgent.waiting or not unfinished) and (message := await self._next_message()):
            return resuming.of_message(message, denials)
        if not unfinished:
            return await self._once_checked()
        if run.pause_wanted or self._urgent.waiting:
            return RunReport(state=runner_pb2.RUN_STATE_SUSPENDED)
        if not stopped_short:
            return resuming.after_answers()
        if not (self._interrupted or (denials and not run.task.unattended)):
            self._nudges += 1  # Count only automatic nudges, since no person would stop that loop.
        if self._nudges > _MOST_NUDGES:
            return failure(
                f"{run.task.agent} stopped at a denied request {self._nudges} times in a row; allow"
                " what it needs with `shiftboss project allow`."
                + ways_out.retry_with(run.task, "--access full", "grants every request")
            )
        return resuming.to_go_on(denials)

    async def _once_checked(self) -> Opening | RunReport:
        """Look for conflicts and run the check. Return the next opening or the final report.

        Every success goes through this method, so no run succeeds with unchecked work.
        """
        if is_reviewer(self._run.task):
            return self._once_judged()
        if self._dialogue.planning or not (self._checker.command or self._run.work):
            return self._success()
        # Work remains from here on, so a run that is interrupted must be followed by another.
        self._progress.between_turns = False
        self._progress.report()
        # Otherwise the check's notes would precede the agent's last message.
        self._recorder.flush()
        outcome = (
            await self._resolver.next_step()
            or await worktree_setup.set_up_if_deferred(self._run)
            or (await self._checker.check() if self._checker.command else Verdict.PASSED)
        )
        if isinstance(outcome, RunReport) and outcome.failure_code not in _OUT_OF_TRIES:
            return outcome
        self._mending = True
        if message := await self._next_message():
            remarks = outcome.remarks if isinstance(outcome, Opening) else ()
            return Opening(remarks=remarks, message=message)
        self._progress.between_turns = False
        if outcome is Verdict.CUT_SHORT:
            return RunReport(state=runner_pb2.RUN_STATE_SUSPENDED)
        return self._success() if outcome is Verdict.PASSED else outcome

    def _once_judged(self) -> Opening | RunReport:
        """Return a reviewer's final report, or the one reminder that it has given no verdict."""
        if verdict := reviewing.read_verdict(self._run):
            return RunReport(state=runner_pb2.RUN_STATE_SUCCEEDED, verdict=verdict)
        tool = verdicts.tool_for(self._run.task.reviewing)
        if self._reminded:
            return failure(f"{self._run.task.agent} did not call {tool}, even when reminded.")
        self._reminded, self._progress.between_turns = True, False
        return resuming.to_give_verdict(tool)

    def _needs_a_nudge(self) -> bool:
        """Return whether the agent must be prompted to continue.

        The protocol cannot carry a denial's reason, and some agents treat a denial as an order to
        stop.
        """
        asker, session = self._asker, self._session
        if not self._run.task.unattended and any(denial.reason for denial in asker.denials):
            return True
        return session.ended_early or asker.stopped_at_denial

    async def _next_message(self) -> QueuedMessage | None:
        run, clock, progress = self._run, self._run.context.clock, self._progress
        deadline = clock.awake_seconds() + _MESSAGE_SECONDS
        while run.order.messages_waiting and not (run.pause_wanted or run.stopping.is_set()):
            if run.order.message.id not in ("", progress.taken_message):
                self._on_message()
                return run.order.message
            if not progress.between_turns:
                progress.between_turns = True
                progress.report()
            if not await clock.wait(run.ordered.next(), deadline - clock.awake_seconds()):
                break
        return None

    def _on_message(self) -> None:
        self._mending = False
        self._checker.reset_retries()
        self._resolver.reset_retries()

    def _keep_plan(self) -> None:
        if self._dialogue.planning:
            said = self._recorder.whole_last_message
            self._plan = self._run.spool.masker.mask(self._session.plan) or said
            if self._plan.strip() != said.strip():
                self._recorder.add(Item(plan=Text(text=shortened(self._plan, MIB))))

    def _success(self) -> RunReport:
        if not self._dialogue.planning:
            return RunReport(state=runner_pb2.RUN_STATE_SUCCEEDED)
        if not self._plan.strip():
            return failure(f"{self._run.task.agent} ended its turn without a plan.")
        return RunReport(
            state=runner_pb2.RUN_STATE_SUCCEEDED,
            approval=self._asker.for_plan(self._plan),
            last_message=self._plan[-LAST_MESSAGE_CHARACTERS:],
        )
