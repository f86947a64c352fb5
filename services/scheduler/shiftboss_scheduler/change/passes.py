"""One scheduling pass: end expired holds, evict tasks for memory, and start what fits."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from shiftboss.scheduler.v1 import pause_pb2, task_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import INTERVENTION_WAITS, QUOTA_WAITS, UNDER_WAY
from shiftboss_common.rpc.etags import with_etag
from shiftboss_scheduler.change import claims, pausing, placing, saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.eviction import Eviction, Thaw, plan_eviction
from shiftboss_scheduler.decide.holds import attachment_text, pause_text
from shiftboss_scheduler.decide.model import MachineState, Shape, Wait, World
from shiftboss_scheduler.decide.plan import marks_of, plan
from shiftboss_scheduler.decide.reach import absence
from shiftboss_scheduler.store import lanes, machines, tasks
from shiftboss_scheduler.store.tasks import Stored

# A machine is kept awake for a task that is due tonight, but not for one that is due next month.
_AWAKE_AHEAD = timedelta(days=1)
# These waits last for hours, during which another task can use the desktop.
_DESKTOP_RELEASING_WAITS = (*INTERVENTION_WAITS, *QUOTA_WAITS)


@dataclass(frozen=True)
class Outlook:
    look_again: datetime | None  # The next time at which a pass is needed even without an event.
    tasks_waiting: bool


def run_pass(tx: Transaction) -> Outlook:
    if (wake_time := tasks.next_wake_time(tx.db)) and wake_time <= tx.now:
        _end_what_ran_out(tx)
        wake_time = tasks.next_wake_time(tx.db)
    queue = lanes.queue(tx.db)
    world = tx.world(queue.shapes)
    if _relieve_memory(tx, world):
        queue = lanes.queue(tx.db)
        world, wake_time = tx.world(queue.shapes), tasks.next_wake_time(tx.db)
    decided = plan(queue.lanes, world, groups=queue.groups)
    # Bands are read before the starts, which change the first tasks that bands go by.
    codes = {shape.key: wait.code for shape, wait in decided.waits.items()}
    for band, wait in decided.waiting_bands:
        codes |= dict.fromkeys(lanes.without_code(tx.db, band, wait.code), wait.code)
    for start in decided.starts:
        placing.place(tx, start)
        for mark in marks_of(start, world):
            machines.set_mark(tx.db, start.machine, mark, tx.now)
    for asker in decided.desktop_askers:
        claims.ask(tx, tasks.get(tx.db, asker.task_id))
    for key, code in codes.items():
        lanes.set_wait_code(tx.db, key, code, tx.now)
    for shape, wait in decided.waits.items():
        if shape.holds_desktop and wait.code in _DESKTOP_RELEASING_WAITS:
            _release_desktops(tx, shape)

    waits = decided.waits.values()
    going_stale = (machine.stale_time for machine in world.machines)
    awake_from = wake_time - _AWAKE_AHEAD if wake_time else None
    due_soon = awake_from is not None and awake_from <= tx.now
    times = (
        wake_time,
        awake_from,
        *(wait.until for wait in waits),
        *(going_stale if waits else ()),
    )
    return Outlook(
        min((time for time in times if time and time > tx.now), default=None),
        due_soon or any(wait.code not in INTERVENTION_WAITS for wait in waits),
    )


def explained(tx: Transaction, found: Iterable[Stored]) -> list[Task]:
    """Return the tasks, with a freshly computed `wait_reason` on each one that waits."""
    found = list(found)
    waits = _waits_of(tx, {stored.lane for stored in found if stored.lane})
    for stored in found:
        task = stored.task
        if task.HasField("cancel_time"):
            continue
        if away := _absence_under(tx, task):
            task.wait_code, task.wait_reason = away.code, away.reason
        elif task.HasField("attachment") and task.state == task_pb2.TASK_STATE_PAUSED:
            task.wait_reason = attachment_text(task, tx.now)
        elif task.state == task_pb2.TASK_STATE_NEEDS_INPUT:
            task.wait_reason = f"it asks: {task.pending_approval.title}"
        elif task.pause.state == pause_pb2.PAUSE_STATE_PAUSED:
            task.wait_reason = f"paused {pause_text(task.pause, tx.now)}"
        elif task.state == task_pb2.TASK_STATE_QUEUED:
            lane = stored.lane
            wait = waits.get(Shape.from_key(lane)) if lane else saving.hold_on(tx, task)
            task.wait_code = wait.code if wait else task.wait_code
            task.wait_reason = wait.reason if wait else "its turn has just come"
    return [stored.task for stored in found]


def described(tx: Transaction, id: str) -> Task:
    return with_etag(explained(tx, [tasks.get_stored(tx.db, id)])[0])


def _waits_of(tx: Transaction, keys: Iterable[str]) -> Mapping[Shape, Wait]:
    asked = {lane.shape: lane for key in keys if (lane := lanes.find(tx.db, key))}
    if not asked:
        return {}
    queue = lanes.queue(tx.db)
    return plan(queue.lanes, tx.world(queue.shapes), asked, queue.groups).waits


def _absence_under(tx: Transaction, task: Task) -> Wait | None:
    entry = tx.machines.get(task.machine) if task.state in UNDER_WAY else None
    if entry and entry.trouble and task.state == task_pb2.TASK_STATE_STARTING:
        delay = entry.trouble.delays.get(task.id)
        return Wait(task_pb2.WAIT_CODE_CLUSTER, delay) if delay else None
    if not entry or entry.connection:
        return None
    known = entry.machine
    away = MachineState(known.name, 0, connected=False)
    return absence(replace(away, own=known.own, sleeps=known.sleeps, pool=known.pool))


def _end_what_ran_out(tx: Transaction) -> None:
    for task in tasks.due(tx.db, tx.now):
        if task.state == task_pb2.TASK_STATE_QUEUED:
            saving.reconsider(tx, task)
        else:
            pausing.lift(tx, task, ran_out=True)


def _release_desktops(tx: Transaction, shape: Shape) -> None:
    for waiter in list(lanes.find(tx.db, shape.key) or ()):
        saving.release_desktop(tx, str(waiter.task_id))
        saving.reconsider(tx, tasks.get(tx.db, waiter.task_id))


def _relieve_memory(tx: Transaction, world: World) -> bool:
    """Evict or thaw tasks on machines that are short of memory. Return whether any was."""
    steps = [step for machine in world.machines if (step := plan_eviction(machine, world))]
    for step in steps:
        match step:
            case Eviction():
                pausing.evict(tx, str(step.task_id), step.reason)
            case Thaw():
                note = "Thawed, since nothing else runs that could give memory back."
                placing.thaw(tx, tasks.get(tx.db, step.task_id), note)
    return bool(steps)
