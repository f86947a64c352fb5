"""Lands entries: writes their history, records it, and then moves the base once."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shiftboss.internal.runner.v1.repo_ops_pb2 import BranchStatus, MergeStep, RepoOpResult
from shiftboss.scheduler.v1.work_pb2 import Changes
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.repo_ops import landings, merge_status
from shiftboss_runner.repo_ops.landings import Landing
from shiftboss_runner.repo_ops.merges import checkouts, entries, history, steps
from shiftboss_runner.repo_ops.merges.entries import Entry, Tip
from shiftboss_runner.repo_ops.merges.overwrites import UserFiles
from shiftboss_runner.repo_ops.merges.signing import Committer
from shiftboss_runner.repos import base_settings
from shiftboss_runner.repos.history import branch_status, folded_facts
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import HEADS, Facts, Work


@dataclass
class _Item:
    entry: Entry
    step: MergeStep
    status: BranchStatus
    tree: str = ""  # The base's, once it has this entry.
    commit: str = ""
    start: str = ""  # What the task's changes are counted from, once it has landed.


async def land(batch: steps.Batch) -> RepoOpResult:
    repos, first = batch.repos, batch.first_work()
    git, result = repos.git(first), RepoOpResult()
    base = await entries.base_of(git, first)
    items = []
    for given in batch.op.entries:
        with steps.problem_into(step := result.steps.add()):
            async with batch.opened(given) as work:
                entry = await Entry.read(repos.git(work), work, base)
                items.append(_Item(entry, step, await _status_of(repos, entry)))
    pending = [item for item in items if not item.entry.has_landed]
    if pending and len(items) == len(result.steps):
        await _find_trees(pending, base, batch.op.checked_tree)
        await _write_and_move(repos, first, pending, base)
    if not any(step.problem for step in result.steps):
        for item in items:
            await _report(item)
    return result


async def _status_of(repos: Repos, entry: Entry) -> BranchStatus:
    """Return the entry's branch status. Raise if its work is not the work that was queued."""
    git, work, task = entry.git, entry.work, entry.task
    branch = await repos.branch_status(work)
    status = await merge_status.with_former_work(git, work, branch)
    if task.merge.revert or entry.has_landed:
        return status
    commits = (task.merge.work.head_commit, status.changes.head_commit, branch.changes.head_commit)
    queued, present, committed = (
        await git("rev-parse", *(f"{commit}^{{tree}}" for commit in commits))
    ).text.split()
    # From another start, the same files are other work.
    is_rebased = commits[0] != commits[1] and (
        status.changes.start_commit != task.merge.work.start_commit
    )
    if present != queued or is_rebased or await repos.snapshot(work) not in ("", committed):
        raise FailedPrecondition(
            f"Task {task.id} has changed since it joined the merge queue; read"
            f" `shiftboss diff {task.id}`, and merge it again.",
            reason="WORK_CHANGED",
        )
    return status


async def _find_trees(items: Sequence[_Item], base: Tip, checked_tree: str) -> None:
    tree, moved = base.tree, checkouts.moved(items[0].entry.task.base)
    for item in items:
        try:
            tree, conflicts = await item.entry.applied_to(Tip(tree, tree))
        except FailedPrecondition as error:
            raise (moved if error.reason == "NO_CHANGES" else error) from None
        if conflicts:
            raise moved
        item.tree = tree
    if tree != checked_tree:
        raise moved


async def _write_and_move(repos: Repos, first: Work, items: Sequence[_Item], base: Tip) -> None:
    git, name = repos.git(first), first.task.base
    with repos.scratch() as scratch:
        style = (await base_settings.read(git, first)).merge_style
        records = await _write(items, base, style, scratch)
        new = items[-1].commit
        # Lock only the base branch, since updating a checkout can take long.
        async with repos.lock(first.repository / HEADS / name):
            checkout = await checkouts.idle_checkout(git, name)
            if await entries.base_of(git, first) != base:
                raise checkouts.moved(name)
            await git.change_refs(*records)
            if not checkout:
                await checkouts.move_branch(git, name, base.commit, new)
                return
            try:
                await checkouts.move_checkout(checkout, name, base.commit, new, scratch)
            except FailedPrecondition as error:
                if error.reason == "GIT_FAILED" and await _blame_overwrites(checkout, items, base):
                    return
                raise
            sources = [repos.worktree_path(item.entry.work) for item in items]
            await checkouts.follow_submodules(checkout, base.commit, [*sources, first.repository])


async def _write(items: Sequence[_Item], tip: Tip, style: str, scratch: Path) -> list[str]:
    """Write each entry's commits. Return the ref updates that record them."""
    records = []
    for item in items:
        entry, merge = item.entry, item.entry.task.merge
        item.commit, item.start = tip.commit, merge.work.start_commit
        if merge.revert:
            item.start = await entry.start_of_reverted(tip.commit, item.tree)
        else:
            # Commits that were reworded or squashed since it was queued are still the same work,
            # but the old ones may hold what the user meant to remove.
            entry = entry.with_head(item.status.changes.head_commit)
        if item.tree != tip.tree:
            committer = await Committer.of(entry.git, scratch)
            item.commit = await history.write(entry, committer, style, tip, item.tree)
        landing = Landing(
            revert=merge.revert,
            queued_at=merge.create_time.ToMicroseconds(),
            start=item.start,
            head=entry.task.merge.work.head_commit,
            before=tip.commit,
            after=item.commit,
        )
        records.append(await landings.ref_update(entry.git, entry.work, [landing, *entry.landings]))
        if merge.revert:
            records += await _keep_in_diff(entry, landing)
        tip = Tip(item.commit, item.tree)
    return records


async def _keep_in_diff(entry: Entry, revert: Landing) -> list[str]:
    """Return the ref updates that keep all of the reverted work among the task's changes."""
    refs, work = entry.work.refs, entry.task.merge.work
    # No commit below a foreign one becomes the task's start, though the base's history has it.
    orders = [f"update {refs}foreign/{revert.after} {revert.after}"]
    if revert.start != work.start_commit:
        orders.append(f"update {refs}foreign/{revert.start} {revert.start}")
        await folded_facts.unfold(entry.git, entry.work)
        if (await Facts.read(entry.git, entry.work)).start == work.start_commit:
            orders.append(f"update {refs}start {revert.start}")
    return orders


async def _blame_overwrites(checkout: Git, items: Sequence[_Item], base: Tip) -> bool:
    """Refuse the entries that would overwrite files of the user's. Return whether there are any."""
    files, before = await UserFiles.read(checkout), base.tree
    for item in items:
        with steps.problem_into(item.step):
            await files.admit(item.entry.task, before, item.tree)
        before = item.tree
    return any(item.step.problem for item in items)


async def _report(item: _Item) -> None:
    status, merge, last = item.step.branch_status, item.entry.task.merge, item.entry.in_effect
    status.CopyFrom(item.status)
    changes, commit, start = status.changes, item.commit, item.start
    head = merge.work.head_commit if merge.revert else changes.head_commit
    if last and not commit:
        commit, start, head = last.after, last.start, last.head
    if head != changes.head_commit:  # The branch has newer work, which awaits review.
        return
    if merge.revert and start != changes.start_commit:
        changes.CopyFrom(Changes(start_commit=start, head_commit=head))
        await branch_status.count(item.entry.git, status, start, head)
    changes.revert_commit, changes.merge_commit = (commit, "") if merge.revert else ("", commit)
    status.ClearField("paths")  # Those of a whole batch could exceed the size of a message.
