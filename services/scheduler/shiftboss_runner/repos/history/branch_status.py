"""Computes a task's branch status: what it changed, and from which commit that is counted."""

import tempfile
from dataclasses import replace
from pathlib import Path

from shiftboss.internal.runner.v1.repo_ops_pb2 import BranchStatus
from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import encodable
from shiftboss_common.text.units import KIB
from shiftboss_runner.repos.history import earlier_work, folded_facts
from shiftboss_runner.repos.merging import conflicts
from shiftboss_runner.repos.work import HEADS, Facts, Work, base_tips

_MAX_PATHS = 1000
_MAX_PATH_BYTES = 100 * KIB
_MAX_UNRESOLVED_PATHS = 100
JOINED = "What a task's changes are counted from"


async def compute(git: Git, work: Work, worktree: str) -> BranchStatus:
    found = BranchStatus(base=work.task.base, branch=work.task.branch, worktree=worktree)
    found.notes.extend(work.notes)
    start, head = await span(git, work)
    found.changes.start_commit, found.changes.head_commit = start, head
    if start != head:
        await count(git, found, start, head)
        unresolved = await conflicts.unresolved(git, work, head)
        found.changes.unresolved_paths.extend(map(encodable, unresolved[:_MAX_UNRESOLVED_PATHS]))
    return found


async def count(git: Git, found: BranchStatus, start: str, end: str) -> None:
    """Fill in the size and the paths of what differs between two commits or trees."""
    changes = found.changes
    options = ("-r", "--numstat", "--find-renames", "-z")
    fields, room = iter((await git("diff-tree", *options, start, end)).fields), _MAX_PATH_BYTES
    for field in fields:
        added, removed, path = field.split("\t", 2)
        changes.file_count += 1
        if added != "-":  # Else it is binary.
            changes.added_lines += int(added)
            changes.removed_lines += int(removed)
        for name in map(encodable, [path] if path else [next(fields), next(fields)]):
            room -= len(name.encode())
            if room >= 0 and len(found.paths) < _MAX_PATHS:
                found.paths.append(name)


async def span(git: Git, work: Work, *, just_saved: bool = False) -> tuple[str, str]:
    """Return the start and head commits of the task's changes, and record them in its refs."""
    facts, task = await Facts.read(git, work), work.task
    head = await git.commit_of(f"{HEADS}{task.branch}") or facts.head
    if not facts.head:
        if folded := await folded_facts.read(git, work):
            return folded.start, folded.head
        return (task.changes.start_commit, task.changes.head_commit) if not head else (head, head)
    if head == facts.head:
        return facts.start, head
    bases = await base_tips(git, task.base)
    shared = (await git("merge-base", head, *bases, check=False)).text if bases else ""
    if shared != head:
        start = await _start(git, work, facts, shared, head)
    elif just_saved and facts.start == facts.head:
        start = head  # The branch has no commits of its own, and only caught up with the base.
    else:
        # The branch was merged, so the merge base is no guide to its start.
        return facts.start, head
    orders = [f"update {work.refs}start {start}", f"update {work.refs}head {head}"]
    if start != facts.start and facts.start != facts.head:
        # The base may have taken commits of the task's by a merge that nobody has reported.
        taken = (await git("merge-base", start, facts.head, check=False)).text
        if taken and await git.contains(taken, facts.start):
            orders += earlier_work.orders(work, facts.start, taken)
    await git.change_refs(*orders)
    return start, head


async def orders_after_merging(git: Git, work: Work, merged: str, head: str) -> list[str]:
    """Return the commands that keep a merged commit's changes from counting as the task's."""
    start = await _start(git, work, await Facts.read(git, work), merged, head)
    return [f"update {work.refs}start {start}", f"update {work.refs}head {head}"]


async def foreign_orders(git: Git, work: Work, start: str, tip: str) -> list[str]:
    """Return the commands that mark what an outdated start has, and the base's `tip` lacks."""
    return [f"update {work.refs}foreign/{c} {c}" for c in await _lacking(git, tip, start)]


async def _start(git: Git, work: Work, facts: Facts, shared: str, head: str) -> str:
    """Return the commit to count changes from. `shared` is the merge base of branch and base."""
    # The start stays while the branch has it, even if the base has dropped it since.
    start = facts.root if await _lacking(git, head, facts.start) else facts.start
    if not shared or shared == start:
        return start
    if await _lacking(git, head, start):
        return shared
    # A shared commit is no start if one side has it only in its history, and not in its files:
    # the base has reverted it, or an update left it out of the branch.
    if await git.contains(facts.head, shared) and (
        work.task.changes.revert_commit
        or await git.refs(f"--contains={shared}", f"{work.refs}foreign/")
    ):
        return start
    if not await _lacking(git, shared, start):
        return shared
    if await git.contains(start, shared):
        return start
    # The branch has a start that the base lacks, and has merged a newer base. Exclude both.
    fixed = git.as_shiftboss().with_fixed_dates()
    tree, conflicting = await git.merged_tree(start, shared)
    if conflicting:
        tree = await with_files_of(git, tree, shared, conflicting)
    return await fixed.commit(tree, [start, shared], f"{JOINED}\n")


async def _lacking(git: Git, commit: str, start: str) -> list[str]:
    """Return the start if `commit` lacks it or, for a start that `_start` made, such parts."""
    if await git.contains(commit, start):
        return []
    shown = await git("rev-list", "-1", "--no-commit-header", "--format=%P%n%s", start)
    parents, _, subject = shown.text.partition("\n")
    if subject != JOINED:
        return [start]
    return [part for parent in parents.split() for part in await _lacking(git, commit, parent)]


async def with_files_of(git: Git, tree: str, commit: str, paths: list[str]) -> str:
    """Return the tree with these paths as they are in the commit."""
    with tempfile.TemporaryDirectory() as folder:
        files = replace(git, index=Path(folder, "index"))
        await files("read-tree", tree)
        await files("--literal-pathspecs", "reset", "-q", commit, "--", *paths)
        return (await files("write-tree")).text
