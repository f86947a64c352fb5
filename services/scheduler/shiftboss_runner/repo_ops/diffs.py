"""Serves a task's diff in pages, all from one snapshot that is taken for the first page."""

import asyncio
import os
import re
import secrets
from dataclasses import dataclass
from typing import BinaryIO

from shiftboss.internal.runner.v1.repo_ops_pb2 import BranchStatus, RepoOp, RepoOpResult
from shiftboss.scheduler.v1.work_pb2 import Changes
from shiftboss_common.contracts.task_states import is_archived
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_common.text.units import MIB
from shiftboss_runner.repo_ops import earlier_diffs, merge_status
from shiftboss_runner.repo_ops.diff_pages import Page, paginate
from shiftboss_runner.repos.history import branch_status
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import Work

PAGE_BYTES = MIB
_MOST_KEPT = 16
_KEPT_SECONDS = 3600  # A person may be reading it in a pager.
# A cursor only names a cached diff, so a forged cursor cannot read any other file.
_CURSOR = re.compile(r"([0-9a-f]{32}) ([0-9]{1,15})")


@dataclass(frozen=True)
class _Kept:
    owner: str
    file: BinaryIO  # Unlinked, so it disappears when the runner exits, even by a crash.
    pages: list[Page]
    expiry: asyncio.TimerHandle


async def commit_for(git: Git, head: str, tree: str) -> str:
    """Return `head` if it has this tree, or else a child that has, the same on every machine."""
    if await git.tree_of(head) == tree:
        return head
    return await git.as_shiftboss().with_fixed_dates().commit(tree, [head], "Uncommitted work\n")


class Diffs:
    def __init__(self, repos: Repos) -> None:
        self._repos = repos
        self._kept: dict[str, _Kept] = {}

    async def page(self, work: Work, op: RepoOp) -> RepoOpResult:
        if op.cursor:
            return self._page(*self._place_of(work, op.cursor))
        status, commit = await self._take_snapshot(work, op)
        if op.without_patch:
            return RepoOpResult(commit=commit, branch_status=status)
        file = await self._write(work, op, status, commit)
        pages = await asyncio.to_thread(paginate, file.fileno(), PAGE_BYTES)
        name = secrets.token_hex(16)
        expiry = asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._forget, name)
        self._kept[name] = _Kept(work.key, file, pages, expiry)
        first = self._page(name, 0)
        first.commit = commit
        first.branch_status.changes.CopyFrom(status.changes)
        if not first.next_cursor:
            self._forget(name)
        elif len(self._kept) > _MOST_KEPT:
            self._forget(next(iter(self._kept)))
        return first

    def close(self) -> None:
        for name in list(self._kept):
            self._forget(name)

    async def _take_snapshot(self, work: Work, op: RepoOp) -> tuple[BranchStatus, str]:
        git, known = self._repos.git(work), work.task.changes
        start, head = await branch_status.span(git, work)
        end = await self._repos.snapshot(work) or await git.tree_of(head)
        if end == await git.tree_of(start) and await merge_status.had_other_work(git, work):
            # The worktree was recreated from the base after a merge, so show the merged work.
            start, head = known.start_commit, known.head_commit
            end = await git.tree_of(head)
        commit = await commit_for(git, head, end)
        if not is_archived(work.task):
            # This one is kept too, since a look at it is recorded only afterwards.
            await earlier_diffs.keep(git, work, head, [commit, *op.seen_commits])
        return BranchStatus(changes=Changes(start_commit=start, head_commit=head)), commit

    async def _write(self, work: Work, op: RepoOp, status: BranchStatus, commit: str) -> BinaryIO:
        git, start = self._repos.git(work), status.changes.start_commit
        if op.HasField("since"):
            start = await earlier_diffs.tree_before(git, work, op.since, start, commit)
        await branch_status.count(git, status, start, commit)
        await self._repos.describe_uncommitted(work, status.changes)
        with self._repos.scratch() as folder:
            options = ("-r", "--patch", "--find-renames", f"--output={folder / 'patch'}")
            await git("diff-tree", *options, start, commit)
            return (folder / "patch").open("rb")

    def _place_of(self, work: Work, cursor: str) -> tuple[str, int]:
        match = _CURSOR.fullmatch(cursor)
        kept = self._kept.get(match[1]) if match else None
        if match and kept and kept.owner == work.key and int(match[2]) < len(kept.pages):
            return match[1], int(match[2])
        raise FailedPrecondition(
            "The rest of that diff is not kept any more; ask for it again from its start.",
            reason="DIFF_EXPIRED",
        )

    def _page(self, name: str, index: int) -> RepoOpResult:
        kept = self._kept[name]
        page = kept.pages[index]
        return RepoOpResult(
            patch=os.pread(kept.file.fileno(), page.size, page.offset).decode(errors="replace"),
            split_file=page.split_file,
            next_cursor=f"{name} {index + 1}" if index + 1 < len(kept.pages) else "",
        )

    def _forget(self, name: str) -> None:
        kept = self._kept.pop(name)
        kept.expiry.cancel()
        kept.file.close()
