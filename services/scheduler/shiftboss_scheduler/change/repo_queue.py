"""Adds jobs to the queue of repository operations, and defines what handles each kind of job.

A job only names its subject. Its handler reads the present state when the job begins, so a job that
has become obsolete, or that is repeated after a crash, does no harm.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOp, RepoOpKind, RepoOpResult
from shiftboss.scheduler.v1.work_pb2 import Chore
from shiftboss_common.backoff import Backoff
from shiftboss_common.times import to_timestamp
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import repo_jobs
from shiftboss_scheduler.store.repo_jobs import ANY_MACHINE, Job

# For a failure that usually passes, such as a lost connection.
RETRY_DELAY = timedelta(minutes=1)
# For a failure that usually needs a person, such as a hook that fails.
_GROWING_DELAY = Backoff(timedelta(seconds=10), timedelta(minutes=30))


@dataclass(frozen=True)
class Attempt:
    """One repository operation, and the jobs that it serves."""

    op: RepoOp
    jobs: list[Job]


@dataclass(frozen=True)
class Handler:
    # Returns the attempts for jobs that are due, and removes the jobs that need none. A job that it
    # leaves alone is offered again when the queue next changes.
    begin: Callable[[Transaction, Sequence[Job]], Sequence[Attempt]]
    # Records an attempt's result, and removes or postpones its jobs.
    finish: Callable[[Transaction, Attempt, RepoOpResult], None]
    # How many of its operations one machine gets at a time.
    at_once: int = 1000
    # Tells whoever waits that an attempt cannot be sent, since its machine is away.
    report_wait: Callable[[Transaction, Attempt], None] | None = None


def add(
    tx: Transaction, kind: RepoOpKind.ValueType, subject: str | int, machine: str = ANY_MACHINE
) -> None:
    repo_jobs.add(tx.db, Job(machine, int(subject), kind))
    tx.repo_jobs_changed = True


def ensure(tx: Transaction, kind: RepoOpKind.ValueType, subject: str | int, machine: str) -> None:
    repo_jobs.ensure(tx.db, Job(machine, int(subject), kind))
    tx.repo_jobs_changed = True


def remove(tx: Transaction, job: Job) -> None:
    repo_jobs.remove(tx.db, job)
    tx.repo_jobs_changed = True


def retry(tx: Transaction, job: Job, delay: timedelta = RETRY_DELAY) -> None:
    repo_jobs.postpone(tx.db, job, tx.now + delay)
    tx.repo_jobs_changed = True


def retry_visibly(tx: Transaction, job: Job, shown: Chore, problem: str, what: str) -> str:
    """Retry a job whose failures its task shows, and return a note if the problem is a new one."""
    note = "" if problem == shown.problem else f"{what} failed, and will be tried again. {problem}"
    shown.problem = problem
    shown.failure_count += 1
    delay = _GROWING_DELAY.delay(shown.failure_count)
    shown.retry_time.CopyFrom(to_timestamp(tx.now + delay))
    retry(tx, job, delay)
    return note
