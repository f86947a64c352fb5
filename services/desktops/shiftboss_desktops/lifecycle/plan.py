"""Decides the next step of every desktop, from its record and what its provider reports."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from shiftboss_common.backoff import Backoff
from shiftboss_common.text.units import format_duration
from shiftboss_desktops.providers.contract import Screen
from shiftboss_desktops.records import STARTUP_STATES, Made, Record, State, queue_key

BACKOFF = Backoff(first=timedelta(seconds=10), cap=timedelta(minutes=5))
STABLE_AFTER = timedelta(minutes=10)
MAX_CREATING = 4


class Operation(enum.Enum):
    CREATE = enum.auto()
    START = enum.auto()
    STOP = enum.auto()
    DELETE = enum.auto()


@dataclass(frozen=True)
class Listing:
    """One provider's desktops by id, or the problem that keeps it from listing them."""

    screens: Mapping[str, Screen | None] = field(default_factory=dict)
    problem: str = ""


@dataclass(frozen=True)
class Snapshot:
    now: datetime
    boot_id: str
    max_running: int
    listings: Mapping[str, Listing]  # By provider.
    # The operations that were in progress when the listings began. A listing may be out of date for
    # their desktops.
    in_progress: Mapping[str, Operation] = field(default_factory=dict)
    gate_refusal: str = ""


@dataclass(frozen=True)
class Step:
    record: Record  # As it is to be saved.
    operation: Operation | None = None


def plan(records: Sequence[Record], snapshot: Snapshot) -> list[Step]:
    """Return one step for each record, in queue order."""
    free_slots = snapshot.max_running - running_count(
        records, snapshot.listings, snapshot.in_progress
    )
    creating = sum(in_progress == Operation.CREATE for in_progress in snapshot.in_progress.values())
    steps = []
    for step in sorted((_next_step(record, snapshot) for record in records), key=_queue_key_of):
        record = step.record
        if not record.problem and record.state in (State.PENDING, State.CREATING):
            # Reserve a slot, or a later desktop that is created faster would overtake it.
            free_slots -= 1
            if step.operation and (creating := creating + 1) <= MAX_CREATING:
                step = Step(record.with_state(State.CREATING, made=Made.PARTLY), step.operation)
            else:
                step = Step(record)
        elif not record.problem and record.state == State.QUEUED:
            if record.id in snapshot.in_progress:
                free_slots -= not snapshot.listings[record.provider].screens.get(record.id)
            elif free_slots > 0 and not snapshot.gate_refusal:
                step, free_slots = (
                    Step(record.with_state(State.STARTING), Operation.START),
                    free_slots - 1,
                )
            else:
                step = Step(replace(record, message=_why_queued(record, snapshot, free_slots)))
        steps.append(step)
    return steps


def running_count(
    records: Sequence[Record], listings: Mapping[str, Listing], in_progress: Mapping[str, Operation]
) -> int:
    """Count the desktops that are running or starting.

    For a provider that is down, the states in the records are used.
    """
    running = {id for listing in listings.values() for id, up in listing.screens.items() if up}
    running |= {id for id, operation in in_progress.items() if operation == Operation.START}
    maybe_up = (State.STARTING, State.RUNNING, State.STOPPING, State.DELETING)
    running |= {r.id for r in records if listings[r.provider].problem and r.state in maybe_up}
    return len(running)


def as_running(record: Record, screen: Screen, now: datetime) -> Record:
    return record.with_state(
        State.RUNNING, screen=screen, started_at=now, made=Made.YES, stopped_in_boot=""
    )


def _next_step(record: Record, snapshot: Snapshot) -> Step:
    """Return a desktop's next step, ignoring the limits, which `plan` applies afterwards."""
    listing = snapshot.listings[record.provider]
    record = replace(record, problem=listing.problem)
    if listing.problem or record.id in snapshot.in_progress:
        return Step(record)
    screen, gone = listing.screens.get(record.id), record.id not in listing.screens
    due = _is_due(record, snapshot.now)
    match record.state:
        case State.PENDING | State.CREATING if record.made != Made.YES:
            return Step(record, Operation.CREATE)
        case State.STARTING if screen:
            return Step(record, Operation.START)  # Its screen is up, but maybe not its programs.
        case State.STOPPING if gone:
            return Step(record.with_state(State.STOPPED))
        case State.STOPPING:
            return Step(record, Operation.STOP)
        case State.DELETING if due:
            return Step(record, Operation.DELETE)
        case State.FAILED | State.DELETING:
            return Step(record)
        case State.RUNNING if screen:
            return Step(replace(record, screen=screen))  # A restart by hand can move its port.
        case _ if screen:
            return Step(as_running(record, screen, snapshot.now))
        case state if state in STARTUP_STATES:
            return Step(record.with_state(State.QUEUED, record.message))
        case _ if gone and record.made == Made.YES:
            hint = f"`shiftboss desktop start {record.name}` makes it anew"
            return Step(
                record.with_state(State.FAILED, f"It was removed outside Shiftboss; {hint}.")
            )
        case State.RUNNING:
            return Step(_found_stopped(record, snapshot.now))
        case _ if record.autostart and due and record.stopped_in_boot != snapshot.boot_id:
            made = max(record.made, Made.PARTLY)
            return Step(record.with_state(State.QUEUED, queued_at=snapshot.now, made=made))
    return Step(record)


def _is_due(record: Record, now: datetime) -> bool:
    # If more time remains than the full delay, the clock was set back, so the retry is due.
    full_delay = max(BACKOFF.delay(record.setbacks), BACKOFF.first)
    return record.retry_at is None or not now < record.retry_at <= now + full_delay


def _found_stopped(record: Record, now: datetime) -> Record:
    if not record.autostart:
        return record.with_state(State.STOPPED, "It stopped outside Shiftboss.")
    stable = record.started_at is not None and now - record.started_at >= STABLE_AFTER
    setbacks = 0 if stable else record.setbacks
    delay = BACKOFF.delay(setbacks)
    when = f"after {format_duration(delay)}" if delay else "shortly"
    message = f"It stopped outside Shiftboss, and autostart queues it again {when}."
    return record.with_state(State.STOPPED, message, setbacks=setbacks + 1, retry_at=now + delay)


def _why_queued(record: Record, snapshot: Snapshot, free_slots: int) -> str:
    if free_slots > 0:
        return snapshot.gate_refusal
    limit = snapshot.max_running
    return f"{record.machine} is at its limit of {limit} running desktop{'s' * (limit != 1)}"


def _queue_key_of(step: Step) -> tuple[bool, int, int]:
    return queue_key(step.record.queued_at, step.record.id)
