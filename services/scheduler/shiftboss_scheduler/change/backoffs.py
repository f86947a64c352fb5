"""Ends the scheduler's back-offs when the clock is set back, which would lengthen each of them.

A time that a person or a provider gave is a wall-clock time, and stays as it is.
"""

from datetime import UTC, datetime, timedelta

from shiftboss.scheduler.v1 import pause_pb2, scheduler_pb2, task_pb2
from shiftboss_common.times import from_timestamp, to_timestamp
from shiftboss_scheduler.change import lifecycle, pausing, repo_sync, saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import accounts, events, tasks

_SMALLEST_STEP = timedelta(seconds=1)
_EVER = datetime(9999, 1, 1, tzinfo=UTC)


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
    for task in tasks.with_background_jobs_due(tx.db, _EVER):
        job = task.teardown if task.HasField("teardown") else task.pull_request.push
        if from_timestamp(job.retry_time) > tx.now:
            job.retry_time.CopyFrom(now)
            saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED)
    for account in accounts.all_accounts(tx.db).values():
        for outage in account.failed_log_ins:
            if from_timestamp(outage.create_time) > tx.now:
                outage.create_time.CopyFrom(now)
                outage.retry_time.CopyFrom(now)
                accounts.save(tx.db, account)
    repo_sync.cap_retry_delays(tx)
