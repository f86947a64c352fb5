"""Notices about a machine that is lost or keeps crashing."""

from datetime import datetime

from sqlalchemy import Connection

from shiftboss_common.text.plain import one_line
from shiftboss_scheduler.notify import outbox, targets
from shiftboss_scheduler.notify.outbox import Notice

_DETAIL_CHARACTERS = 500


def lost(machine: str, detail: str, now: datetime) -> Notice:
    return Notice("machine_lost", now, {"machine": machine, "detail": detail})


def crashing(machine: str, process: str, detail: str, now: datetime) -> Notice:
    facts = {"machine": machine, "process": process, "detail": one_line(detail, _DETAIL_CHARACTERS)}
    return Notice("machine_crashing", now, facts)


def queue(db: Connection, notice: Notice) -> None:
    """Add a notice to every target's outbox. Targets that do not want it drop it unsent."""
    for target in targets.names(db):
        outbox.add(db, target, [notice])
