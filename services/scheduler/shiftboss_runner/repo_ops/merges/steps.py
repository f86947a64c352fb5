"""What a plan and a landing share: access to each entry's work, and the report of its problem."""

import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass

from shiftboss.internal.runner.v1.repo_ops_pb2 import MergeEntry, MergeStep, RepoOp
from shiftboss_common.contracts.task_secrets import secrets_of
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.rpc.links import Link
from shiftboss_common.text.masking import Masker, current_masker
from shiftboss_common.text.plain import encodable
from shiftboss_runner.repo_ops import syncing
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import Work
from shiftboss_runner.sync.transfers import Transfer

_PROBLEM_CHARACTERS = 2000


@dataclass(frozen=True)
class Batch:
    """The entries of one operation."""

    repos: Repos
    server: Link
    op: RepoOp

    def first_work(self) -> Work:
        """Return the first entry's work, which names the repository and the base of all."""
        work = self._work_of(self.op.entries[0])
        if not work.has_repository:
            raise FailedPrecondition(
                f"{work.repository} is no git repository any more; put it back.",
                reason="NO_REPOSITORY",
            )
        return work

    @contextlib.asynccontextmanager
    async def opened(self, given: MergeEntry) -> AsyncIterator[Work]:
        """Hold an entry's task lock, and yield its work once this machine has it."""
        async with self.repos.task_lock(given.task.id):
            work = await self.repos.recover(self._work_of(given))
            if given.depot.fetch:
                work = await syncing.fetch(Transfer(self.repos, self.server, work))
            yield work

    def _work_of(self, given: MergeEntry) -> Work:
        return self.repos.work_of(given.task, self.op.repository, given.depot)


def masker_for(entries: Sequence[MergeEntry]) -> Masker:
    return Masker(secret for entry in entries for secret in secrets_of(entry.task))


@contextlib.contextmanager
def problem_into(step: MergeStep) -> Iterator[None]:
    """Make a refusal the problem of one entry, so that the others go on."""
    try:
        yield
    except FailedPrecondition as error:
        step.Clear()
        step.problem = shortened(str(error))
        step.problem_reason = error.reason or "GIT_FAILED"


def shortened(problem: str) -> str:
    return encodable(current_masker.get().mask_excerpts(problem)[:_PROBLEM_CHARACTERS])
