"""The rules for why a machine cannot take a task. Each rule checks one reason."""

from collections.abc import Callable, Iterator, Sequence

from shiftboss.load.v1 import load_pb2
from shiftboss.scheduler.v1 import task_pb2
from shiftboss_common.text.plain import listing
from shiftboss_common.text.units import format_duration, format_size
from shiftboss_common.times import from_timestamp
from shiftboss_scheduler.decide import accounts, memory, reach
from shiftboss_scheduler.decide.model import (
    SIMULATOR,
    Basis,
    MachineState,
    Mark,
    Shape,
    Wait,
    World,
)

Rule = Callable[[Shape, MachineState, World], Wait | None]

# The desktops service's queue has no priorities, so it is kept short.
_MOST_AWAITING_DESKTOP = 20
_STARTS_ON_AMBER = (task_pb2.PRIORITY_URGENT, task_pb2.PRIORITY_BLOCKING)


def needs_met(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    missing = [need for need in shape.needs if need not in machine.capabilities]
    if not missing:
        return None
    project = world.project(shape)
    source = f" ({project.needs_from})" if set(missing) & set(project.needs) else ""
    return Wait(
        task_pb2.WAIT_CODE_NEEDS, f"it needs {listing(missing)}{source}, which {machine.name} lacks"
    )


def could_fit(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    room = memory.room(machine, world.policy) if shape.basis == Basis.DECLARED else None
    if room is None or shape.booking <= room.capacity:
        return None
    alone = "it fits no machine, and reserves nothing: " * (len(world.machines) == 1)
    return Wait(
        task_pb2.WAIT_CODE_TOO_LARGE,
        f"{alone}it books {format_size(shape.booking)} of memory,"
        f" and {machine.name} can give {format_size(room.capacity)} at most",
    )


def is_stale(machine: MachineState, world: World) -> bool:
    # Checked here too, because a load service that is down cannot mark its readings as stale.
    if machine.stale_time and world.now >= machine.stale_time:
        return True
    return machine.reading is not None and machine.reading.gate.state == load_pb2.GATE_STATE_STALE


def gate_open(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    if machine.pool or not world.policy.gated:
        return None
    name, reading = machine.name, machine.reading
    if reading is None:
        return Wait(task_pb2.WAIT_CODE_NO_READING, f"{name} has not reported its load yet")
    gate = reading.gate
    if is_stale(machine, world):
        silence = format_duration(world.now - from_timestamp(reading.create_time))
        return Wait(
            task_pb2.WAIT_CODE_STALE_READING, f"{name} has not reported its load for {silence}"
        )
    if gate.state == load_pb2.GATE_STATE_RED:
        return Wait(task_pb2.WAIT_CODE_MACHINE_RED, f"{name} is red: {gate.cause}")
    if gate.state == load_pb2.GATE_STATE_SETTLING:
        left = format_duration(from_timestamp(gate.open_time) - world.now)
        return Wait(
            task_pb2.WAIT_CODE_SETTLING, f"{name} is settling after red ({gate.cause}): {left} left"
        )
    if reading.level == load_pb2.LEVEL_AMBER and shape.priority not in _STARTS_ON_AMBER:
        return Wait(
            task_pb2.WAIT_CODE_MACHINE_AMBER,
            f"{name} is amber ({reading.cause}), so only urgent and blocking tasks start",
        )
    return None


def workspace_has_room(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    limit = world.workspace_limits.get(shape.workspace)
    if limit is None or (running := world.running_in_workspace[shape.workspace]) < limit:
        return None
    return Wait(
        task_pb2.WAIT_CODE_WORKSPACE_LIMIT,
        f"workspace {shape.workspace} is at its limit: {running} of {limit} running",
    )


def reviews_keep_up(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    limit = world.review_limits.get(shape.workspace) if shape.adds_review else None
    if limit is None or (count := world.unreviewed.get(shape.workspace, 0)) < limit:
        return None
    return Wait(
        task_pb2.WAIT_CODE_REVIEW_LIMIT,
        f"workspace {shape.workspace} has {count} of {limit} unreviewed tasks;"
        " `shiftboss review` lists them",
    )


def project_has_room(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    project = world.project(shape)
    limit = project.max_running
    if limit is None or (running := world.running_in_project[shape.project]) < limit:
        return None
    return Wait(
        task_pb2.WAIT_CODE_PROJECT_LIMIT,
        f"project {project.directory} is at its limit: {running} of {limit} running",
    )


def none_frozen_for_memory(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    ids = [str(o.waiter.task_id) for o in machine.evicted if o.frozen]
    if not ids:
        return None
    tasks = f"task {ids[0]} is" if len(ids) == 1 else f"{len(ids)} tasks are"
    return Wait(
        task_pb2.WAIT_CODE_THAW_FIRST,
        f"{tasks} frozen for memory on {machine.name}, and must thaw before anything new starts",
    )


def heavy_has_room(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    if machine.pool or not shape.is_heavy:
        return None
    settings = world.policy.settings
    heavy = [occupant for occupant in machine.occupants if occupant.shape.is_heavy]
    simulating = [occupant for occupant in heavy if SIMULATOR in occupant.shape.needs]
    booted_by = [o.start_time + settings.heavy_boot for o in simulating]
    booting = [time for time in booted_by if time > world.now]
    booted = machine.reading.booted_simulators if machine.reading else 0
    # A simulator that a task booted counts once together with that task.
    count = len(heavy) - len(simulating) + max(len(simulating), booted + len(booting))
    if count < settings.max_heavy:
        return None
    simulators = f", counting {booted} booted simulator{'s' * (booted > 1)}" if booted else ""
    return Wait(
        task_pb2.WAIT_CODE_HEAVY_LIMIT,
        f"{machine.name} has {count} of {settings.max_heavy} heavy tasks{simulators}",
        until=min(booting, default=None),
    )


def gap_kept(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    if machine.pool or not machine.marks:
        return None
    settings = world.policy.settings
    gaps = {Mark.HEAVY_START: settings.heavy_gap} if shape.is_heavy else {}
    for mark, gap in (gaps | {Mark.START: settings.start_gap}).items():
        last = machine.marks.get(mark)
        # A mark in the future means that the clock was set back, and must not hold tasks for hours.
        if last and last <= world.now < last + gap:
            return Wait(
                task_pb2.WAIT_CODE_START_GAP,
                f"{machine.name} keeps {format_duration(gap)} between {mark}s:"
                f" {format_duration(last + gap - world.now)} left",
                until=last + gap,
            )
    return None


def slot_free(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    if not machine.full:
        return None
    # A freed slot goes to the highest-ranked task anyway, so it needs no reservation.
    return Wait(
        task_pb2.WAIT_CODE_NO_SLOT,
        f"{machine.name} is full: {len(machine.running)} of {machine.max_running} slots in use",
    )


def memory_free(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    if memory.fits(shape, machine, world.policy):
        return None
    room = memory.room(machine, world.policy)
    assert room is not None
    attainable = memory.is_attainable(shape, room)
    reason = (
        f"it books {format_size(shape.booking)} of memory ({shape.basis}), and {machine.name} has"
        f" {format_size(max(room.spare, 0))} to spare"
    )
    if not attainable:
        reason += "; it reserves nothing, as it would not fit even if the running tasks ended"
    return Wait(task_pb2.WAIT_CODE_NO_MEMORY, reason, reserves=attainable)


def not_reserved(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    if machine.reserved_for is None:
        return None
    return Wait(
        task_pb2.WAIT_CODE_RESERVED,
        f"room on {machine.name} is reserved for the higher-ranked task {machine.reserved_for}",
    )


def desktop_line_short(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    if world.awaiting_desktop < _MOST_AWAITING_DESKTOP:
        return None
    return Wait(
        task_pb2.WAIT_CODE_DESKTOP,
        f"it needs a desktop, for which {world.awaiting_desktop} tasks are in line already",
    )


# Whether a machine is eligible for a task at all, whatever its load.
FITNESS: Sequence[Rule] = (
    reach.has_desktops,
    reach.has_agent,
    reach.can_sandbox,
    needs_met,
    reach.not_passed_over,
    reach.not_drained,
)
# Every machine gives the same answer to these.
FLEET_WIDE = frozenset(
    (reviews_keep_up, accounts.under_cost_cap, workspace_has_room, project_has_room)
)


def rules_for(shape: Shape) -> Sequence[Rule]:
    rules = _rules_of_room(shape)
    return (*rules, desktop_line_short) if shape.lacks_desktop else rules


def booking_thresholds(shape: Shape, world: World) -> Iterator[int]:
    """Yield each amount for which a rule may ask whether a booking is at most that.

    Bookings between two of them are given one answer, so a new comparison must be added here.
    """
    yield 0
    needs_slot = slot_free in rules_for(shape)
    for machine in world.machines:
        if machine.trouble:
            yield from (setback.least_booking - 1 for setback in machine.trouble.setbacks)
        if room := memory.room(machine, world.policy):
            yield room.capacity
            if not (needs_slot and machine.full):  # Or else `memory_free` is never asked.
                yield from (room.reachable, room.spare)


def _rules_of_room(shape: Shape) -> Sequence[Rule]:
    """Return the rules for a shape, in order.

    The longest-lasting causes come first, since users see the first rule that fails.
    """
    if shape.skip_queue:
        return (*FITNESS, reach.connected, reach.has_code)
    if shape.orchestrator:
        # An orchestrator starts on an overloaded machine too, or it could never act on a load
        # alert.
        return (needs_met, reach.can_sandbox, reach.connected, *accounts.OUTAGES, memory_free)
    if shape.merge_check:
        room = () if shape.frozen_on else (could_fit, reach.has_code, heavy_has_room, memory_free)
        return (*FITNESS, reach.connected, gate_open, *room)
    account = accounts.RULES if shape.agents else ()
    limits = (reach.connected, *account, gate_open, workspace_has_room, project_has_room)
    if shape.frozen_on:
        # A frozen command already has its memory, and a reservation may be waiting for it to
        # finish.
        return (*limits, slot_free)
    pacing = (none_frozen_for_memory, heavy_has_room, gap_kept)
    lasting = (reach.near_its_history, *FITNESS, could_fit, reviews_keep_up)
    return (*lasting, *limits, reach.has_code, *pacing, slot_free, memory_free, not_reserved)
