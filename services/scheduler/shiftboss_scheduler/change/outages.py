"""Account outages (usage limits and failed log-ins): recording, retrying and clearing them."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss.scheduler.v1 import pause_pb2, scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.agents_pb2 import Account, Outage
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.backoff import Backoff
from shiftboss_common.text.plain import one_line
from shiftboss_common.times import from_micros, from_timestamp, to_timestamp
from shiftboss_scheduler.change import handing_over, lifecycle, pausing
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.accounts import is_trial
from shiftboss_scheduler.decide.fallbacks import is_far_off
from shiftboss_scheduler.store import accounts, tasks
from shiftboss_scheduler.store.runs import Run

_LOG_IN_BACKOFF = timedelta(minutes=1)
_LONGEST_BACKOFF = timedelta(hours=1)
# No vendor's limit lasts longer than a month, so a later reset was misread.
_LATEST_RESET = timedelta(days=32)
_MAX_REASON_CHARACTERS = 500


def turn_away(tx: Transaction, run: Run, task: Task, report: RunReport) -> None:
    """Record the outage that a run reported, and make its task wait with the account's others."""
    account = accounts.get(tx.db, task.account)
    limited = report.state == runner_pb2.RUN_STATE_LIMITED
    if limited:
        outage, first_wait = account.usage_limit, tx.policy.settings.limit_backoff
    else:
        outage = next(_failed_log_ins(account, run, task), None) or account.failed_log_ins.add()
        first_wait = _LOG_IN_BACKOFF
    # Runs that started before the outage hit it one after another, and count as one attempt.
    if is_trial(outage, from_micros(run.start_time)):
        outage.attempt_count += 1
        wait = Backoff(first_wait, max(first_wait, _LONGEST_BACKOFF)).delay(outage.attempt_count)
        outage.retry_time.CopyFrom(to_timestamp(tx.now + wait))
    if reset := _reset_time(report, tx.now):
        outage.retry_time.CopyFrom(to_timestamp(reset))
    outage.agent, outage.machine = task.agent, run.machine
    outage.reason = one_line(report.reason, _MAX_REASON_CHARACTERS)
    outage.create_time.CopyFrom(to_timestamp(tx.now))
    accounts.save(tx.db, account)

    note = report.reason
    taken_back = handing_over.take_back(tx, task)
    # A task that another agent may take stays in the queue, where the first that is free does.
    could_switch = task.fallback_agents and (
        taken_back or not task.agent_conversation_id or is_far_off(outage, tx.now)
    )
    if limited and not could_switch and not task.HasField("pause"):
        until, cause = from_timestamp(outage.retry_time), pause_pb2.PAUSE_CAUSE_USAGE_LIMIT
        terms = pausing.Terms(pause_pb2.ACTOR_SCHEDULER, until, outage.reason, cause=cause)
        pausing.set_pause(tx, task, terms)
        task.pause.interrupted, note = True, ""
    lifecycle.requeue_or_pause(tx, task, note, scheduler_pb2.TASK_EVENT_KIND_TURNED_AWAY)


def got_through(tx: Transaction, run: Run, task: Task) -> None:
    """Clear the outages for which this run was the trial, since the model has answered it."""
    account, started = accounts.get(tx.db, task.account), from_micros(run.start_time)
    before = account.SerializeToString()
    if is_trial(account.usage_limit, started):
        account.ClearField("usage_limit")
    for outage in list(_failed_log_ins(account, run, task)):
        if is_trial(outage, started):
            account.failed_log_ins.remove(outage)
    if account.SerializeToString() != before:
        accounts.save(tx.db, account)
        _unpark(tx, account)


def try_again(tx: Transaction, account: Account) -> None:
    limits = [account.usage_limit] if account.HasField("usage_limit") else []
    for outage in (*limits, *account.failed_log_ins):
        outage.retry_time.CopyFrom(to_timestamp(min(tx.now, from_timestamp(outage.retry_time))))
    accounts.save(tx.db, account)
    _unpark(tx, account)


def _unpark(tx: Transaction, account: Account) -> None:
    if from_timestamp(account.usage_limit.retry_time) > tx.now:
        return
    for task in tasks.in_states(tx.db, [task_pb2.TASK_STATE_PAUSED]):
        if task.account == account.id and task.pause.cause == pause_pb2.PAUSE_CAUSE_USAGE_LIMIT:
            pausing.lift(tx, task, ran_out=True)


def _failed_log_ins(account: Account, run: Run, task: Task) -> Iterator[Outage]:
    place = (run.machine, task.agent)
    return (outage for outage in account.failed_log_ins if (outage.machine, outage.agent) == place)


def _reset_time(report: RunReport, now: datetime) -> datetime | None:
    seconds = report.reset_time.seconds - now.timestamp()
    return (
        from_timestamp(report.reset_time) if 0 < seconds < _LATEST_RESET.total_seconds() else None
    )
