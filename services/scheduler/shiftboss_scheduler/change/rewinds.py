"""The job that has a runner rewind a task, and then makes the task's record true of that work."""

from collections.abc import Sequence

from shiftboss.internal.runner.v1 import repo_ops_pb2
from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOp, RepoOpResult
from shiftboss.internal.runner.v1.rewinds_pb2 import TurnRecord
from shiftboss.scheduler.v1.merge_pb2 import MERGE_STATE_REFUSED
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_UPDATED
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import awaits_verdict
from shiftboss_scheduler.change import (
    following,
    handing_over,
    lifecycle,
    merge_entries,
    rankings,
    repo_queue,
    repo_sync,
    saving,
    turn_log,
    work,
)
from shiftboss_scheduler.change.repo_queue import Attempt, Handler
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide import rewinds
from shiftboss_scheduler.store import tasks, turns
from shiftboss_scheduler.store.repo_jobs import Job
from shiftboss_scheduler.validate.fields import copy_fields


def _begin(tx: Transaction, jobs: Sequence[Job]) -> list[Attempt]:
    attempts = []
    for job in jobs:
        task = tasks.find(tx.db, job.subject)
        if task and task.rewind.pending and (record := turns.latest(tx.db, task.id)):
            op = work.repo_op(tx, task, repo_ops_pb2.REPO_OP_KIND_REWIND)
            op.rewind.CopyFrom(record.order)
            attempts.append(Attempt(op, [job]))
        else:
            repo_queue.remove(tx, job)
    return attempts


def _finish(tx: Transaction, attempt: Attempt, result: RepoOpResult) -> None:
    repo_queue.remove(tx, attempt.jobs[0])
    if not (task := tasks.find(tx.db, attempt.op.task.id)):
        return
    if result.rewind.HasField("left"):
        _record(tx, task, attempt.op, result)
    else:
        turns.remove(tx.db, task.id, len(turns.of_task(tx.db, task.id)))
        status = task.rewind
        status.pending, status.problem = False, result.problem
        status.problem_code = result.problem_reason or "GIT_FAILED"
        saving.record(tx, task, TASK_EVENT_KIND_UPDATED, f"The rewind failed. {result.problem}")
    lifecycle.tell_followers(tx, tasks.get(tx.db, task.id))
    merge_entries.wake(tx, task.project)


def _record(tx: Transaction, task: Task, sent: RepoOp, result: RepoOpResult) -> None:
    log = turns.of_task(tx.db, task.id)
    log[-1].checkpoint.CopyFrom(result.rewind.left)
    turns.save(tx.db, task.id, log[-1])
    if task.following.round_state:  # Its answers would tell of work that is undone.
        following.end_round(tx, task)
    rankings.forget(tx, tasks.get(tx.db, task.id))
    outcome = rewinds.outcome_at(log, log[-1].turn.rewound_to, task)
    task = tasks.get(tx.db, task.id)
    _restore(task, outcome)
    task.rewind.ClearField("undone_spans")
    task.rewind.undone_spans.extend(rewinds.undone_spans(log))
    handing_over.after_rewind(tx, task, log)
    _spread(tx, task, sent, result)
    # The task stays pending until its changes are in, so no event shows one without the other.
    saving.reconsider(tx, task)
    work.record_result(tx, sent, result)
    task = tasks.get(tx.db, task.id)
    task.rewind.pending = False
    saving.record(tx, task, TASK_EVENT_KIND_UPDATED, _news(task, log, result.problem))


def _restore(task: Task, outcome: Task) -> None:
    copy_fields(outcome, task, turn_log.OUTCOME)
    task.changes.run_head_commit = outcome.changes.run_head_commit
    if awaits_verdict(task):  # That reviewer was stopped when the task went on.
        task.ClearField("agent_review")
    elif task.agent_review.sent_back:
        task.agent_review.sent_back = False
    if outcome.merge.state == MERGE_STATE_REFUSED:  # A refusal holds for the work that it met.
        task.merge.CopyFrom(outcome.merge)


def _spread(tx: Transaction, task: Task, sent: RepoOp, result: RepoOpResult) -> None:
    """See that no other machine goes on from the undone work. The caller saves the task."""
    task.unsent_machine = "" if result.rewind.sent else sent.machine
    entry = tx.machines.get(task.machine)
    has_copy = entry and not entry.machine.pool and task.machine != sent.machine
    if has_copy and task.worktree and result.rewind.sent:
        repo_sync.ask(tx, task.id, task.machine, repo_ops_pb2.REPO_OP_KIND_FETCH)


def _news(task: Task, log: Sequence[TurnRecord], problem: str) -> str:
    turn = log[-1].turn
    sentences = [f"Rewound to the start of turn {turn.rewound_to}."]
    if turn.kept_branch:
        sentences.append(f"The later work is on {turn.kept_branch}.")
    sentences.append(f"`shiftboss rewind {task.id} {turn.number}` takes this back.")
    if problem:
        sentences.append(f"Its worktree follows before its next run. {problem}")
    return " ".join(sentences)


HANDLER = Handler(_begin, _finish)
