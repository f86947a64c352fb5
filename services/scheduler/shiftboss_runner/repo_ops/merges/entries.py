"""An entry of the merge queue, and what it does to a commit of the base."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.repo_ops import landings
from shiftboss_runner.repo_ops.landings import Landing
from shiftboss_runner.repos.history import earlier_work, squashes
from shiftboss_runner.repos.history.branch_status import JOINED
from shiftboss_runner.repos.work import Work, base_tips


class Tip(NamedTuple):
    commit: str
    tree: str


@dataclass(frozen=True)
class Entry:
    work: Work
    git: Git
    landings: list[Landing]
    in_effect: Landing | None  # The latest of them that the base contains.
    base: Tip

    @classmethod
    async def read(cls, git: Git, work: Work, base: Tip) -> "Entry":
        recorded = await landings.read(git, work)
        return cls(work, git, recorded, await landings.latest_in(git, recorded, base.commit), base)

    def with_head(self, commit: str) -> "Entry":
        work = self.work.having()
        work.task.merge.work.head_commit = commit
        return replace(self, work=work)

    @property
    def task(self) -> Task:
        return self.work.task

    @property
    def has_landed(self) -> bool:
        merge, last = self.task.merge, self.in_effect
        if not last or last.revert != merge.revert:
            return False
        same_work = not merge.revert and last.head == merge.work.head_commit
        return same_work or last.queued_at == merge.create_time.ToMicroseconds()

    @property
    def change(self) -> tuple[str, str]:
        """The two commits whose difference the entry makes."""
        merge, last = self.task.merge, self.in_effect
        if not merge.revert:
            return merge.work.start_commit, merge.work.head_commit
        if last and not last.revert and last.head == merge.work.head_commit:
            return last.after, last.before
        return merge.work.head_commit, merge.work.start_commit  # Merged by hand, or on a forge.

    async def applied_to(self, tip: Tip) -> tuple[str, list[str]]:
        """Return the tree of `tip` with this entry, and the paths that conflict."""
        if self.has_landed:
            return tip.tree, []
        tree, conflicts = await applied(self.git, *self.change, tip)
        if self.task.merge.revert and not conflicts:
            tree, conflicts = await self._without_earlier(Tip(self.base.commit, tree))
        if self.task.merge.revert and tree == tip.tree and not conflicts:
            raise FailedPrecondition(
                f"A revert of task {self.task.id} would change nothing: {self.task.base} lacks its"
                " work, or had it before the task landed. If it was merged on a forge, pull first.",
                reason="NO_CHANGES",
            )
        return tree, conflicts

    async def start_of_reverted(self, before: str, after: str) -> str:
        """Return the commit from which the task's head differs by all that its revert takes out.

        After each merge, a task's changes are counted anew, from a base that has its earlier work.
        The revert takes the base from `before` to `after`.
        """
        git, start = self.git, self.task.merge.work.start_commit
        had = await git.tree_of(start)
        tree, conflicts = await self._without_earlier(Tip(start, had))
        if conflicts:  # The later work has replaced those lines, so the head is the better guide.
            tree, conflicts = await git.applied(before, after, self.task.merge.work.head_commit)
        if conflicts or tree == had:
            return start
        return await git.as_shiftboss().with_fixed_dates().commit(tree, [start], f"{JOINED}\n")

    async def _without_earlier(self, tip: Tip) -> tuple[str, list[str]]:
        """Undo in `tip.tree` the merges of the task's earlier work, and return any conflicts."""
        git, tree = self.git, tip.tree
        for merged in await self._earlier():
            if await merged.is_in(git, tip.commit, tree):
                tree, conflicts = await git.applied(merged.after, merged.before, tree)
                if conflicts:
                    return tree, conflicts
        return tree, []

    async def _earlier(self) -> list["_Merged"]:
        """Return the merges of the task's earlier work, latest first."""
        git, head = self.git, self.task.merge.work.head_commit
        queued = await landings.since_revert(git, self.landings, self.base.commit)
        found = [_Merged(one.start, one.before, one.after) for one in queued if one.head != head]
        known = {head, *(landing.head for landing in self.landings)}
        spans = await earlier_work.read(git, self.work)
        if by_hand := [
            _Merged(start, start, end, True) for start, end in spans if end not in known
        ]:
            found += by_hand
            # Later work starts from a base with a longer history.
            depths = {one: int((await git("rev-list", "--count", one.start)).text) for one in found}
            found.sort(key=lambda one: -depths[one])
        return found


class _Merged(NamedTuple):
    """Work that began at `start`, and gave the base the changes from `before` to `after`."""

    start: str
    before: str
    after: str
    by_hand: bool = False

    async def is_in(self, git: Git, commit: str, tree: str) -> bool:
        if await git.contains(commit, self.after):
            return True
        # The base was rebased, or the work was squashed in.
        with_it, paths = await git.applied(self.before, self.after, tree)
        if paths and self.by_hand:  # The base may have changed the same lines since.
            return bool(await squashes.commit_with(git, self.before, self.after, commit, paths))
        return not paths and with_it == await git.tree_of(tree)


async def applied(git: Git, start: str, head: str, onto: Tip) -> tuple[str, list[str]]:
    """Like `Git.applied`, with fewer processes where no merge is needed, as along a chain."""
    before, after = (await git("rev-parse", f"{start}^{{tree}}", f"{head}^{{tree}}")).text.split()
    return (after, []) if before == onto.tree else await git.applied(start, head, onto.commit)


async def base_of(git: Git, work: Work) -> Tip:
    task = work.task
    if not (tips := await base_tips(git, task.base)):
        raise FailedPrecondition(
            f"{work.repository} has no branch {task.base} any more; make it again, or merge by"
            " hand.",
            reason="NO_BASE",
        )
    return Tip(tips[0], await git.tree_of(tips[0]))
