"""A task's preview: starting it, and the jobs that follow it and stop it.

The runner answers the job that follows a preview only when the state changes. So that job is in
progress for as long as the preview is alive, and is repeated whenever either side has restarted.
"""

import secrets
from collections.abc import Sequence
from datetime import timedelta

from shiftboss.internal.runner.v1.repo_ops_pb2 import (
    REPO_OP_KIND_SERVE,
    REPO_OP_KIND_STOP_SERVER,
    RepoOpResult,
)
from shiftboss.scheduler.v1 import preview_pb2 as pb
from shiftboss.scheduler.v1.preview_pb2 import Preview
from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_UPDATED
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.previews import ALIVE, WANTED
from shiftboss_common.contracts.restored import RELEASE_COMMAND
from shiftboss_common.contracts.task_states import ENDED, is_archived, is_merged
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.times import from_timestamp, to_timestamp
from shiftboss_scheduler.change import lifecycle, preview_stops, repo_queue, saving, work
from shiftboss_scheduler.change.repo_queue import Attempt, Handler
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.holds import is_attended
from shiftboss_scheduler.store import tasks
from shiftboss_scheduler.store.repo_jobs import Job

KINDS = (REPO_OP_KIND_SERVE, REPO_OP_KIND_STOP_SERVER)
_LIFETIME = timedelta(hours=1)


def start(tx: Transaction, id: str) -> None:
    task = tasks.get(tx.db, id)
    if task.preview.state in WANTED:
        return
    _check_can_start(tx, task)
    entry = tx.machines.get(task.machine)
    machine = task.machine if entry and not entry.machine.pool else tx.home_of(task)
    if not (machine in tx.machines and tx.machines[machine].connection):
        raise FailedPrecondition(
            f"The runner of {machine}, which has the worktree, is not connected; start it there"
            " with `shiftboss up -d`.",
            reason="NO_RUNNER",
        )
    expiry = to_timestamp(tx.now + _LIFETIME)
    task.preview.CopyFrom(Preview(id=secrets.token_hex(8), machine=machine, expire_time=expiry))
    task.preview.state = pb.PREVIEW_STATE_STARTING
    repo_queue.add(tx, REPO_OP_KIND_SERVE, task.id)
    saving.record(tx, task, TASK_EVENT_KIND_UPDATED)


def stop(tx: Transaction, id: str) -> None:
    task = tasks.get(tx.db, id)
    if task.preview.state in WANTED:
        preview_stops.stop(tx, task, "It was stopped on request.")
        saving.record(tx, task, TASK_EVENT_KIND_UPDATED)


def _check_can_start(tx: Transaction, task: Task) -> None:
    work.check_has_branch(task)
    id = task.id
    if tx.policy.restored:
        why, reason = f"is in a restored home; run `{RELEASE_COMMAND}` first", "HOME_RESTORED"
    elif task.state not in ENDED:
        why, reason = f"{lifecycle.state_text(task)}; wait for its end", "TASK_NOT_FINISHED"
    elif is_merged(task):
        why, reason = f"is merged; try its work on {task.base}", "TASK_MERGED"
    elif is_archived(task):
        why, reason = f"is archived; `shiftboss unarchive {id}` brings it back", "TASK_ARCHIVED"
    elif is_attended(task, tx.now):
        why, reason = "is taken over; first leave `attach` or `exec`", "TASK_ATTACHED"
    elif task.preview.state in ALIVE:
        why = f"has a preview that is still stopping on {task.preview.machine}; try again then"
        reason = "PREVIEW_STOPPING"
    else:
        return
    raise FailedPrecondition(f"Task {id} {why}.", reason=reason)


def _begin(tx: Transaction, jobs: Sequence[Job]) -> list[Attempt]:
    attempts = []
    for job in jobs:
        states = WANTED if job.kind == REPO_OP_KIND_SERVE else (pb.PREVIEW_STATE_STOPPING,)
        if (task := tasks.find(tx.db, job.subject)) and task.preview.state in states:
            op = work.repo_op(tx, task, job.kind, task.preview.machine)
            op.serve_seconds = (from_timestamp(task.preview.expire_time) - tx.now).total_seconds()
            attempts.append(Attempt(op, [job]))
        else:
            repo_queue.remove(tx, job)
    return attempts


def _finish(tx: Transaction, attempt: Attempt, result: RepoOpResult) -> None:
    """Record what the runner found. The job stays, until `_begin` finds it needless."""
    op, found = attempt.op, result.preview
    task = tasks.find(tx.db, op.task.id)
    if not task or task.preview != op.task.preview:
        return
    preview, home = task.preview, tx.home_of(task)
    if result.problem_reason == "NO_WORKTREE" and op.machine != home:
        preview.machine = home  # Unarchiving makes the worktree there.
    elif op.kind == REPO_OP_KIND_STOP_SERVER:
        preview.state = pb.PREVIEW_STATE_STOPPED
        preview.reason = " ".join(filter(None, (preview.reason, result.preview_note)))
    else:
        preview.state = found.state or pb.PREVIEW_STATE_FAILED
        preview.reason = " ".join(
            filter(None, (found.reason or result.problem, result.preview_note))
        )
        preview.port, preview.output = found.port, found.output
        # Built here, so that a machine cannot choose where the link leads.
        preview.url = f"http://localhost:{found.port}/" if found.port else ""
    saving.record(tx, task, TASK_EVENT_KIND_UPDATED)


HANDLER = Handler(_begin, _finish)
