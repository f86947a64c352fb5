"""Reconciles tasks' claims on desktops with the desktops that exist."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass

from shiftboss.desktops.v1 import desktops_pb2
from shiftboss.desktops.v1.desktops_pb2 import Desktop
from shiftboss.scheduler.v1 import scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts import sandboxing
from shiftboss_scheduler.change import lifecycle, saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.fleet.registry import own_name
from shiftboss_scheduler.store import claims, runs, tasks
from shiftboss_scheduler.store.claims import Claim

_DOWN = (desktops_pb2.DESKTOP_STATE_STOPPING, desktops_pb2.DESKTOP_STATE_STOPPED)


class Verb(enum.Enum):
    CREATE = enum.auto()
    START = enum.auto()
    STOP = enum.auto()
    DELETE = enum.auto()


@dataclass(frozen=True)
class Step:
    verb: Verb
    desktop: Desktop


def ask(tx: Transaction, task: Task) -> None:
    claims.ask(tx.db, task.id)
    tx.claims_changed = True
    saving.reconsider(tx, task)


def compare(tx: Transaction, found: Iterable[Desktop]) -> list[Step]:
    """Update the tasks from their desktops, and return the calls for the desktops service."""
    # Match by id, so that a desktop from before an edit or a retry is not taken for the task's.
    unclaimed = {d.id: d for d in found if d.state != desktops_pb2.DESKTOP_STATE_DELETING}
    steps = []
    for id, claim in claims.all_claims(tx.db).items():
        task = tasks.get(tx.db, id)
        desktop = unclaimed.get(task.desktop_id, Desktop())
        if desktop.id and _is_outdated(tx, task, desktop):
            desktop = Desktop()
        if task.desktop_id != desktop.id or (claim.wanted and desktop != claim.desktop):
            _apply_desktop(tx, task, claim, desktop)
        if latest := claims.get(tx.db, id):
            unclaimed.pop(desktop.id, None)
            if verb := _verb_for(task, latest, desktop):
                steps.append(Step(verb, desktop if desktop.id else _desktop_for(tx, task)))
    return [*(Step(Verb.DELETE, desktop) for desktop in unclaimed.values()), *steps]


def adopt(tx: Transaction, asked: Desktop, id: str) -> None:
    """Assign a newly created desktop to its task, if the task still wants such a desktop."""
    if not claims.get(tx.db, asked.task):
        return
    if _desktop_for(tx, task := tasks.get(tx.db, asked.task)) == asked:
        task.desktop_id = id
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED)


def refuse(tx: Transaction, task_id: str, cause: str) -> None:
    """Fail a queued task whose desktop cannot be provided. Do nothing if it is not queued."""
    task = tasks.get(tx.db, task_id)
    if task.state != task_pb2.TASK_STATE_QUEUED:
        return
    claims.remove(tx.db, task_id)  # The task's next start then gets a new desktop.
    task.desktop_id, tx.claims_changed = "", True
    if runs.of_task(tx.db, task_id):
        # This is a frozen command, which cannot switch to another display.
        task.desktop = False
        note = f"Its desktop failed, so it goes on without one. {cause}"
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED, note)
    else:
        task.failure_code = task_pb2.FAILURE_CODE_DESKTOP_FAILED
        lifecycle.fail(tx, task, f"Its desktop failed. {cause}", was_running=False)


def _apply_desktop(tx: Transaction, task: Task, claim: Claim, desktop: Desktop) -> None:
    if claim.wanted:
        claims.save(tx.db, task.id, Claim(True, desktop))
    if task.desktop_id != desktop.id:
        task.desktop_id = desktop.id
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED)
    else:
        saving.reconsider(tx, task)
    if desktop.state == desktops_pb2.DESKTOP_STATE_FAILED:
        refuse(tx, task.id, desktop.state_message)
    elif desktop.id and task.pinned_machine not in ("", desktop.machine):
        refuse(
            tx, task.id, f"Desktops are on {desktop.machine}; pin the task there, or not at all."
        )


def _verb_for(task: Task, claim: Claim, desktop: Desktop) -> Verb | None:
    if not claim.wanted:
        if desktop.state == desktops_pb2.DESKTOP_STATE_FAILED:
            return Verb.DELETE  # Otherwise the old failure would fail the task when it resumes.
        return Verb.STOP if desktop.id and desktop.state not in _DOWN else None
    if task.state != task_pb2.TASK_STATE_QUEUED:
        return None  # A desktop that a person stops under a running task stays stopped.
    if not desktop.id:
        return Verb.CREATE
    return Verb.START if desktop.state == desktops_pb2.DESKTOP_STATE_STOPPED else None


def _is_sandboxed(tx: Transaction, task: Task) -> bool:
    own = tx.machines.get(own_name(tx.machines))  # The only machine that has desktops.
    return sandboxing.is_sandboxed(task, enabled=not own or sandboxing.is_enabled_on(own.machine))


def _is_outdated(tx: Transaction, task: Task, desktop: Desktop) -> bool:
    """Return whether a task is to start with a sandbox that its desktop was not made for."""
    starts_anew = task.state == task_pb2.TASK_STATE_QUEUED and not runs.of_task(tx.db, task.id)
    return starts_anew and desktop.sandboxed != _is_sandboxed(tx, task)


def _desktop_for(tx: Transaction, task: Task) -> Desktop:
    options = task.desktop_options
    return Desktop(
        task=task.id,
        sandboxed=_is_sandboxed(tx, task),
        screen_width=options.screen_width,
        screen_height=options.screen_height,
        enabled_packages=options.enabled_packages,
        enabled_skills=options.enabled_skills,
    )
