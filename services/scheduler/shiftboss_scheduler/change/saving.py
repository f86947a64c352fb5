"""Saves a task, and works out its place in the queue: in a lane, under a hold, or not queued."""

from shiftboss.internal.runner.v1.repo_ops_pb2 import REPO_OP_KIND_SEND
from shiftboss.scheduler.v1 import pause_pb2, scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.approval_pb2 import Approval
from shiftboss.scheduler.v1.column_pb2 import COLUMN_DONE, COLUMN_NEXT
from shiftboss.scheduler.v1.scheduler_pb2 import TaskEventKind
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_WORKTREE
from shiftboss_common.contracts import sandboxing
from shiftboss_common.contracts.following import is_watched
from shiftboss_common.contracts.task_states import (
    TASK_LEVEL_WAITS,
    is_auxiliary,
    is_merge_check,
    is_reviewer,
)
from shiftboss_scheduler.change import merge_entries, preview_stops, repo_queue
from shiftboss_scheduler.change.event_log import Step
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide import board, holds, memory
from shiftboss_scheduler.decide.memory import Likeness
from shiftboss_scheduler.decide.model import SHELL, Basis, Shape, Wait
from shiftboss_scheduler.store import (
    cards,
    claims,
    dependencies,
    events,
    handovers,
    lanes,
    peaks,
    runs,
    schedules,
    tasks,
)
from shiftboss_scheduler.store.claims import Claim
from shiftboss_scheduler.store.tasks import Place

_NEWS_FOR_MERGES = (
    scheduler_pb2.TASK_EVENT_KIND_ENDED,
    scheduler_pb2.TASK_EVENT_KIND_REQUEUED,
    scheduler_pb2.TASK_EVENT_KIND_ARCHIVED,
)
_NEWS_FOR_REVIEWS = (*_NEWS_FOR_MERGES, scheduler_pb2.TASK_EVENT_KIND_REVIEWED)
_CODES_OF_STATES = {
    task_pb2.TASK_STATE_PAUSED: task_pb2.WAIT_CODE_PAUSED,
    task_pb2.TASK_STATE_NEEDS_INPUT: task_pb2.WAIT_CODE_NEEDS_INPUT,
}


def record(
    tx: Transaction,
    task: Task,
    kind: TaskEventKind.ValueType,
    note: str = "",
    approval: Approval | None = None,
) -> None:
    """Save a task together with an event for the change."""
    new = kind == scheduler_pb2.TASK_EVENT_KIND_CREATED
    if task.orchestrator or is_auxiliary(task):
        task.ClearField("column")
    elif new:
        task.column = task.column or COLUMN_NEXT
    else:
        _move_card(tx, task, kind)
    preview_stops.stop_if_in_the_way(tx, task)
    tasks.save(tx.db, task, _place_for(tx, task), new=new)
    events.add(tx.db, kind, task, note, tx.now, approval)
    tx.steps.append(Step(kind, task.id, task.state, task.machine))
    if is_watched(task):
        tx.changed_pull_requests.add(task.id)
    if kind in _NEWS_FOR_MERGES and task.checkout == CHECKOUT_WORKTREE:
        merge_entries.wake(tx, task.project)
    if kind == scheduler_pb2.TASK_EVENT_KIND_ENDED and task.trigger.schedule:
        schedules.wake(tx.db, task.trigger.schedule)
        tx.schedules_changed = True
    if kind in _NEWS_FOR_REVIEWS and (task.reviewer or task.attempts.tasks or is_reviewer(task)):
        tx.review_news.append((kind, Task.FromString(task.SerializeToString())))


def reconsider(tx: Transaction, task: Task) -> None:
    """Save a task whose hold may have changed. Add an event only if it has a new wait code."""
    before = task.wait_code
    tasks.save(tx.db, task, _place_for(tx, task))
    if task.wait_code not in (before, task_pb2.WAIT_CODE_UNSPECIFIED):
        events.add(tx.db, scheduler_pb2.TASK_EVENT_KIND_WAITING, task, "", tx.now)


