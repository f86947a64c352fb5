"""The queue of repository operations that must survive a restart, or an absent runner."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import Connection, delete, func, select, update

from shiftboss.internal.runner.v1.repo_ops_pb2 import REPO_OP_KIND_SEND, RepoOpKind
from shiftboss_common.db.prepared import Prepared
from shiftboss_common.times import from_micros, to_micros
from shiftboss_scheduler.store.tables import REPO_JOBS

# In place of a machine's name: the job's handler finds the machine when the job begins.
ANY_MACHINE = ""

_j = REPO_JOBS.c
_INSERT = "INSERT INTO repo_jobs VALUES (:machine, :subject, :kind, 0, 0) ON CONFLICT DO"
_ADD = Prepared(f"{_INSERT} UPDATE SET version = version + 1, due_time = 0")
_ENSURE = Prepared(f"{_INSERT} NOTHING")
_THIS_ONE = "machine = :machine AND subject = :subject AND kind = :kind AND version = :version"
_POSTPONE = Prepared(f"UPDATE repo_jobs SET due_time = :until WHERE {_THIS_ONE}")
_REMOVE = Prepared(f"DELETE FROM repo_jobs WHERE {_THIS_ONE}")
_JOBS = select(_j.machine, _j.subject, _j.kind, _j.version).order_by(_j.subject)


@dataclass(frozen=True)
class Job:
    machine: str
    subject: int  # The id of the task or, for a step of a merge queue, of the queue.
    kind: RepoOpKind.ValueType
    # Rises when the job is asked for again, so that an attempt in progress does not satisfy it.
    version: int = field(default=0, compare=False)


def add(db: Connection, job: Job) -> None:
    """Make the job due now, and again after any attempt that is in progress."""
    _ADD(db, vars(job))


def ensure(db: Connection, job: Job) -> None:
    """Add the job unless it is pending."""
    _ENSURE(db, vars(job))


def postpone(db: Connection, job: Job, until: datetime) -> None:
    _POSTPONE(db, vars(job) | {"until": to_micros(until)})


def remove(db: Connection, job: Job) -> None:
    _REMOVE(db, vars(job))


def machines_with_due(db: Connection, now: datetime) -> list[str]:
    return list(db.scalars(select(_j.machine).where(_j.due_time <= to_micros(now)).distinct()))


def due(db: Connection, machine: str, now: datetime, limit: int) -> list[Job]:
    query = _JOBS.where(_j.machine == machine, _j.due_time <= to_micros(now)).limit(limit)
    return [Job(*row) for row in db.execute(query)]


def next_due_time(db: Connection, after: datetime) -> datetime | None:
    micros = db.scalar(select(func.min(_j.due_time)).where(_j.due_time > to_micros(after)))
    return None if micros is None else from_micros(micros)


def any_due(db: Connection, kind: int, subjects: Collection[int], now: datetime) -> bool:
    these = _j.machine == ANY_MACHINE, _j.subject.in_(subjects), _j.kind == kind
    return db.execute(_JOBS.where(*these, _j.due_time <= to_micros(now))).first() is not None


def senders(db: Connection, first_task: str, last_task: str) -> list[str]:
    """Return the machines that have yet to send the code of a range of tasks."""
    these = _j.kind == REPO_OP_KIND_SEND, _j.subject.between(int(first_task), int(last_task))
    return list(db.scalars(select(_j.machine).where(*these).distinct()))


def postponed(db: Connection, now: datetime) -> list[Job]:
    return [Job(*row) for row in db.execute(_JOBS.where(_j.due_time > to_micros(now)))]


def rename_machine(db: Connection, former: str, name: str) -> None:
    renamed = update(REPO_JOBS).prefix_with("OR REPLACE").values(machine=name, due_time=0)
    db.execute(renamed.where(_j.machine == former))


def forget_machine(db: Connection, machine: str, kinds: Collection[int]) -> None:
    db.execute(delete(REPO_JOBS).where(_j.machine == machine, _j.kind.in_(kinds)))
