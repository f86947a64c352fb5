"""Queues a schedule's occurrences: when they are due, or on request."""

import asyncio
import hashlib
import uuid
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import partial

from shiftboss.internal.runner.v1.runner_pb2 import Findings
from shiftboss.scheduler.v1.scheduler_pb2 import BatchCreateTasksRequest
from shiftboss.scheduler.v1.schedules_pb2 import RunScheduleRequest, Schedule
from shiftboss.scheduler.v1.task_pb2 import Trigger
from shiftboss_common.errors import Aborted, FailedPrecondition, InvalidArgument, ShiftbossError
from shiftboss_common.rpc import requests
from shiftboss_common.rpc.idempotency import current_idempotency_key
from shiftboss_common.times import from_timestamp, to_timestamp
from shiftboss_scheduler.change.admission import Entry
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import LONGEST_NAP_SECONDS, Dispatcher
from shiftboss_scheduler.sources import occurrences
from shiftboss_scheduler.sources.schedules import inputs, outcomes, timing
from shiftboss_scheduler.store import schedules, tasks
from shiftboss_scheduler.validate.request_keys import scoped_request_id

_AT_ONCE = 16
# For a runner that is connected and did not answer. One that connects is noticed at once.
_RETRY = timedelta(minutes=1)
_NO_RUNNER = "NO_RUNNER"

Due = tuple[Schedule, datetime, BatchCreateTasksRequest]


async def run_when_due(dispatcher: Dispatcher) -> None:
    clock = dispatcher.clock
    while True:
        changed, fleet_changed = (
            dispatcher.schedules_changed.next(),
            dispatcher.fleet.changed.next(),
        )
        now, delayed = clock.now(), False
        ids = await dispatcher.database.read(partial(schedules.due, now=now))
        for start in range(0, len(ids), _AT_ONCE):
            async with asyncio.TaskGroup() as group:
                some = ids[start : start + _AT_ONCE]
                looks = [group.create_task(_look_at(dispatcher, id)) for id in some]
            delayed |= not all(look.result() for look in looks)
        wake_time = await dispatcher.database.read(partial(schedules.next_wake_time, after=now))
        if delayed:
            wake_time = min(wake_time or now + _RETRY, now + _RETRY)
        if wake_time is None:
            await changed.wait()
            continue
        while not (changed.is_set() or (delayed and fleet_changed.is_set())):
            # A clock that was set back can have put times that had come in the future again.
            if not now <= clock.now() < wake_time:
                break
            seconds = min((wake_time - clock.now()).total_seconds(), LONGEST_NAP_SECONDS)
            await clock.wait(fleet_changed if delayed else changed, seconds)


async def run_now(dispatcher: Dispatcher, request: RunScheduleRequest) -> list[str]:
    given = requests.request_id(request.request_id) or current_idempotency_key() or uuid.uuid4().hex
    key = "run " + hashlib.sha256(f"{request.id}\n{given}".encode()).hexdigest()

    def check_way(tx: Transaction, schedule: Schedule) -> None:
        if why := outcomes.obstacle(tx, schedule, overlap=request.overlap or schedule.overlap):
            way_out = "" if request.overlap or schedule.overlap else ", or use --overlap"
            raise FailedPrecondition(
                f"{why} Deal with that first{way_out}.", reason="SCHEDULE_BUSY"
            )

    def read(tx: Transaction) -> tuple[list[str], Schedule, BatchCreateTasksRequest]:
        schedule = schedules.get(tx.db, request.id)
        if not (earlier := tasks.ids_for_request(tx.db, scoped_request_id(key, "source"))):
            check_way(tx, schedule)
        return earlier, schedule, schedules.inputs(tx.db, request.id)

    def record(tx: Transaction, ids: list[str]) -> None:
        schedule = schedules.get(tx.db, request.id)
        if not any(one.tasks == ids for one in schedule.occurrences):
            outcomes.settle(tx, schedule)
            check_way(tx, schedule)
            outcomes.note_queued(tx, schedule, tx.now, ids)
            schedules.save(tx.db, schedule)

    earlier, schedule, batch = await dispatcher.read(read)
    return earlier or await _submit(dispatcher, schedule, key, batch, record)


