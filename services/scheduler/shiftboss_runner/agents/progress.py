"""Reports an agent's progress to the scheduler, and saves it for a runner that adopts the run."""

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss_common.contracts.flags import MAX_EVIDENCE
from shiftboss_common.contracts.questions import assumptions_in
from shiftboss_runner.agents.asking import Asker
from shiftboss_runner.agents.recorder import Recorder
from shiftboss_runner.agents.session import Session
from shiftboss_runner.runs.run import Run

# A report that is too large to send would block the reports of all runs.
_MAX_NAME_CHARACTERS = 2000
_FIGURES_SECONDS = 3  # Each report with new figures is an event that the scheduler stores.


class Progress:
    def __init__(self, run: Run, session: Session, recorder: Recorder, asker: Asker) -> None:
        self._run = run
        self._session = session
        self._recorder = recorder
        self._asker = asker
        # Set at the first prompt, since only then can the conversation be resumed.
        self._conversation_id = ""
        self._reported_at = 0.0
        self._closed = False
        self._given_message = ""
        self._taken_message = ""
        self._assumptions: list[str] = []
        self.turn_count = 0
        self.between_turns = False
        self.steering = False
        self.answers: dict[int, str] = {}

    @property
    def begun(self) -> bool:
        return bool(self._conversation_id)

    @property
    def taken_message(self) -> str:
        answered = self._session.answered_this_turn
        return (answered and self._given_message) or self._taken_message

    def begin_turn(self, message_id: str) -> None:
        self._conversation_id = self._session.id[:_MAX_NAME_CHARACTERS]
        self.between_turns = False
        if message_id:
            self.answers = {}
        self.report()
        # Set after the report: until the prompt is sent, `answered_this_turn` describes the last
        # turn.
        self._given_message = message_id

    def end_turn(self) -> None:
        """Mark the turn's message as received by the agent, and keep what that assumed."""
        self._taken_message = self._given_message or self._taken_message
        self._given_message = ""
        plan = self._run.spool.masker.mask(self._session.plan)
        said = assumptions_in(f"{self._recorder.whole_last_message}\n{plan}")
        self._assumptions = list(dict.fromkeys(self._assumptions + said))[-MAX_EVIDENCE:]

    def has_given(self, message_id: str) -> bool:
        return message_id in (self._given_message, self._taken_message)

    def take_steered(self, message_id: str) -> None:
        """Mark a message that came in mid-turn as received by the agent."""
        self._taken_message, self._given_message = message_id, ""
        self.steering, self.answers = False, {}
        self.report()

    def report(self) -> None:
        if self.begun:
            self.report_request()

    def report_request(self) -> None:
        """Report even before the first turn, since an agent may need a host to start."""
        if not self._closed:
            report = self._running()
            self._run.spool.save_progress(report)
            self._run.update(report)
            self._reported_at = self._run.context.clock.awake_seconds()

    def report_if_due(self) -> None:
        reported, session = self._run.report, self._session
        urgent = (
            reported.model_answered != session.model_answered
            or reported.taken_message != self.taken_message
        )
        changed = (
            reported.usage != session.usage
            or list(reported.windows) != list(session.windows.latest.values())
            or reported.model != session.model[:_MAX_NAME_CHARACTERS]
        )
        interval_passed = (
            self._run.context.clock.awake_seconds() >= self._reported_at + _FIGURES_SECONDS
        )
        if urgent or (changed and interval_passed):
            self.report()

    def close(self, success: RunReport | None) -> None:
        """Stop sending progress. Save a success, so that the run is not resumed after a crash."""
        self._closed = True
        if success:
            self._run.spool.save_progress(self.final(success))

    def final(self, ending: RunReport) -> RunReport:
        report = self._figures()
        if ending.state != runner_pb2.RUN_STATE_SUCCEEDED and (
            asked := self._asker.undelivered_request()
        ):
            report.approval.CopyFrom(asked)
        report.MergeFrom(ending)
        report.steps[:] = self._recorder.steps.latest
        self._run.add_work_to(report)
        return report

    def _running(self) -> RunReport:
        report = self._figures()
        report.MergeFrom(
            RunReport(state=runner_pb2.RUN_STATE_RUNNING, approval=self._asker.pending)
        )
        return report

    def _figures(self) -> RunReport:
        session = self._session
        return RunReport(
            agent_conversation_id=self._conversation_id,
            last_message=self._recorder.last_message,
            usage=session.usage,
            between_turns=self.between_turns,
            steering=self.steering,
            taken_message=self.taken_message,
            turn_count=self.turn_count,
            answers=self.answers,
            assumptions=self._assumptions,
            model_answered=session.model_answered,
            model=session.model[:_MAX_NAME_CHARACTERS],
            own_model=session.own_model[:_MAX_NAME_CHARACTERS],
            # A new conversation's total replaces the old one's, also before it has cost anything.
            conversation_cost_usd=(session.meter.conversation_cost_usd or 0)
            if self.begun
            else None,
            conversation_tokens=session.meter.conversation_tokens if self.begun else None,
            windows=session.windows.latest.values(),
        )
