"""Collects each orchestrator's news, and wakes the orchestrator with it between turns."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial

from sqlalchemy import Connection

from shiftboss.load.v1 import load_pb2, load_pb2_grpc
from shiftboss.scheduler.v1.message_pb2 import QueuedMessage
from shiftboss.scheduler.v1.orchestrator_pb2 import ORCHESTRATOR_STATE_IDLE, Orchestrator
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_SCHEDULER
from shiftboss_common.loops import Signal
from shiftboss_common.rpc.links import Link
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change import lifecycle
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.notify.targets import AlertMark
from shiftboss_scheduler.orchestration.news import KINDS, News
from shiftboss_scheduler.store import events, messages, orchestrators, starts, tasks
from shiftboss_scheduler.store.orchestrators import Inbox

_READER = events.Reader((), KINDS)
# Batches events, so that a busy scheduler does not get an extra commit for each of its own.
_BREATHER_SECONDS = 0.1
_MOST_EVENTS_READ_AGAIN = 500
_CALL_SECONDS = 30
_LONGEST_NAP_SECONDS = 60.0  # Timers stand still while a laptop sleeps.


async def follow_events(dispatcher: Dispatcher) -> None:
    database = dispatcher.database
    while True:
        changed = database.changed.next()
        if (seconds := await dispatcher.read(_seconds_until_due)) == 0:
            await dispatcher.change(gather)
        else:
            await dispatcher.clock.wait(changed, seconds)
            await asyncio.sleep(_BREATHER_SECONDS)


async def follow_alerts(dispatcher: Dispatcher, load: Link, alerted: Signal) -> None:
    """Add load alerts to the orchestrators' news.

    The signal only triggers a listing, so alerts raised while disconnected need no special path.
    """
    stub = load_pb2_grpc.LoadServiceStub(load.channel)
    while True:
        woken = alerted.next()
        if await dispatcher.database.read(orchestrators.active):
            page = await stub.ListAlerts(load_pb2.ListAlertsRequest(), timeout=_CALL_SECONDS)
            await dispatcher.database.write(partial(_take_alerts, page.alerts[::-1]))
        await woken.wait()


def gather(tx: Transaction) -> None:
    """Move new events into each inbox, and an idle orchestrator's inbox into a message.

    Each move is in the commit that advances the cursor or clears the inbox, so no news is lost.
    """
    for orchestrator in orchestrators.active(tx.db):
        inbox, more = _read_on(tx, orchestrator)
        news = News.load(inbox.news)
        if news.lines and not more and orchestrator.state == ORCHESTRATOR_STATE_IDLE:
            _wake(tx, orchestrator, news)
            inbox.news = News(capped=news.capped).dump()
        orchestrators.save_inbox(tx.db, orchestrator.workspace, inbox)


def _seconds_until_due(tx: Transaction) -> float | None:
    """Return the seconds until there is news to gather, or None if only a change can bring any."""
    waits = []
    for orchestrator in orchestrators.active(tx.db):
        before = orchestrators.inbox(tx.db, orchestrator.workspace)
        after, more = _read_on(tx, orchestrator)
        far_behind = more or after.revision - before.revision > _MOST_EVENTS_READ_AGAIN
        can_hear = News.load(after.news).lines and orchestrator.state == ORCHESTRATOR_STATE_IDLE
        if far_behind or can_hear or after.news != before.news:
            return 0
        if wait := starts.time_until_room(tx.db, orchestrator, tx.now):
            waits.append(min(wait.total_seconds(), _LONGEST_NAP_SECONDS))
    return min(waits, default=None)


def _read_on(tx: Transaction, orchestrator: Orchestrator) -> tuple[Inbox, bool]:
    """Return the inbox with the next events in it, and whether more are waiting."""
    inbox = orchestrators.inbox(tx.db, orchestrator.workspace)
    batch, more = _READER.batch(tx.db, inbox.revision)
    news = News.load(inbox.news)
    for event in batch.events:
        if event.task.workspace == orchestrator.workspace:
            news.add_event(event)
    news.note_cap(starts.time_until_room(tx.db, orchestrator, tx.now) != timedelta(0))
    return replace(inbox, revision=batch.revision, news=news.dump()), more


def _wake(tx: Transaction, orchestrator: Orchestrator, news: News) -> None:
    task, now = tasks.get(tx.db, orchestrator.task), to_timestamp(tx.now)
    told = QueuedMessage(task=task.id, text=news.text, actor=ACTOR_SCHEDULER, create_time=now)
    messages.add(tx.db, told)
    task.queued_message_count += 1
    lifecycle.revive(tx, task, "")


def _take_alerts(alerts: Sequence[load_pb2.Alert], db: Connection) -> None:
    for orchestrator in orchestrators.active(db):
        inbox = orchestrators.inbox(db, orchestrator.workspace)
        started = orchestrator.start_time.ToMicroseconds()
        mark = AlertMark(started, inbox.alert_id, inbox.alert_time)
        news = News.load(inbox.news)
        for alert in filter(mark.precedes, alerts):
            news.add_alert(alert)
            inbox.alert_id, inbox.alert_time = int(alert.id), alert.create_time.ToMicroseconds()
        inbox.news = news.dump()
        orchestrators.save_inbox(db, orchestrator.workspace, inbox)
