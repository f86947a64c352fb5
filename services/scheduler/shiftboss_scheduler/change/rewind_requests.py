"""Decides whether a task may be rewound, describes the rewind, and starts it."""

import hashlib
from collections.abc import Sequence

from shiftboss.internal.runner.v1 import repo_ops_pb2
from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOp
from shiftboss.internal.runner.v1.rewinds_pb2 import RewindOrder, RewindResult, TurnRecord
from shiftboss.scheduler.v1 import work_pb2
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_PERSON
from shiftboss.scheduler.v1.review_pb2 import RewindTaskRequest, RewindTaskResponse
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_UPDATED
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.restored import RELEASE_COMMAND
from shiftboss_common.contracts.task_states import (
    ENDED,
    UNDER_WAY,
    awaits_verdict,
    in_merge_queue,
    is_archived,
    is_merged,
    is_reverted,
    is_reviewer,
)
from shiftboss_common.errors import Aborted, FailedPrecondition, NotFound, ResourceExhausted
from shiftboss_common.times import to_micros, to_timestamp
from shiftboss_scheduler.change import lifecycle, repo_queue, saving, turn_log, work
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide import rewinds
from shiftboss_scheduler.decide.model import SHELL
from shiftboss_scheduler.store import dependencies, handovers, tasks, turns

_MAX_REWINDS = 100


def preview_op(tx: Transaction, request: RewindTaskRequest) -> RepoOp:
    """Return the operation that previews a rewind, or raise if the task's record forbids it."""
    return _checked(tx, request)[0]


def describe(
    tx: Transaction, request: RewindTaskRequest, sent: RepoOp, previewed: RewindResult
) -> RewindTaskResponse:
    """Return what a rewind would do, given its runner's preview."""
    return response_for(*_planned(tx, request, sent, previewed), with_etag=True)


def start(
    tx: Transaction, request: RewindTaskRequest, sent: RepoOp, previewed: RewindResult
) -> int:
    """Queue a rewind, and return its number among the turns."""
    turn_log.keep_outcome(tx, sent.task.id)
    log, task = _planned(tx, request, sent, previewed)
    if request.etag not in ("", response_for(log, task, with_etag=True).etag):
        raise _changed(task)
    record = log[-1]
    record.order.id = to_micros(tx.now)
    record.turn.start_time.CopyFrom(to_timestamp(tx.now))
    turns.save(tx.db, task.id, record)
    task.rewind.pending, task.rewind.problem, task.rewind.problem_code = True, "", ""
    if task.pull_request.HasField("push"):  # Its next try would publish the rewound work unasked.
        task.pull_request.ClearField("push")
    repo_queue.add(tx, repo_ops_pb2.REPO_OP_KIND_REWIND, task.id)
    saving.record(tx, task, TASK_EVENT_KIND_UPDATED)
    lifecycle.tell_followers(tx, task)
    return record.turn.number


def response_for(
    log: Sequence[TurnRecord], task: Task, *, with_etag: bool = False
) -> RewindTaskResponse:
    """Describe the rewind that a log ends with."""
    record, before, after = log[-1], rewinds.undone(log[:-1]), rewinds.undone(log)
    response = RewindTaskResponse(
        turn=record.turn.rewound_to,
        undone_turns=rewinds.by_agent(log, after - before),
        restored_turns=rewinds.by_agent(log, before - after),
        effect=record.effect,
        state=rewinds.outcome_at(log, record.turn.rewound_to, task).state,
        own_turn=record.turn.number,
    )
    if with_etag:
        shown = response.SerializeToString(deterministic=True) + record.order.tree.encode()
        response.etag = hashlib.blake2b(shown, digest_size=12).hexdigest()
    return response


def _planned(
    tx: Transaction, request: RewindTaskRequest, sent: RepoOp, previewed: RewindResult
) -> tuple[list[TurnRecord], Task]:
    """Return the log as it would be with the rewind, and the task."""
    op, log, number = _checked(tx, request)
    task = tasks.get(tx.db, request.id)
    if op.rewind != sent.rewind or task.run_count != sent.task.run_count:
        raise _changed(task)
    record = TurnRecord(order=op.rewind, effect=previewed.effect, last_message=task.last_message)
    record.order.tree = previewed.tree
    record.plan_approved = handovers.get(tx.db, task.id).plan_approved
    record.turn.number, record.turn.rewound_to = len(log) + 1, number
    record.turn.actor, record.turn.kept_branch = ACTOR_PERSON, previewed.effect.kept_branch
    return [*log, record], task


def _changed(task: Task) -> Aborted:
    return Aborted(
        f"Task {task.id} has changed since the rewind was shown, so nothing was undone; look at it"
        " again.",
        reason="WORK_CHANGED",
    )


def _checked(tx: Transaction, request: RewindTaskRequest) -> tuple[RepoOp, list[TurnRecord], int]:
    task = tasks.get(tx.db, request.id)
    _check_kind(task)
    _check_at_rest(tx, task)
    op = work.checked_op(tx, task, repo_ops_pb2.REPO_OP_KIND_PREVIEW_REWIND)
    log = turns.of_task(tx.db, task.id)
    number = _chosen(task, log, request.turn)
    checkpoint, starts = log[number - 1].checkpoint.id, _dependant_starts(tx, task)
    op.rewind.CopyFrom(RewindOrder(checkpoint=checkpoint, dependant_starts=starts))
    return op, log, number


