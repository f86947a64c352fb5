"""Derives notices from the event log and from the state of the queue."""

import copy
from collections.abc import Iterator
from datetime import datetime

from sqlalchemy import Connection, func, select

from shiftboss.load.v1.load_pb2 import Alert
from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.agents_pb2 import Outage
from shiftboss.scheduler.v1.scheduler_pb2 import (
    TASK_EVENT_KIND_ASKED,
    TASK_EVENT_KIND_ENDED,
    TASK_EVENT_KIND_FOLLOWING_HELD,
    TASK_EVENT_KIND_MERGE_REFUSED,
    TASK_EVENT_KIND_REVIEWED,
    TaskEvent,
)
from shiftboss_common.contracts.issue_pushes import hold_on_push
from shiftboss_common.contracts.questions import in_one_line
from shiftboss_common.contracts.task_states import awaits_verdict, is_auxiliary
from shiftboss_common.errors import OutOfRange
from shiftboss_common.logs import log
from shiftboss_common.text.plain import one_line
from shiftboss_common.times import from_timestamp
from shiftboss_scheduler.notify import idle
from shiftboss_scheduler.notify.outbox import Notice
from shiftboss_scheduler.notify.targets import Progress
from shiftboss_scheduler.notify.wording import END_NAMES
from shiftboss_scheduler.store import accounts, events, machines, tasks
from shiftboss_scheduler.store.tables import EVENTS

_DETAIL_CHARACTERS = 500
_ENDS = (TASK_EVENT_KIND_ENDED, TASK_EVENT_KIND_REVIEWED)
_AFTER_AN_END = (TASK_EVENT_KIND_MERGE_REFUSED, TASK_EVENT_KIND_FOLLOWING_HELD)
_READER = events.Reader((), (TASK_EVENT_KIND_ASKED, *_ENDS, *_AFTER_AN_END))


def present(db: Connection) -> Progress:
    """Return the progress of a target that is up to date with everything so far."""
    return Progress(events.newest_revision(db), [list(place) for place in _failed_log_ins(db)])


def news(db: Connection, before: Progress) -> tuple[list[Notice], Progress, bool]:
    """Return the next notices, the progress after them, and whether more events wait."""
    reached, notices = copy.deepcopy(before), list[Notice]()
    try:
        batch, more = _READER.batch(db, before.revision)
    except OutOfRange:
        log.warning("some events were pruned before notifications could be made of them")
        oldest = db.execute(select(func.coalesce(func.min(EVENTS.c.revision), 1))).scalar_one()
        batch, more = _READER.batch(db, oldest - 1)
    reached.revision = batch.revision
    for event in batch.events:
        if is_auxiliary(event.task):
            continue
        if event.kind == TASK_EVENT_KIND_ENDED and awaits_verdict(event.task):
            continue  # It has finished once its review is over.
        if not event.task.orchestrator or event.task.state != task_pb2.TASK_STATE_SUCCEEDED:
            notices += _of_event(event)
        if event.task.orchestrator or event.kind in _AFTER_AN_END:
            continue
        reached.ran |= event.task.run_count > 0
        if event.kind in _ENDS:
            how = END_NAMES[event.task.state]
            reached.ended[how] = reached.ended.get(how, 0) + 1
    # Failed log-ins are read from the current state, which changes only together with an event.
    if more or reached.revision == before.revision:
        return notices, reached, more
    outages = _failed_log_ins(db)
    reached.log_ins = [list(place) for place in outages]
    for place, outage in outages.items():
        if list(place) not in before.log_ins:
            notices.append(_of_failed_log_in(place[0], outage))
    return notices, reached, False


def queue_empty(db: Connection, reached: Progress, now: datetime) -> Notice | None:
    if events.newest_revision(db) != reached.revision or not idle.is_idle(db):
        return None
    ended = {how: reached.ended.get(how, 0) for how in END_NAMES.values()}
    return Notice("queue_empty", now, ended | idle.left_over(db))


def of_alert(alert: Alert) -> Notice:
    facts = {"machine": alert.machine, "detail": one_line(alert.text, _DETAIL_CHARACTERS)}
    return Notice("load_alert", from_timestamp(alert.create_time), facts)


def still_stands(db: Connection, notice: Notice) -> bool:
    """Return False for an answered request, and for a log-in or a machine that has recovered."""
    if notice.event == "machine_lost":
        machine = machines.find(db, notice.facts["machine"])
        return bool(machine and machine.lost)
    match notice.facts:
        case {"taskId": id, "approvalId": approval}:
            return bool(tasks.get(db, id).pending_approval.id == approval)
        case {"account": account, "machine": machine, "agent": agent}:
            return (account, machine, agent) in _failed_log_ins(db)
    return True


def _of_event(event: TaskEvent) -> Iterator[Notice]:
    task, time = event.task, from_timestamp(event.create_time)
    facts = {
        "taskId": task.id,
        "taskTitle": one_line(task.title, _DETAIL_CHARACTERS),
        "agent": task.agent,
        "machine": task.machine,
        "workspace": task.workspace,
    }
    if event.kind == TASK_EVENT_KIND_ASKED:
        asked = event.approval
        what = in_one_line(asked) if asked.questions else asked.command or asked.title
        facts |= {"detail": one_line(what, _DETAIL_CHARACTERS), "approvalId": asked.id}
        yield Notice("needs_input", time, facts)
    elif event.kind == TASK_EVENT_KIND_FOLLOWING_HELD:
        hold = one_line(f"It {task.following.hold}.", _DETAIL_CHARACTERS)
        yield Notice("needs_input", time, facts | {"detail": hold})
    elif event.kind == TASK_EVENT_KIND_MERGE_REFUSED:
        reason = one_line(task.merge.reason, _DETAIL_CHARACTERS)
        yield Notice("merge_refused", time, facts | {"detail": reason})
    elif task.state == task_pb2.TASK_STATE_FAILED:
        reason = one_line(task.end_reason, _DETAIL_CHARACTERS)
        yield Notice("failed", time, facts | {"detail": reason})
    # Following announces its own holds.
    elif (hold := hold_on_push(task)) and not (task.follow and task.pull_request.url):
        yield Notice(
            "needs_input", time, facts | {"detail": one_line(f"It {hold}.", _DETAIL_CHARACTERS)}
        )
    elif task.state == task_pb2.TASK_STATE_SUCCEEDED:
        # Omit the last message: a task's output should not leave the machine unasked.
        yield Notice("finished", time, facts | {"detail": ""})


def _of_failed_log_in(account: str, outage: Outage) -> Notice:
    facts = {"account": account, "agent": outage.agent, "machine": outage.machine}
    facts["detail"] = one_line(outage.reason, _DETAIL_CHARACTERS)
    return Notice("needs_input", from_timestamp(outage.create_time), facts)


def _failed_log_ins(db: Connection) -> dict[tuple[str, str, str], Outage]:
    """Return the failed log-ins, by account, machine and agent.

    Unlike the event log, an account has one outage however many tasks and attempts hit it.
    """
    return {
        (account.id, outage.machine, outage.agent): outage
        for account in accounts.all_accounts(db).values()
        for outage in account.failed_log_ins
    }
