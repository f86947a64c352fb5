"""Decides the next step of every desktop, from its record and what its provider reports."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from shiftboss_common.text.units import format_duration
from shiftboss_desktops.providers.contract import Screen
from shiftboss_desktops.records import ON_ITS_WAY, Made, Record, State, turn

FIRST_DELAY = timedelta(seconds=10)
LONGEST_DELAY = timedelta(minutes=5)
STEADY_AFTER = timedelta(minutes=10)
MOST_CREATING = 4


class Operation(enum.Enum):
    CREATE = enum.auto()
    START = enum.auto()
    STOP = enum.auto()
    DELETE = enum.auto()


@dataclass(frozen=True)
class Survey:
    """One provider's desktops by id, or the problem that keeps it from listing them."""

    screens: Mapping[str, Screen | None] = field(default_factory=dict)
    problem: str = ""


@dataclass(frozen=True)
class World:
    now: datetime
    boot_id: str
    max_running: int
    surveys: Mapping[str, Survey]  # By provider.
    # The operations that were in progress when the listings began. A listing may be out of date for
    # their desktops.
    under_way: Mapping[str, Operation] = field(default_factory=dict)
    gate_refusal: str = ""


@dataclass(frozen=True)
class Step:
    record: Record  # As it is to be saved.
    operation: Operation | None = None


def plan(records: Sequence[Record], world: World) -> list[Step]:
    """Return one step for each record, in queue order."""
    room = world.max_running - running_count(records, world.surveys, world.under_way)
    creating = sum(under_way == Operation.CREATE for under_way in world.under_way.values())
    steps = []
    for step in sorted((_next_step(record, world) for record in records), key=_turn_of):
        record = step.record
        if not record.problem and record.state in (State.PENDING, State.CREATING):
            # Reserve a slot, or a later desktop that is created faster would overtake it.
            room -= 1
            if step.operation and (creating := creating + 1) <= MOST_CREATING:
                step = Step(record.moved(State.CREATING, made=Made.PARTLY), step.operation)
            else:
                step = Step(record)
        elif not record.problem and record.state == State.QUEUED:
            if record.id in world.under_way:
                room -= not world.surveys[record.provider].screens.get(record.id)
            elif room > 0 and not world.gate_refusal:
                step, room = Step(record.moved(State.STARTING), Operation.START), room - 1
            else:
                step = Step(replace(record, message=_why_queued(record, world, room)))
        steps.append(step)
    return steps


def running_count(
    records: Sequence[Record], surveys: Mapping[str, Survey], under_way: Mapping[str, Operation]
) -> int:
    """Count the desktops that are running or starting.

    For a provider that is down, the states in the records are used.
    """
    running = {id for survey in surveys.values() for id, up in survey.screens.items() if up}
    running |= {id for id, operation in under_way.items() if operation == Operation.START}
    maybe_up = (State.STARTING, State.RUNNING, State.STOPPING, State.DELETING)
    running |= {r.id for r in records if surveys[r.provider].problem and r.state in maybe_up}
    return len(running)


def delay_after(setbacks: int) -> timedelta:
    """Return the retry delay: none at first, then 10 seconds, doubling up to 5 minutes."""
    return (
        min(FIRST_DELAY * (1 << min(setbacks - 1, 10)), LONGEST_DELAY) if setbacks else timedelta()
    )


def now_running(record: Record, screen: Screen, now: datetime) -> Record:
    return record.moved(
        State.RUNNING, screen=screen, started_at=now, made=Made.YES, stopped_in_boot=""
    )


def _next_step(record: Record, world: World) -> Step:
    """Return a desktop's next step, ignoring the limits, which `plan` applies afterwards."""
    survey = world.surveys[record.provider]
    record = replace(record, problem=survey.problem)
    if survey.problem or record.id in world.under_way:
        return Step(record)
    screen, gone = survey.screens.get(record.id), record.id not in survey.screens
    due = _is_due(record, world.now)
    match record.state:
        case State.PENDING | State.CREATING if record.made != Made.YES:
            return Step(record, Operation.CREATE)
        case State.STARTING if screen:
            return Step(record, Operation.START)  # Its screen is up, but maybe not its programs.
        case State.STOPPING if gone:
            return Step(record.moved(State.STOPPED))
        case State.STOPPING:
            return Step(record, Operation.STOP)
        case State.DELETING if due:
            return Step(record, Operation.DELETE)
        case State.FAILED | State.DELETING:
            return Step(record)
        case State.RUNNING if screen:
            return Step(replace(record, screen=screen))  # A restart by hand can move its port.
        case _ if screen:
            return Step(now_running(record, screen, world.now))
        case state if state in ON_ITS_WAY:
            return Step(record.moved(State.QUEUED, record.message))
        case _ if gone and record.made == Made.YES:
            way_out = f"`shiftboss desktop start {record.name}` makes it anew"
            return Step(record.moved(State.FAILED, f"It was removed outside Shiftboss; {way_out}."))
        case State.RUNNING:
            return Step(_found_stopped(record, world.now))
        case _ if record.autostart and due and record.stopped_in_boot != world.boot_id:
            made = max(record.made, Made.PARTLY)
            return Step(record.moved(State.QUEUED, queued_at=world.now, made=made))
    return Step(record)


def _is_due(record: Record, now: datetime) -> bool:
    # If more time remains than the full delay, the clock was set back, so the retry is due.
    whole = max(delay_after(record.setbacks), FIRST_DELAY)
    return record.retry_at is None or not now < record.retry_at <= now + whole


def _found_stopped(record: Record, now: datetime) -> Record:
    if not record.autostart:
        return record.moved(State.STOPPED, "It stopped outside Shiftboss.")
    steady = record.started_at is not None and now - record.started_at >= STEADY_AFTER
    setbacks = 0 if steady else record.setbacks
    delay = delay_after(setbacks)
    when = f"after {format_duration(delay)}" if delay else "shortly"
    message = f"It stopped outside Shiftboss, and autostart queues it again {when}."
    return record.moved(State.STOPPED, message, setbacks=setbacks + 1, retry_at=now + delay)


def _why_queued(record: Record, world: World, room: int) -> str:
    if room > 0:
        return world.gate_refusal
    limit = world.max_running
    return f"{record.machine} is at its limit of {limit} running desktop{'s' * (limit != 1)}"


def _turn_of(step: Step) -> tuple[bool, int, int]:
    return turn(step.record.queued_at, step.record.id)
