"""A task's state transitions."""

from datetime import datetime

from shiftboss.internal.runner.v1 import repo_ops_pb2, runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import Handover
from shiftboss.scheduler.v1 import approval_pb2, pause_pb2, scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.approval_pb2 import Approval, ApprovalState
from shiftboss.scheduler.v1.following_pb2 import ROUND_STATE_QUEUED
from shiftboss.scheduler.v1.scheduler_pb2 import TaskEventKind
from shiftboss.scheduler.v1.task_pb2 import Task, TaskState
from shiftboss.scheduler.v1.work_pb2 import PULL_REQUEST_STATE_OPEN, Chore
from shiftboss_common.backoff import Backoff
from shiftboss_common.contracts import issue_pushes
from shiftboss_common.contracts.task_states import (
    ENDED,
    awaits_verdict,
    has_unreviewed_changes,
    is_archived,
    is_auxiliary,
    is_merge_check,
    is_merged,
    is_reverted,
    is_reviewer,
)
from shiftboss_common.errors import FailedPrecondition, ResourceExhausted
from shiftboss_common.text.plain import one_line
from shiftboss_common.text.units import format_duration
from shiftboss_common.times import from_timestamp, to_timestamp
from shiftboss_scheduler.change import continuations, merge_entries, repo_queue, saving, turn_log
from shiftboss_scheduler.change.chains import Chains
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide import agent_reviews, following, holds
from shiftboss_scheduler.decide.model import SHELL, Shape
from shiftboss_scheduler.decide.rank import rank
from shiftboss_scheduler.store import (
    attempts,
    dependencies,
    handovers,
    messages,
    pauses,
    runs,
    tasks,
    workspaces,
)
from shiftboss_scheduler.validate import secret_values

MAX_QUEUED = 100_000
ARCHIVED_REASON = "Archived before it had finished."
_QUOTED_CHARACTERS = 2000
_PAUSE_OUTCOMES = {
    task_pb2.TASK_STATE_SUCCEEDED: pause_pb2.PAUSE_OUTCOME_FINISHED,
    task_pb2.TASK_STATE_FAILED: pause_pb2.PAUSE_OUTCOME_FAILED,
    task_pb2.TASK_STATE_CANCELLED: pause_pb2.PAUSE_OUTCOME_CANCELLED,
}


def state_text(task: Task) -> str:
    """Return "has succeeded" or "is running"."""
    word = TaskState.Name(task.state).removeprefix("TASK_STATE_").lower()
    if task.orchestrator and task.state == task_pb2.TASK_STATE_SUCCEEDED:
        return "is an orchestrator between its turns"
    if task.state in ENDED:
        return "was cancelled" if word == "cancelled" else f"has already {word}"
    return "needs input" if task.state == task_pb2.TASK_STATE_NEEDS_INPUT else f"is {word}"


def check_queue_has_room(tx: Transaction, count: int) -> None:
    if tasks.more_queued_than(tx.db, MAX_QUEUED - count):
        raise ResourceExhausted(
            f"The queue would hold more than {MAX_QUEUED:,} tasks, which is its limit;"
            " cancel some, or wait.",
            reason="QUEUE_FULL",
        )


def join_queue(task: Task, since: datetime) -> None:
    task.state = task_pb2.TASK_STATE_QUEUED
    task.queue_time.CopyFrom(to_timestamp(max(since, from_timestamp(task.earliest_start_time))))


def requeue_or_pause(
    tx: Transaction, task: Task, note: str, kind: TaskEventKind.ValueType | None = None
) -> None:
    """Move a task that stopped unfinished to PAUSED, NEEDS_INPUT or its old queue position."""
    if task.pause.state == pause_pb2.PAUSE_STATE_PAUSING:
        task.pause.state = pause_pb2.PAUSE_STATE_PAUSED
        pauses.save(tx.db, task.pause)
        task.state = task_pb2.TASK_STATE_PAUSED
        note = f"{note} Paused {holds.pause_text(task.pause, tx.now).rstrip('.')}.".lstrip()
        saving.record(tx, task, kind or scheduler_pb2.TASK_EVENT_KIND_PAUSED, note)
    elif task.HasField("pending_approval"):
        task.state = task_pb2.TASK_STATE_NEEDS_INPUT
        saving.record(tx, task, kind or scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)
    else:
        task.state = task_pb2.TASK_STATE_QUEUED
        saving.record(tx, task, kind or scheduler_pb2.TASK_EVENT_KIND_REQUEUED, note)


