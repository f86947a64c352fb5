"""Handles the agent-only parts of run reports: usage, approval requests, turns and crashes."""

import math

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import Answer, RunReport
from shiftboss.scheduler.v1 import approval_pb2, task_pb2
from shiftboss.scheduler.v1.task_pb2 import Task, Usage
from shiftboss_common.contracts import verdicts
from shiftboss_common.contracts.following import ANSWER_CHARACTERS
from shiftboss_common.contracts.task_states import is_reviewer
from shiftboss_common.text.plain import one_line
from shiftboss_common.times import from_micros, to_timestamp
from shiftboss_scheduler.change import (
    approvals,
    assumptions,
    follow_ups,
    handing_over,
    lifecycle,
    outages,
    turn_log,
    windows,
)
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.holds import RESTARTABLE_FAILURES
from shiftboss_scheduler.store import following, handovers, orchestrators, usage
from shiftboss_scheduler.store.runs import Run
from shiftboss_scheduler.validate import secret_values
from shiftboss_scheduler.validate.model_names import display_name

TURNED_AWAY = (runner_pb2.RUN_STATE_LIMITED, runner_pb2.RUN_STATE_LOGGED_OUT)
_CRASHES_IN_A_ROW = 3
_LOST_PODS_IN_A_ROW = 5  # An upgrade of the cluster's nodes can evict a task's pod a few times.
_MAX_ID_CHARACTERS = 2000
_MAX_MODEL_CHARACTERS = 200
_MOST_TOKENS = 1 << 62


def apply_report(tx: Transaction, run: Run, task: Task, report: RunReport) -> None:
    """Update a run and its task from a report, except for the approval request.

    The caller saves both.
    """
    heard = RunReport.FromString(run.heard)
    task.agent_conversation_id = (
        report.agent_conversation_id[:_MAX_ID_CHARACTERS] or task.agent_conversation_id
    )
    if report.model:
        task.model_display_name = display_name(one_line(report.model, _MAX_MODEL_CHARACTERS))
    _count_usage(tx, task, heard.usage, report.usage)
    windows.take(tx, task.account, report.windows)
    _take_verdict(tx, task, report)
    turn_log.take_report(tx, task, heard, report)
    follow_ups.handle_report(tx, run, task, report)
    _take_answers(tx, task, report)
    assumptions.note_statements(tx, task, report.assumptions)
    answered = report.model_answered or report.state == runner_pb2.RUN_STATE_SUCCEEDED
    if answered and not heard.model_answered:
        heard.model_answered = True
        outages.got_through(tx, run, task)
        if task.orchestrator:
            orchestrators.confirm_terms(tx.db, task.workspace)
    if answered and report.agent_conversation_id not in ("", heard.agent_conversation_id):
        # This is a new conversation. Keeping the old one's size would trigger another fresh start.
        task.usage.context_tokens = report.usage.context_tokens
    with handovers.changing(tx.db, task.id) as handover:
        if report.HasField("conversation_cost_usd"):
            handover.conversation_cost_usd = report.conversation_cost_usd
        if report.HasField("conversation_tokens"):
            handover.conversation_tokens.CopyFrom(report.conversation_tokens)
        handover.context_full &= not answered
        if answered:
            handover.ClearField("former")
        if report.agent_conversation_id:
            handover.own_model = report.own_model[:_MAX_MODEL_CHARACTERS]
        if report.agent_conversation_id not in ("", heard.agent_conversation_id):
            entry = tx.machines.get(run.machine)
            handover.history_machine = "" if entry and entry.machine.own else run.machine
        if report.turn_count > heard.turn_count:
            heard.turn_count = report.turn_count
            handover.mid_turn, handover.crash_count, handover.lost_pod_count = False, 0, 0
            handover.ClearField("answer")
            handover.open_message = handover.rewind_note = ""
    run.heard = heard.SerializeToString()


def handle_request(tx: Transaction, task: Task, run: Run, report: RunReport) -> None:
    """Open an approval request that is new in a report, and withdraw one that the report lacks."""
    known = (task.pending_approval.id, Answer.FromString(run.answer).approval.id)
    if report.approval.id != task.pending_approval.id:
        lifecycle.withdraw_request(tx, task)
    if report.approval.id and report.approval.id not in known and not task.HasField("cancel_time"):
        approvals.handle_request(tx, task, report.approval)


def leave_for_next_run(tx: Transaction, run: Run, task: Task, report: RunReport) -> None:
    """Record an ended run's progress in the handover for the task's next run."""
    heard = RunReport.FromString(run.heard)
    awaits_turn = run.handed_message and not report.steering
    setback = report.state in TURNED_AWAY or report.failure_code in RESTARTABLE_FAILURES
    with handovers.changing(tx.db, task.id) as handover:
        if setback and not (heard.model_answered or heard.agent_conversation_id):
            # The agent has done nothing yet, so any of the task's agents can start afresh.
            task.agent_conversation_id = ""
        elif report.state == runner_pb2.RUN_STATE_SUCCEEDED:
            handover.mid_turn = False
        elif task.agent_conversation_id and not (report.between_turns or awaits_turn):
            handover.mid_turn = True
        if heard.model_answered:
            handing_over.keep_steps(task, handover, report.steps)
        handover.context_full |= report.failure_code == task_pb2.FAILURE_CODE_CONTEXT_FULL
    unheard = Answer.FromString(run.answer)
    if report.approval.id and report.approval.id == unheard.approval.id:
        approvals.keep_for_next_run(tx, task, unheard)
    if report.state != runner_pb2.RUN_STATE_SUSPENDED:
        lifecycle.withdraw_request(tx, task)