def hold_on(tx: Transaction, task: Task) -> Wait | None:
    hold = holds.hold(task, dependencies.states(tx.db, task.after), tx.now)
    claim = claims.get(tx.db, task.id) if task.desktop and not hold else None
    return holds.desktop_wait(claim.desktop) if claim and claim.wanted and not claim.ready else hold


def can_travel(task: Task) -> bool:
    return task.checkout == CHECKOUT_WORKTREE and not task.travel_problem


def unsent_on(tx: Transaction, task: Task) -> str:
    """Return the machine that has code of the task's which the server lacks, or "".

    If that machine has been removed or renamed, return the task's home.
    """
    known = not task.unsent_machine or task.unsent_machine in tx.machines
    return task.unsent_machine if known else tx.home_of(task)


def release_desktop(tx: Transaction, task_id: str) -> None:
    """Ask for a task's desktop to be stopped. The task claims it again when it could next start."""
    claims.save(tx.db, task_id, Claim(wanted=False))
    tx.claims_changed = True


def learn_peak(tx: Transaction, task: Task, *, whole_run: bool) -> None:
    """Record a run's peak memory, and update the bookings of similar queued tasks."""
    if task.orchestrator or is_reviewer(task):  # They build nothing.
        return
    likeness = Likeness.of(task)
    relative = Likeness(likeness.project, likeness.agent, likeness.program, "any other")
    before = peaks.of(tx.db, likeness)
    if not whole_run and task.peak_memory_bytes <= memory.estimate(likeness, before, tx.policy)[0]:
        return  # A run that was cut short can only show that the booking was too low.
    after = {
        key: [*before.get(key, ()), task.peak_memory_bytes][-memory.PEAKS_KEPT :]
        for key in (likeness.key, likeness.family_key)
    }
    for key, recent in after.items():
        peaks.save(tx.db, key, recent)
    for like, prefix in ((relative, likeness.family_key), (likeness, likeness.key)):
        if memory.estimate(like, before, tx.policy) != memory.estimate(like, after, tx.policy):
            rebook(tx, prefix)
            break


def rebook(tx: Transaction, prefix: str = "") -> None:
    """Recompute the bookings of the queued tasks whose likeness key starts with `prefix`."""
    for kin, key, shape in lanes.alike(tx.db, prefix):
        if (fresh := _estimated(tx, shape, Likeness.from_key(key))) != shape:
            lanes.move(tx.db, kin, shape, fresh)


def _move_card(tx: Transaction, task: Task, kind: TaskEventKind.ValueType) -> None:
    """Move a task's card to the column that an event calls for. The caller saves the task."""
    revived = (
        kind == scheduler_pb2.TASK_EVENT_KIND_REQUEUED
        and task.column == COLUMN_DONE
        and tasks.get(tx.db, task.id).HasField("end_time")
    )
    column = board.column_after(task, kind, revived=revived)
    cards.move(tx.db, task, column, pause_pb2.ACTOR_SCHEDULER, tx.now)


def _place_for(tx: Transaction, task: Task) -> Place:
    """Return the task's place in the queue, and set its wait code.

    A task that goes into a lane gets its wait code from the next scheduling pass.
    """
    claim = _settle_claim(tx, task) if task.desktop else None
    if task.state != task_pb2.TASK_STATE_QUEUED or task.HasField("cancel_time"):
        task.wait_code = _CODES_OF_STATES.get(task.state, task_pb2.WAIT_CODE_UNSPECIFIED)
        return Place(wake_time=holds.pause_end(task.pause))
    if len(tx.machines) > 1 and can_travel(task) and (holder := unsent_on(tx, task)):
        repo_queue.ensure(tx, REPO_OP_KIND_SEND, task.id, holder)
    if hold := hold_on(tx, task):
        task.wait_code = hold.code
        return Place(wake_time=hold.until)
    # Clear the old hold's code, or a second end in this commit would release an `after_any` task
    # again.
    if task.wait_code in TASK_LEVEL_WAITS:
        task.wait_code = task_pb2.WAIT_CODE_UNSPECIFIED
    shape, wake_time = shape_of(tx, task, claim), holds.last_start(task)
    if shape.frozen_on:
        return Place(shape.key, None, wake_time)
    if task.orchestrator or (is_reviewer(task) and not task.memory_bytes):
        # These build nothing, so the peaks of their project's tasks do not apply.
        usual = memory.booked_at(shape, tx.policy.settings.memory_for(task.agent), Basis.DEFAULT)
        return Place(usual.key, None, wake_time)
    if task.memory_bytes:
        declared = memory.booked_at(shape, task.memory_bytes, Basis.DECLARED)
        return Place(declared.key, None, wake_time)
    likeness = Likeness.of(task)
    return Place(_estimated(tx, shape, likeness).key, likeness.key, wake_time)


