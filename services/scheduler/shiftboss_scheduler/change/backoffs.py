"""Ends the scheduler's back-offs when the clock is set back, which would lengthen each of them.

A time that a person or a provider gave is a wall-clock time, and stays as it is.
"""

from datetime import timedelta

from shiftboss.internal.runner.v1.repo_ops_pb2 import REPO_OP_KIND_PUSH, REPO_OP_KIND_TEARDOWN
from shiftboss.scheduler.v1 import pause_pb2, scheduler_pb2, task_pb2
from shiftboss_common.times import from_timestamp, to_timestamp
from shiftboss_scheduler.change import lifecycle, pausing, repo_queue, saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import accounts, events, repo_jobs, tasks

_SMALLEST_STEP = timedelta(seconds=1)
_SHOWN_JOBS = (REPO_OP_KIND_TEARDOWN, REPO_OP_KIND_PUSH)


def end_if_clock_was_set_back(tx: Transaction) -> None:
    """End all back-offs if the clock is earlier than the newest event.

    Call this first in a transaction, before any event is added.
    """
    newest = events.newest_time(tx.db)
    if newest is None or newest - tx.now < _SMALLEST_STEP:
        return
    now = to_timestamp(tx.now)
    for task in tasks.unfinished(tx.db):
        if from_timestamp(task.retry_time) > tx.now:
            task.retry_time.CopyFrom(now)
            if task.state == task_pb2.TASK_STATE_QUEUED:
                lifecycle.join_queue(task, tx.now)
            saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED)
        if task.pause.cause == pause_pb2.PAUSE_CAUSE_MEMORY and task.pause.state in pausing.HOLDING:
            pausing.lift(tx, task, ran_out=True)
    for job in repo_jobs.postponed(tx.db, tx.now):
        repo_queue.add(tx, job.kind, job.subject, job.machine)
        if job.kind in _SHOWN_JOBS and (owner := tasks.find(tx.db, job.subject)):
            shown = owner.teardown if owner.HasField("teardown") else owner.pull_request.push
            if from_timestamp(shown.retry_time) > tx.now:
                shown.retry_time.CopyFrom(now)
                saving.record(tx, owner, scheduler_pb2.TASK_EVENT_KIND_UPDATED)
    for account in accounts.all_accounts(tx.db).values():
        for outage in account.failed_log_ins:
            if from_timestamp(outage.create_time) > tx.now:
                outage.create_time.CopyFrom(now)
                outage.retry_time.CopyFrom(now)
                accounts.save(tx.db, account)