def holds_back_success(tx: Transaction, task: Task, report: RunReport) -> bool:
    """Keep a task open after a successful turn, if it has a queued message or has made a plan.

    Return whether it was kept open.
    """
    is_plan = report.approval.kind == approval_pb2.APPROVAL_KIND_PLAN
    if not (task.queued_message_count or is_plan):
        return False
    if not task.queued_message_count:
        approvals.handle_request(tx, task, report.approval)
    if task.queued_message_count or task.HasField("pause"):
        lifecycle.requeue_or_pause(tx, task, "")
    return True


def restart_or_fail(tx: Transaction, run: Run, task: Task, reason: str) -> None:
    """Schedule a restart after a crash or a stall, or fail the task after too many in a row."""
    with handovers.changing(tx.db, task.id) as handover:
        count = handover.crash_count = handover.crash_count + 1
    if count >= _CRASHES_IN_A_ROW:
        reason = f"{reason.rstrip('.')}. That made {count} crashes or stalls in a row."
        lifecycle.fail(tx, task, reason, was_running=True)
    else:
        due = min(from_micros(run.start_time), tx.now) + tx.policy.settings.restart_gap
        task.retry_time.CopyFrom(to_timestamp(due))
        task.end_reason = reason
        restart = f"Restart {count} of {_CRASHES_IN_A_ROW - 1} follows."
        lifecycle.requeue_or_pause(tx, task, f"{reason.rstrip('.')}. {restart}")


def lost_its_pod(tx: Transaction, run: Run, task: Task) -> bool:
    """Return whether a suspended run was in a pool, and stopped without being told to."""
    entry = tx.machines.get(run.machine)
    unasked = not (run.desired_state or task.HasField("pending_approval"))
    return bool(entry and entry.machine.pool and unasked)


def replace_pod_or_fail(tx: Transaction, task: Task, reason: str) -> None:
    """Requeue a task that lost its pod, or fail it after too many lost pods in a row.

    Each new pod starts afresh, so without a limit a task that is always evicted would spend for
    ever.
    """
    with handovers.changing(tx.db, task.id) as handover:
        count = handover.lost_pod_count = handover.lost_pod_count + 1
    if count < _LOST_PODS_IN_A_ROW:
        lifecycle.requeue_or_pause(
            tx, task, f"{reason} The task goes on when there is room.".lstrip()
        )
        return
    task.failure_code = task_pb2.FAILURE_CODE_INTERRUPTED
    last = f"That made {count} lost pods in a row; mend the cause, and retry it."
    lifecycle.fail(tx, task, f"{reason} {last}".lstrip(), was_running=True)


def _take_verdict(tx: Transaction, task: Task, report: RunReport) -> None:
    if is_reviewer(task) and report.HasField("verdict") and not task.HasField("cancel_time"):
        verdict = verdicts.tidied(report.verdict, secret_values.masker_for(tx.db, task).mask)
        if not verdicts.problem_with(verdict, task.reviewing):
            task.reviewing.verdict.CopyFrom(verdict)


def _take_answers(tx: Transaction, task: Task, report: RunReport) -> None:
    if task.following.round_state and report.answers:
        ledger = following.get(tx.db, task.id, task.pull_request.url)
        for number, asked in enumerate(ledger.round_comments, 1):
            asked.answer = report.answers.get(number, asked.answer)[:ANSWER_CHARACTERS]
        following.save(tx.db, task.id, ledger)


def _count_usage(tx: Transaction, task: Task, counted: Usage, reported: Usage) -> None:
    """Add the increase in a run's total usage to the task and the day, and update `counted`."""
    new = Usage(
        input_tokens=max(reported.input_tokens - counted.input_tokens, 0),
        output_tokens=max(reported.output_tokens - counted.output_tokens, 0),
    )
    if math.isfinite(reported.cost_usd) and reported.cost_usd > counted.cost_usd:
        new.cost_usd = reported.cost_usd - counted.cost_usd
    if reported.context_tokens:
        task.usage.context_tokens = reported.context_tokens
    if new.ListFields():
        usage.add(tx.db, tx.now, task.account, new)
        _add(task.usage, new)
        _add(counted, new)


def _add(total: Usage, new: Usage) -> None:
    total.input_tokens = min(total.input_tokens + new.input_tokens, _MOST_TOKENS)
    total.output_tokens = min(total.output_tokens + new.output_tokens, _MOST_TOKENS)
    if new.HasField("cost_usd"):
        total.cost_usd += new.cost_usd