async def _look_at(dispatcher: Dispatcher, id: str) -> bool:
    """Bring a schedule up to date. Return False if its occurrence has to wait for a runner."""
    if not (found := await dispatcher.change(partial(_begin, id=id))):
        return True
    seen, due, batch = found

    def update(tx: Transaction, change: Callable[[Schedule], None]) -> None:
        schedule = schedules.find(tx.db, id)
        if schedule:
            outcomes.settle(tx, schedule)
        if not schedule or _version(schedule) != _version(seen):
            raise Aborted("The schedule changed while its tasks were checked.")
        change(schedule)
        schedules.save(tx.db, schedule)

    def queued(tx: Transaction, ids: list[str], schedule: Schedule) -> None:
        if why := outcomes.obstacle(tx, schedule, overlap=schedule.overlap):
            raise Aborted(why)
        _advance(schedule, due)
        outcomes.note_queued(tx, schedule, due, ids)

    def refused(tx: Transaction, error: ShiftbossError, schedule: Schedule) -> None:
        reason = inputs.masker_of(batch).mask(str(error))
        if error.reason == _NO_RUNNER:
            schedule.wait_reason = reason
        else:
            _advance(schedule, due)
            outcomes.note_refused(tx, schedule, due, reason)

    key = f"{id} {seen.create_time.ToMicroseconds()} {seen.edit_count} {due.isoformat()}"
    try:
        try:
            await _submit(
                dispatcher, seen, key, batch, lambda tx, ids: update(tx, partial(queued, tx, ids))
            )
        except Aborted:
            raise
        except ShiftbossError as error:
            cause = error
            await dispatcher.change(lambda tx: update(tx, partial(refused, tx, cause)))
            return cause.reason != _NO_RUNNER
    except Aborted:
        dispatcher.schedules_changed.fire()
    return True


def _begin(tx: Transaction, id: str) -> Due | None:
    """Do all that needs no runner, and return the occurrence that is to be queued, if any."""
    if not (schedule := schedules.find(tx.db, id)):
        return None
    outcomes.settle(tx, schedule)
    found = None
    if schedule.HasField("next_time") and from_timestamp(schedule.next_time) <= tx.now:
        try:
            found = _take_due(tx, schedule)
        except InvalidArgument as error:  # Its zone is unknown on this machine.
            outcomes.pause_and_notify(tx, schedule, str(error))
    schedules.save(tx.db, schedule)
    return found


def _take_due(tx: Transaction, schedule: Schedule) -> Due | None:
    due = timing.last_due(schedule, tx.now)
    earliest, latest = timing.start_times(schedule, due)
    if latest and latest <= tx.now:
        why = f"It was missed, and its tasks may start only until {schedule.until}."
    elif not (why := outcomes.obstacle(tx, schedule, overlap=schedule.overlap)):
        return schedule, due, inputs.timed(schedules.inputs(tx.db, schedule.id), earliest, latest)
    _advance(schedule, due)
    outcomes.note_skipped(schedule, due, why)
    return None


def _version(schedule: Schedule) -> object:
    return schedule.create_time, schedule.edit_count, schedule.next_time


def _advance(schedule: Schedule, due: datetime) -> None:
    schedule.next_time.CopyFrom(to_timestamp(timing.next_after(schedule, due)))
    schedule.wait_reason = ""


async def _submit(
    dispatcher: Dispatcher,
    schedule: Schedule,
    key: str,
    batch: BatchCreateTasksRequest,
    record: Callable[[Transaction, list[str]], None],
) -> list[str]:
    def keep_bases(entries: Sequence[Entry]) -> None:
        for findings in findings_of(entries):
            # Whatever branch the user left checked out that night must not receive the work.
            kept = schedule.default_bases.get(findings.project_directory)
            findings.current_branch = kept or findings.current_branch

    occurrence = occurrences.Occurrence(key, batch, Trigger(schedule=schedule.id), keep_bases)
    return await occurrences.submit(dispatcher, occurrence, record)


def findings_of(entries: Sequence[Entry]) -> list[Findings]:
    """Return what the runners found for a schedule's tasks, which are never queued unchecked."""
    for entry in entries:
        if entry.validated.findings is None:
            machine = entry.validated.task.origin_machine
            raise FailedPrecondition(
                f"The runner{f' of {machine}' * bool(machine)} is not connected, so the tasks"
                " cannot be checked; start it with `shiftboss up -d`.",
                reason=_NO_RUNNER,
            )
    return [entry.validated.findings for entry in entries if entry.validated.findings]