def shape_of(tx: Transaction, task: Task, claim: Claim | None = None) -> Shape:
    """Return everything that decides where a task may start, except its booking."""
    run = runs.of_task(tx.db, task.id) if task.run_count else None
    move, begun = task.relocation, bool(task.agent_conversation_id)
    adds_none = is_auxiliary(task) or task.default_checkout
    desktop_machine = claim.desktop.machine if claim else ""
    leaves = [move.from_machine] if move.from_machine else []
    return Shape(
        priority=task.priority,
        pause_ran_out=task.pause.ran_out,
        skip_queue=task.skip_queue and not task.run_count,
        workspace=task.workspace,
        project=task.project,
        needs=tuple(task.needs),
        heavy=task.heavy,
        memory_limit=task.memory_limit_bytes,
        frozen_on=run.machine if run and run.frozen else "",
        pinned_to=move.to_machine or task.pinned_machine or desktop_machine,
        home=task.origin_machine,
        travels=can_travel(task),
        unsent_on=unsent_on(tx, task) if can_travel(task) else "",
        history_on=handovers.get(tx.db, task.id).history_machine if begun else None,
        moving=bool(leaves),
        passed_over=tuple(sorted({*task.passed_over_machines, *leaves})),
        lacks_desktop=task.desktop and not (claim and claim.ready),
        holds_desktop=bool(claim and claim.ready),
        agents=_agents_for(task),
        begun=begun,
        parked=task.pause.cause == pause_pb2.PAUSE_CAUSE_USAGE_LIMIT,
        adds_review=task.checkout == CHECKOUT_WORKTREE and not (task.run_count or adds_none),
        orchestrator=task.orchestrator,
        merge_check=is_merge_check(task),
        sandbox=sandboxing.mode_of(task),
    )


def _settle_claim(tx: Transaction, task: Task) -> Claim | None:
    """Update a task's desktop claim, and return it unless it was given up.

    An ended task loses its claim. The desktop of a task that cannot use it now is stopped.
    """
    if (claim := claims.get(tx.db, task.id)) is None:
        return None
    if task.HasField("end_time"):
        claims.remove(tx.db, task.id)
        task.desktop_id, tx.claims_changed = "", True
        return None
    run = runs.of_task(tx.db, task.id)
    # A command that is frozen for memory can be thawed at any moment, with no queueing.
    in_use = run and (not run.frozen or run.for_memory)
    queued = task.state == task_pb2.TASK_STATE_QUEUED
    waits_for_it = queued and not holds.hold(task, dependencies.states(tx.db, task.after), tx.now)
    if claim.wanted and not (in_use or waits_for_it):
        release_desktop(tx, task.id)
        return None
    return claim


def _agents_for(task: Task) -> tuple[str, ...]:
    if task.agent == SHELL:
        return ()
    return (task.agent, *task.fallback_agents)


def _estimated(tx: Transaction, shape: Shape, likeness: Likeness) -> Shape:
    return memory.booked_at(shape, *memory.estimate(likeness, peaks.of(tx.db, likeness), tx.policy))