def close_request(task: Task, state: ApprovalState.ValueType) -> Approval:
    """Remove a task's pending approval request, and return it for an event or an answer."""
    approval = Approval()
    approval.CopyFrom(task.pending_approval)
    approval.state, approval.detail = state, ""
    task.ClearField("pending_approval")
    if task.state == task_pb2.TASK_STATE_NEEDS_INPUT:
        task.state = task_pb2.TASK_STATE_RUNNING
    return approval


def withdraw_request(tx: Transaction, task: Task) -> None:
    """Withdraw a task's pending approval request. The caller then records the task's next state."""
    if task.HasField("pending_approval"):
        state = task.state
        approval = close_request(task, approval_pb2.APPROVAL_STATE_WITHDRAWN)
        task.state = task.state if runs.of_task(tx.db, task.id) else state
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_ANSWERED, "", approval)


def close_pause(tx: Transaction, task: Task, outcome: pause_pb2.PauseOutcome.ValueType) -> None:
    if task.HasField("pause"):
        task.pause.state, task.pause.outcome = pause_pb2.PAUSE_STATE_ENDED, outcome
        task.pause.end_time.CopyFrom(to_timestamp(tx.now))
        pauses.save(tx.db, task.pause)
        task.ClearField("pause")


def cancel(
    tx: Transaction,
    id: str,
    actor: pause_pb2.Actor.ValueType = pause_pb2.ACTOR_UNSPECIFIED,
    *,
    reason: str = "",
) -> None:
    task = tasks.get(tx.db, id)
    over = task.state in (task_pb2.TASK_STATE_SUCCEEDED, task_pb2.TASK_STATE_FAILED)
    # An orchestrator's task ends after each turn, and cancelling that task stops the orchestrator.
    if over and not task.orchestrator:
        raise FailedPrecondition(
            f"Task {id} {state_text(task)}, so there is nothing to cancel.", reason="TASK_ENDED"
        )
    if task.state == task_pb2.TASK_STATE_CANCELLED or task.HasField("cancel_time"):
        return
    task.cancel_time.CopyFrom(to_timestamp(tx.now))
    task.canceller, task.cancel_reason = actor, reason
    if run := runs.of_task(tx.db, id):
        withdraw_request(tx, task)
        close_pause(tx, task, pause_pb2.PAUSE_OUTCOME_CANCELLED)
        _drop_messages(tx, task, handed=run.handed_message)
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED)
        # A runner that reconnects gets only the latest order, which must not carry more work.
        run.handed_message, run.answer = 0, b""
        tx.set_desired_state(run, runner_pb2.DESIRED_STATE_STOP)
    else:
        end(tx, task, task_pb2.TASK_STATE_CANCELLED, why_cancelled(task), was_running=False)


def _drop_messages(tx: Transaction, task: Task, *, handed: int = 0) -> None:
    """Empty a cancelled task's message queue, and quote each message in its conversation."""
    for entry in messages.queue_of(tx.db, task.id):
        message = messages.get(tx.db, entry.id)
        messages.remove(tx.db, entry.id)
        task.queued_message_count -= 1
        if message.actor != pause_pb2.ACTOR_SCHEDULER:
            # The scheduler's own news for an orchestrator is not worth quoting.
            which = "was on its way to the agent" if entry.id == handed else "was still queued"
            masked = secret_values.masker_for(tx.db, task).mask(message.text)
            text = one_line(masked, _QUOTED_CHARACTERS)
            note = f"The cancel dropped a message that {which}: {text}"
            saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)


def why_cancelled(task: Task) -> str:
    if task.cancel_reason:
        return task.cancel_reason
    if task.orchestrator:
        return "The orchestrator was stopped."
    if task.canceller == pause_pb2.ACTOR_ORCHESTRATOR:
        return "Cancelled by the orchestrator."
    return ARCHIVED_REASON if task.cancel_time == task.archive_time else "Cancelled on request."


def fail(tx: Transaction, task: Task, reason: str, *, was_running: bool) -> None:
    """End a task whose run failed, or queue its next retry."""
    is_final = task.failure_code == task_pb2.FAILURE_CODE_COST_LIMIT
    if is_final or task.retry_count >= task.max_retries:
        end(tx, task, task_pb2.TASK_STATE_FAILED, reason, was_running=was_running)
        return
    task.retry_count += 1
    task.end_reason = reason
    forget_conversation(tx, task)
    settings = tx.policy.settings
    delay = Backoff(settings.retry_backoff, settings.max_retry_backoff).delay(task.retry_count)
    task.retry_time.CopyFrom(to_timestamp(tx.now + delay))
    join_queue(task, tx.now + delay)
    if task.pause.state == pause_pb2.PAUSE_STATE_PAUSED:  # The command was killed while frozen.
        task.pause.state = pause_pb2.PAUSE_STATE_PAUSING
    retry = f"Retry {task.retry_count} of {task.max_retries} follows in {format_duration(delay)}."
    requeue_or_pause(tx, task, f"{reason} {retry}")


