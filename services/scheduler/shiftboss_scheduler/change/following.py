"""Starts and stops the following of a pull request, and begins and ends its rounds.

Each step is one commit, so a crash can neither repeat a round's message nor lose its comments.
"""

from dataclasses import dataclass

from shiftboss.scheduler.v1 import scheduler_pb2
from shiftboss.scheduler.v1.following_pb2 import (
    ROUND_STATE_DELIVERED,
    ROUND_STATE_QUEUED,
    Following,
    ForgeStatus,
)
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_SCHEDULER
from shiftboss.scheduler.v1.scheduler_pb2 import SendMessageRequest
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_SUCCEEDED, Task
from shiftboss_common.contracts.following import MAX_ROUNDS
from shiftboss_common.contracts.task_states import awaits_review
from shiftboss_common.errors import FailedPrecondition
from shiftboss_scheduler.change import checkouts, follow_ups, handing_over, saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide import following as rules
from shiftboss_scheduler.store import following as ledgers
from shiftboss_scheduler.store import messages, tasks, workspaces
from shiftboss_scheduler.store.following import Asked, Ledger
from shiftboss_scheduler.validate import secret_values, task_fields

_UPDATED = scheduler_pb2.TASK_EVENT_KIND_UPDATED


@dataclass(frozen=True)
class Round:
    message: str
    subject: str  # Such as "2 comments and a conflict".
    comments: list[Asked]
    requests: str  # What the comments ask for, for the task's reviewer.
    failures: list[str]  # The ids of all the jobs that have failed on the commit.
    target_commit: str


def check_possible(tx: Transaction, task: Task) -> None:
    task_fields.check_can_follow(task)
    if problem := sandbox_problem(tx, task):
        raise FailedPrecondition(
            f"Following needs a sandbox, and {problem}. Only a task that was queued with"
            " --no-sandbox can be followed without one.",
            reason="NO_SANDBOX",
        )


def sandbox_problem(tx: Transaction, task: Task) -> str:
    return rules.sandbox_problem(task, (entry.machine for entry in tx.machines.values()))


def after_push(tx: Transaction, id: str, follow: bool | None) -> None:
    """Apply a person's choice, or else the project's, to a task that they have just pushed."""
    task = tasks.get(tx.db, id)
    before = Task.FromString(task.SerializeToString())
    if follow is None:
        checkouts.settle_following(task, workspaces.get_project(tx.db, task.project))
    else:
        task.follow = follow
    if follow:
        task.following.round_count = 0
        if rules.is_past_until(task, tx.now):
            task.ClearField("latest_start_time")
    if task.following.hold:
        task.following.hold = ""
    if task != before:
        begins = task.follow and not before.follow
        saving.record(tx, task, _UPDATED, "It follows its pull request." if begins else "")


def stop(tx: Transaction, id: str) -> None:
    """Stop following. A round that is under way goes on, but posts no answers."""
    task = tasks.get(tx.db, id)
    if task.follow or not task.HasField("follow"):
        note = "It has stopped following its pull request." if task.follow else ""
        task.follow = False
        if task.following.hold and not task.following.round_state:
            task.following.hold = ""
        saving.record(tx, task, _UPDATED, note)


def record_poll(tx: Transaction, polled: Task, status: ForgeStatus, hold: str) -> None:
    task = tasks.find(tx.db, polled.id)
    if not task or task.pull_request.url != polled.pull_request.url:
        return
    if rules.essence(task) != rules.essence(polled):  # It is polled again at once.
        hold = task.following.hold
    if (status, hold) != (task.forge_status, task.following.hold):
        task.forge_status.CopyFrom(status)
        _record_hold(tx, task, hold)


def begin_round(tx: Transaction, polled: Task, round: Round) -> None:
    if not (task := _unchanged(tx, polled)):
        return
    text = secret_values.masker_for(tx.db, task).mask(round.message)
    follow_ups.check_can_send(tx, task, text)
    count = task.following.round_count + 1
    task.following.CopyFrom(
        Following(
            round_count=count,
            round_state=ROUND_STATE_QUEUED,
            known_flags=task.changes.scan.flags,
            target_commit=round.target_commit,
            start_commit=task.changes.start_commit,
        )
    )
    if round.target_commit and saving.can_travel(task):
        task.unsent_machine = tx.home_of(task)  # Only that machine has fetched the commit.
    rules.confine(task)
    note = f"Round {count} of {MAX_ROUNDS} on its pull request: {round.subject}."
    saving.record(tx, task, _UPDATED, note)
    follow_ups.send(tx, SendMessageRequest(id=task.id, text=text), ACTOR_SCHEDULER)
    if round.requests:
        handing_over.keep_message(tx, task, round.requests)
    ledger = ledgers.get(tx.db, task.id, task.pull_request.url)
    ledger.round_comments, ledger.round_failures = round.comments, round.failures
    ledger.round_message = messages.queue_of(tx.db, task.id)[-1].id
    ledger.round_start = task.pull_request.pushed_commit
    ledgers.save(tx.db, task.id, ledger)


def tell_of_unverified(tx: Transaction, polled: Task, reviews: list[str]) -> None:
    if task := _unchanged(tx, polled):
        ledger = ledgers.get(tx.db, task.id, task.pull_request.url)
        ledger.unverified_reviews = reviews
        ledgers.save(tx.db, task.id, ledger)
        _record_hold(tx, task, rules.hold_for_unverified_reviews(task))


def end_round(tx: Transaction, polled: Task, hold: str = "") -> None:
    """End a round. What never reached the agent is left for the next."""
    if not (task := _unchanged(tx, polled)):
        return
    old = ledgers.get(tx.db, task.id, task.pull_request.url)
    new = Ledger(old.url, old.comments, old.failures, old.unverified_reviews)
    if task.following.round_state == ROUND_STATE_DELIVERED:
        new.comments += [asked.key for asked in old.round_comments]
        new.failures = old.round_failures
    ledgers.save(tx.db, task.id, new)
    task.following.CopyFrom(Following(round_count=task.following.round_count))
    _record_hold(tx, task, hold)


def _unchanged(tx: Transaction, polled: Task) -> Task | None:
    task = tasks.find(tx.db, polled.id)
    return task if task and rules.essence(task) == rules.essence(polled) else None


def _record_hold(tx: Transaction, task: Task, hold: str) -> None:
    kind, note = _UPDATED, ""
    if hold != task.following.hold:
        task.following.hold = hold
        # A run that failed has had a notification of its own.
        if hold and task.state == TASK_STATE_SUCCEEDED and awaits_review(task):
            kind, note = scheduler_pb2.TASK_EVENT_KIND_FOLLOWING_HELD, f"The task {hold}."
    saving.record(tx, task, kind, note)