def _check_kind(task: Task) -> None:
    id = task.id
    if task.agent == SHELL:
        raise FailedPrecondition(
            f"Task {id} is a command, which has no turns; `shiftboss archive {id}` turns its work"
            " down.",
            reason="TASK_IS_SHELL",
        )
    if is_reviewer(task):
        author = task.reviewing.works[0].task
        raise FailedPrecondition(
            f"Task {id} is a reviewer; name task {author}, whose work it read.", reason="NO_BRANCH"
        )
    if task.checkout == work_pb2.CHECKOUT_IN_PLACE:
        raise FailedPrecondition(
            f"Task {id} works in place, where its changes cannot be told from yours, so a rewind"
            f" could destroy your work; have it undo them with `shiftboss send {id}`.",
            reason="NO_BRANCH",
        )


def _check_at_rest(tx: Transaction, task: Task) -> None:
    id = task.id
    if task.state not in ENDED:
        raise FailedPrecondition(
            f"Task {id} {lifecycle.state_text(task)}; wait for its end, or stop it with"
            f" `shiftboss cancel {id}`, which keeps its work.",
            reason="TASK_NOT_FINISHED",
        )
    if in_merge_queue(task):
        raise FailedPrecondition(
            f"Task {id} is in the merge queue; first run `shiftboss merges --cancel {id}`.",
            reason="IN_MERGE_QUEUE",
        )
    if is_merged(task) or is_reverted(task):
        state = f"is merged; `shiftboss revert {id}` takes its work back out of {task.base}"
        if is_reverted(task):
            state = f"was merged and reverted; `shiftboss send {id}` has its agent go on"
        raise FailedPrecondition(f"Task {id} {state}.", reason="TASK_MERGED")
    if is_archived(task):
        raise FailedPrecondition(
            f"Task {id} is archived; first run `shiftboss unarchive {id}`.", reason="TASK_ARCHIVED"
        )
    if task.queued_message_count:  # It may be the very message whose work is to go.
        raise FailedPrecondition(
            f"A message still waits for task {id}, and would open its next turn; `shiftboss"
            f" messages {id}` lists it, and with --remove withdraws it.",
            reason="MESSAGES_WAITING",
        )
    if awaits_verdict(task):
        raise FailedPrecondition(
            f"{task.agent_review.agent} is reviewing task {id}; wait for that, or end it with"
            f" `shiftboss cancel {task.agent_review.task}`.",
            reason="REVIEW_PENDING",
        )
    if task.pull_request.HasField("push") and not task.pull_request.push.problem:
        raise FailedPrecondition(
            f"Task {id} is being pushed; try again once that is done.", reason="WORK_PUSHED"
        )
    if tx.policy.restored:
        raise FailedPrecondition(
            f"The home was restored from a backup; run `{RELEASE_COMMAND}` first.",
            reason="HOME_RESTORED",
        )


def _chosen(task: Task, log: Sequence[TurnRecord], asked: int) -> int:
    id, number = task.id, asked or rewinds.last_standing(log)
    listed = f"`shiftboss rewind {id} --list`"
    if not log:
        raise FailedPrecondition(
            f"No turn of task {id} is on record; have its agent undo the work with"
            f" `shiftboss send {id}`.",
            reason="TURN_NOT_RECORDED",
        )
    if not number:
        raise FailedPrecondition(
            f"Every turn of task {id} is undone already; {listed} shows them.", reason="NO_TURN"
        )
    if not 0 < number <= len(log):
        raise NotFound(
            f"Task {id} has no turn {number}; {listed} shows its turns.", reason="TURN_NOT_FOUND"
        )
    if number <= rewinds.last_merged(log):
        raise FailedPrecondition(
            f"Task {id} was merged after turn {number}, and a rewind takes nothing out of"
            f" {task.base}; have that work reverted with `shiftboss send {id}`.",
            reason="TASK_MERGED",
        )
    if not log[number - 1].checkpoint.id:
        raise FailedPrecondition(
            f"The start of turn {number} could not be recorded; choose another from {listed}.",
            reason="TURN_NOT_RECORDED",
        )
    if sum(bool(one.turn.rewound_to) for one in log) >= _MAX_REWINDS:
        raise ResourceExhausted(
            f"Task {id} has had {_MAX_REWINDS} rewinds, which is the limit; queue a new task.",
            reason="TOO_MANY_REWINDS",
        )
    return number


def _dependant_starts(tx: Transaction, task: Task) -> dict[str, str]:
    """Return the start of each task that may have begun from this one's work, and may yet land."""
    found = {other.id: other for other in tasks.based_on(tx.db, task.project, task.branch)}
    unseen = [task.id, *found]
    while unseen:
        for id in map(str, dependencies.followers(tx.db, unseen.pop())):
            if id not in found:
                found[id] = tasks.get(tx.db, id)
                unseen.append(id)
    starts = {}
    for other in found.values():
        if other.project != task.project or is_archived(other) or is_merged(other):
            continue
        if other.state in UNDER_WAY and other.checkout != work_pb2.CHECKOUT_IN_PLACE:
            # One that is only starting takes the branch as it is now.
            starts[other.id] = other.changes.start_commit or task.changes.head_commit
        elif other.changes.file_count or (other.HasField("changes") and not other.default_checkout):
            starts[other.id] = other.changes.start_commit
    return starts