def end(
    tx: Transaction, task: Task, state: TaskState.ValueType, reason: str, *, was_running: bool
) -> None:
    if task.agent != SHELL:
        withdraw_request(tx, task)
        if state == task_pb2.TASK_STATE_CANCELLED:
            _drop_messages(tx, task)
        with handovers.changing(tx.db, task.id) as handover:
            handover.mid_turn, handover.crash_count, handover.lost_pod_count = False, 0, 0
            handover.ClearField("answer")
    close_pause(tx, task, _PAUSE_OUTCOMES[state])
    task.ClearField("relocation")
    task.state = state
    task.end_reason = reason
    if state != task_pb2.TASK_STATE_FAILED:
        task.ClearField("failure_code")
    has_work = has_unreviewed_changes(task)
    agent_reviews.update_at_end(task)
    if not awaits_verdict(task):
        push_if_wanted(tx, task)
    if task.HasField("teardown"):
        repo_queue.add(tx, repo_ops_pb2.REPO_OP_KIND_TEARDOWN, task.id)
    if state == task_pb2.TASK_STATE_SUCCEEDED and task.auto_merge and has_work:
        merge_entries.join_automatically(tx, task)
    task.end_time.CopyFrom(to_timestamp(tx.now))
    if is_auxiliary(task):  # Its result shows on the tasks that it was for.
        task.archive_time.CopyFrom(task.end_time)
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_ENDED, reason)
    # Do this before updating the dependents. Otherwise one end could both satisfy a task's `after`
    # and release its `after_any`.
    if was_running and not (task.orchestrator or is_auxiliary(task)):
        _release_one(tx, task)
    tell_followers(tx, task)


def push_if_wanted(tx: Transaction, task: Task) -> None:
    """Queue the push of a task that has succeeded, if it has or wants a pull request."""
    wants_push = task.open_pull_request or task.pull_request.state == PULL_REQUEST_STATE_OPEN
    wants_push = wants_push and not following.objection_to_push(task)
    if task.state == task_pb2.TASK_STATE_SUCCEEDED and wants_push and has_unreviewed_changes(task):
        if not task.pull_request.url and (hold := _hold_for_earlier_work(tx, task)):
            task.following.hold = hold
            return
        task.pull_request.push.CopyFrom(Chore())
        repo_queue.add(tx, repo_ops_pb2.REPO_OP_KIND_PUSH, task.id)


def _hold_for_earlier_work(tx: Transaction, task: Task) -> str:
    """A branch has the commits of all the tasks before it, which its own flags leave out."""
    chains, seen, unseen = Chains(tx), set[str](), [task]
    while unseen:
        for source in chains.sources(unseen.pop()):
            if source.id not in seen and not is_merged(source):
                if hold := issue_pushes.hold_after(source, task):
                    return hold
                seen.add(source.id)
                unseen.append(source)
    return ""


def check_can_retry(tx: Transaction, task: Task) -> None:
    check_can_unarchive(task)
    check_not_stopped(task)
    if task.state not in (task_pb2.TASK_STATE_FAILED, task_pb2.TASK_STATE_CANCELLED):
        raise FailedPrecondition(
            f"Task {task.id} {state_text(task)}; only a failed or cancelled task can be retried.",
            reason="TASK_NOT_FAILED",
        )
    check_queue_has_room(tx, 1)
    turn_log.check_not_rewinding(task)
    continuations.check_free(tx, task)


def retry(tx: Transaction, id: str) -> None:
    task = tasks.get(tx.db, id)
    check_can_retry(tx, task)
    if task.failure_code == task_pb2.FAILURE_CODE_COST_LIMIT:
        # Nothing is wrong with its conversation, and a new one would spend more.
        with handovers.changing(tx.db, id) as handover:
            handover.mid_turn = True
    else:
        forget_conversation(tx, task)
    task.ClearField("denials")  # Its assumptions stay, as does the work that rests on them.
    revive(tx, task, "Queued again on request.")


