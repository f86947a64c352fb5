"""Decides when a task's work needs a second agent's review, and whether findings go back."""

from datetime import datetime

from shiftboss.scheduler.v1 import agent_review_pb2, merge_pb2
from shiftboss.scheduler.v1.agent_review_pb2 import AgentReview
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_SUCCEEDED, Task
from shiftboss_common.contracts.task_states import has_unreviewed_changes, in_merge_queue
from shiftboss_common.contracts.verdicts import is_outdated
from shiftboss_scheduler.decide import holds
from shiftboss_scheduler.decide.model import SHELL

MAX_ROUNDS = 2
PENDING = agent_review_pb2.AGENT_REVIEW_STATE_PENDING
APPROVED = agent_review_pb2.AGENT_REVIEW_STATE_APPROVED
CHANGES_REQUESTED = agent_review_pb2.AGENT_REVIEW_STATE_CHANGES_REQUESTED
NO_VERDICT = agent_review_pb2.AGENT_REVIEW_STATE_NO_VERDICT
_WAITING_ENTRIES = (merge_pb2.MERGE_STATE_QUEUED, merge_pb2.MERGE_STATE_SENT_BACK)


def pending(task: Task, round_count: int = 0) -> AgentReview:
    """Return the review of a task's present work, which has no reviewer's task yet."""
    commit = task.changes.head_commit
    return AgentReview(state=PENDING, agent=task.reviewer, commit=commit, round_count=round_count)


def update_at_end(task: Task) -> None:
    """Make the review of a task that has just ended pending, if its work needs one."""
    review, entry = task.agent_review, task.merge
    if ends_round := review.sent_back:
        review.sent_back = False
    if not (task.reviewer and task.state == TASK_STATE_SUCCEEDED and has_unreviewed_changes(task)):
        return
    if ends_round:  # Even with no new commit, since its last message may answer the findings.
        review.CopyFrom(pending(task, review.round_count))
        return
    has_verdict = review.state in (APPROVED, CHANGES_REQUESTED)
    if entry.state == merge_pb2.MERGE_STATE_SENT_BACK:
        # The merge queue checks by itself that a resolution changes nothing else.
        if has_verdict and not entry.mends_check and review.commit == entry.work.head_commit:
            review.commit = task.changes.head_commit
        if not entry.only_ready:  # A person has decided on it.
            return
    if not has_verdict or is_outdated(task):
        review.CopyFrom(pending(task))


def may_send_back(task: Task, now: datetime) -> bool:
    """Return whether the findings of a task's review are to go back to its agent."""
    review, entry, last_start = task.agent_review, task.merge, holds.last_start(task)
    is_left_alone = task.HasField("attachment") or (last_start is not None and last_start <= now)
    # An entry that a person made is to land as they saw it.
    may_change = not in_merge_queue(task) or (entry.only_ready and entry.state in _WAITING_ENTRIES)
    return (
        review.state == CHANGES_REQUESTED
        and review.round_count < MAX_ROUNDS
        and task.agent != SHELL
        and task.state == TASK_STATE_SUCCEEDED
        and has_unreviewed_changes(task)
        and may_change
        and not (is_left_alone or is_outdated(task))
    )
