"""Moves a second agent's review on: starts the reviewer, takes its verdict, sends findings back.

A task's end only makes its review pending. The rest happens in `settle`, later in the same
transaction, since creating a task or sending a message is above a state transition.
"""

from shiftboss.scheduler.v1 import merge_pb2, scheduler_pb2
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_SCHEDULER
from shiftboss.scheduler.v1.review_pb2 import RequestReviewRequest
from shiftboss.scheduler.v1.scheduler_pb2 import SendMessageRequest
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_SUCCEEDED, Task
from shiftboss_common.contracts.task_states import (
    ENDED,
    awaits_review,
    awaits_verdict,
    has_unreviewed_changes,
    in_merge_queue,
    is_archived,
    is_reviewer,
)
from shiftboss_common.contracts.verdicts import SUMMARY_CHARACTERS, describe_finding, outcome_of
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_scheduler.change import (
    follow_ups,
    lifecycle,
    merge_entries,
    rankings,
    reviewers,
    saving,
    turn_log,
    work,
)
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide import agent_reviews, review_prompts
from shiftboss_scheduler.store import tasks
from shiftboss_scheduler.validate.request_keys import scoped_request_id


def settle(tx: Transaction) -> None:
    """React to what the transaction has done to reviewed tasks and to their reviewers."""
    while tx.review_news:
        kind, recorded = tx.review_news.pop(0)
        if is_reviewer(recorded):
            # As it was recorded, since it may have been deleted.
            if kind == scheduler_pb2.TASK_EVENT_KIND_ENDED:
                (rankings.collect if recorded.reviewing.ranks else _collect)(tx, recorded)
        elif task := tasks.find(tx.db, recorded.id):
            _follow_author(tx, task)
            rankings.follow(tx, tasks.get(tx.db, task.id), kind)


def on_request(tx: Transaction, request: RequestReviewRequest) -> None:
    task = tasks.get(tx.db, request.id)
    key = scoped_request_id(request.request_id, f"review {task.id}")
    if tasks.ids_for_request(tx.db, key):
        return
    if request.rank:
        rankings.on_request(tx, task, request.agent)
    else:
        _check_can_review(task)
        if task.reviewer not in ("", request.agent):
            task.review_model = ""  # A model belongs to one agent.
        task.reviewer = request.agent
        task.agent_review.CopyFrom(agent_reviews.pending(task))
        _start(tx, task)
    if key:
        tasks.remember_request(tx.db, key, [task.id])


def stop(tx: Transaction, task: Task, cause: str) -> None:
    """End a pending review with no verdict."""
    _give_up(tx, task, cause)
    if task.agent_review.task:
        reviewers.stop(tx, task.agent_review.task)


def _check_can_review(task: Task) -> None:
    id, review = task.id, task.agent_review
    if is_reviewer(task):
        author = task.reviewing.works[0].task
        raise FailedPrecondition(
            f"Task {id} is a reviewer; name task {author}, whose work it read.", reason="NO_BRANCH"
        )
    work.check_has_branch(task)
    turn_log.check_not_rewinding(task)
    if task.state not in ENDED:
        raise FailedPrecondition(
            f"Task {id} {lifecycle.state_text(task)}; wait for its end, or cancel it.",
            reason="TASK_NOT_FINISHED",
        )
    if not has_unreviewed_changes(task):
        raise FailedPrecondition(
            f"Task {id} has no changes that await review; `shiftboss review` lists those that do.",
            reason="NO_CHANGES",
        )
    if is_archived(task):
        raise FailedPrecondition(
            f"Task {id} is archived; first run `shiftboss unarchive {id}`.", reason="TASK_ARCHIVED"
        )
    if awaits_verdict(task):
        raise FailedPrecondition(
            f"{review.agent} is reviewing task {id} already; wait for that, or end it with"
            f" `shiftboss cancel {review.task}`.",
            reason="REVIEW_PENDING",
        )
    if in_merge_queue(task):
        raise FailedPrecondition(
            f"Task {id} is in the merge queue; first run `shiftboss merges --cancel {id}`.",
            reason="IN_MERGE_QUEUE",
        )


def _follow_author(tx: Transaction, task: Task) -> None:
    review = task.agent_review
    if not awaits_verdict(task):
        return
    if not awaits_review(task):
        what = "was archived" if is_archived(task) else "ran again"
        stop(tx, task, f"Task {task.id} {what} before the verdict.")
    elif not review.task:
        try:
            _start(tx, task)
        except ShiftbossError as error:
            _give_up(tx, task, f"The reviewer could not be queued. {error}")


def _start(tx: Transaction, task: Task) -> None:
    review = task.agent_review
    review.task = reviewers.start(tx, review.agent, [task])
    note = f"{review.agent} reviews the work, as task {review.task}."
    saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)
    lifecycle.tell_followers(tx, task)


def _collect(tx: Transaction, reviewer: Task) -> None:
    task = tasks.find(tx.db, reviewer.reviewing.works[0].task)
    if not (task and awaits_verdict(task) and task.agent_review.task == reviewer.id):
        return
    if not reviewer.reviewing.HasField("verdict"):
        _give_up(tx, task, reviewers.why_no_verdict(reviewer))
        return
    review, verdict = task.agent_review, reviewer.reviewing.verdict
    review.state = agent_reviews.APPROVED if verdict.approved else agent_reviews.CHANGES_REQUESTED
    review.summary = verdict.summary
    review.findings.extend(verdict.findings)
    if not (agent_reviews.may_send_back(task, tx.now) and _send_back(tx, task)):
        _conclude(tx, task)


def _send_back(tx: Transaction, task: Task) -> bool:
    """Give the findings to the task's agent. Return False if it cannot take a message."""
    review = task.agent_review
    message = review_prompts.for_author(review)
    try:
        follow_ups.check_can_send(tx, task, message)
    except ShiftbossError:
        return False
    review.sent_back = True
    review.round_count += 1
    if in_merge_queue(task):  # It keeps its place, and may change any file.
        task.merge.state, task.merge.mends_check = merge_pb2.MERGE_STATE_SENT_BACK, True
        del task.merge.known_flags[:]
        task.merge.known_flags.extend(task.changes.scan.flags)
        task.merge.reason = f"Task {task.id} answers the findings of {review.agent}."
    # With no event, since one would show the task as finished and reviewed.
    saving.reconsider(tx, task)
    follow_ups.send(tx, SendMessageRequest(id=task.id, text=message), ACTOR_SCHEDULER)
    return True


def _give_up(tx: Transaction, task: Task, cause: str) -> None:
    task.agent_review.state = agent_reviews.NO_VERDICT
    task.agent_review.summary = cause[:SUMMARY_CHARACTERS]
    _conclude(tx, task)


def _conclude(tx: Transaction, task: Task) -> None:
    """Record the end of a review, and let all that waited for it go on."""
    review = task.agent_review
    lines = [f"{outcome_of(review)}. {review.summary}"]
    lines += [f"- {describe_finding(finding)}" for finding in review.findings]
    kind = scheduler_pb2.TASK_EVENT_KIND_UPDATED
    if awaits_review(task) and task.state == TASK_STATE_SUCCEEDED:
        kind = scheduler_pb2.TASK_EVENT_KIND_REVIEWED
        # Only a run's work is pushed unasked, and not what a person has committed since.
        if task.pull_request.pushed_commit != task.changes.run_head_commit:
            lifecycle.push_if_wanted(tx, task)
    saving.record(tx, task, kind, "\n".join(lines))
    merge_entries.wake(tx, task.project)
    lifecycle.tell_followers(tx, task)