def revive(tx: Transaction, task: Task, note: str) -> None:
    """Queue a task that had ended."""
    turn_log.check_not_rewinding(task)
    turn_log.keep_outcome(tx, task.id)
    continuations.check_free(tx, task)
    unarchive(tx, task)
    if task.pull_request.HasField("push"):  # The task's next success pushes everything.
        task.pull_request.ClearField("push")
    if workspaces.find_workspace(tx.db, task.workspace) is None:
        task.workspace = workspaces.get_project(tx.db, task.project).workspace
    forget_last_end(task)
    task.ClearField("cancel_time")
    task.ClearField("canceller")
    task.ClearField("cancel_reason")
    task.ClearField("passed_over_machines")
    task.retry_count = 0
    # The base's history has the reverted commits, so git alone would not bring their changes back.
    task.update_from_base |= is_reverted(task)
    join_queue(task, tx.now)
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_REQUEUED, note)
    tell_followers(tx, task)


def check_not_stopped(task: Task) -> None:
    if task.orchestrator and task.HasField("cancel_time"):
        raise FailedPrecondition(
            f"The orchestrator of {task.workspace} is stopped; start it with"
            f" `shiftboss orchestrator start --workspace {task.workspace}`.",
            reason="ORCHESTRATOR_STOPPED",
        )


def is_being_torn_down(task: Task) -> bool:
    """Return whether a teardown is in progress. One that waits for a retry can be cancelled."""
    return task.HasField("teardown") and not task.teardown.HasField("retry_time")


def check_can_unarchive(task: Task) -> None:
    if is_merge_check(task) and task.state in ENDED:
        raise FailedPrecondition(
            f"Task {task.id} was a check of the merge queue, which runs a new one when it needs to;"
            " merge the tasks again.",
            reason="TASK_IS_MERGE_CHECK",
        )
    if is_reviewer(task) and task.state in ENDED:
        command = "compare" if task.reviewing.ranks else "review"
        again = f"shiftboss {command} {task.reviewing.works[0].task} --by {task.agent}"
        raise FailedPrecondition(
            f"Task {task.id} was a reviewer, which gives one verdict; `{again}` asks for another.",
            reason="TASK_IS_REVIEWER",
        )
    if is_being_torn_down(task):
        raise FailedPrecondition(
            f"Task {task.id} was archived, and its teardown is still pending; try again once"
            f" `shiftboss show {task.id}` says that it is over.",
            reason="TEARDOWN_PENDING",
        )


def unarchive(tx: Transaction, task: Task) -> None:
    check_can_unarchive(task)
    if is_archived(task):
        for name in ("archive_time", "archive_requested", "teardown", "kept_worktrees"):
            task.ClearField(name)
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UNARCHIVED, "Unarchived.")


def forget_conversation(tx: Transaction, task: Task) -> None:
    """Make the task's next run start a new conversation from the prompt."""
    if task.agent != SHELL:
        task.agent_conversation_id = ""
        task.usage.context_tokens = 0
        with handovers.changing(tx.db, task.id) as handover:
            kept = Handover(later_messages=handover.later_messages, steps=handover.steps)
            if former := handover.former.agent:  # The new agent has yet to be told of it.
                kept.former.agent, kept.former.reason = former, handover.former.reason
                kept.mid_turn, kept.open_message = True, handover.open_message
            handover.CopyFrom(kept)
    if task.following.round_state:  # Its comments go to the agent again, in the next round.
        task.following.round_state = ROUND_STATE_QUEUED


def forget_last_end(task: Task) -> None:
    for name in ("exit_code", "end_reason", "end_time", "failure_code", "retry_time"):
        task.ClearField(name)


def tell_followers(tx: Transaction, task: Task) -> None:
    group = task.attempts.tasks or [task.id]
    chosen = attempts.chosen(tx.db, task) if task.attempts.tasks else None
    # One that is paused or cancelled must follow the choice too, since it may be queued again.
    followers_of = dependencies.followers if chosen else dependencies.queued_followers
    for id in sorted({id for one in group for id in followers_of(tx.db, one)}):
        follower = tasks.get(tx.db, id)
        if follower.start_conflict:
            follower.ClearField("retry_time")
        if chosen and not follower.HasField("changes"):
            after = [chosen.id if one in group else one for one in follower.after]
            follower.after[:] = list(dict.fromkeys(after))
            dependencies.clear(tx.db, follower)
            dependencies.save(tx.db, follower)
        saving.reconsider(tx, follower)


def _release_one(tx: Transaction, ended: Task) -> None:
    """Release the highest-ranked task that waits for any task of the workspace to end.

    The end and the release are one commit, so no crash can repeat or lose the release.
    """
    if heads := tasks.after_any_heads(tx.db, ended.workspace):
        _, first = min(heads, key=lambda head: rank(Shape(priority=head[0]), head[1], tx.now))
        task = tasks.get(tx.db, first.task_id)
        task.released_by = ended.id
        saving.reconsider(tx, task)
