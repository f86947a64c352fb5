"""Takes a task's branch and worktree back to a checkpoint, and keeps the later work on a branch.

One ref transaction moves the branch, keeps the later work and marks the rewind as done. So a repeat
after a crash only completes what comes after it.
"""

import contextlib
from dataclasses import replace

from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOpResult
from shiftboss.internal.runner.v1.rewinds_pb2 import Checkpoint, RewindOrder
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import encodable
from shiftboss_runner.repo_ops import merge_status, rewind_previews, syncing
from shiftboss_runner.repo_ops.rewind_previews import SUFFIX, Preview
from shiftboss_runner.repos.history import branch_status, checkpoints
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.merging import switching
from shiftboss_runner.repos.merging.conflicts import Record
from shiftboss_runner.repos.work import HEADS, Work
from shiftboss_runner.sync import sending
from shiftboss_runner.sync.transfers import Transfer


async def preview(repos: Repos, work: Work, order: RewindOrder, result: RepoOpResult) -> None:
    found = await rewind_previews.preview(repos, work, order)
    result.rewind.effect.CopyFrom(found.effect)
    result.rewind.tree = found.tree


async def rewind(transfer: Transfer, order: RewindOrder, result: RepoOpResult) -> None:
    repos, work, git = transfer.repos, transfer.work, transfer.git
    marker, notes = f"{work.refs}{checkpoints.REWINDS}{order.id}", list[str]()
    try:
        if not await git.commit_of(marker):
            found = await rewind_previews.preview(repos, work, order)
            _check_unchanged(work, order, found.tree)
            notes += await repos.save(work)
            notes += await _move(repos, work, order, found, marker)
    finally:  # A branch that has moved must be reported, even if its files could not follow yet.
        if left := await git.commit_of(marker):
            commit = await git.commit_of(f"{left}^")
            result.rewind.left.CopyFrom(Checkpoint(id=left, commit=commit))
    notes += await repos.save(work)
    result.branch_status.CopyFrom(await merge_status.local(repos, work))
    result.branch_status.notes.extend(map(encodable, notes))
    if work.depot.key:
        with contextlib.suppress(ShiftbossError):  # It is sent before the task runs elsewhere.
            await syncing.send(transfer)
            result.rewind.sent = not await sending.has_unsent_work(transfer)


def _check_unchanged(work: Work, order: RewindOrder, tree: str) -> None:
    if tree != order.tree:
        raise FailedPrecondition(
            f"The work of task {work.task.id} has changed meanwhile, so nothing was undone; rewind"
            " it again.",
            reason="WORK_CHANGED",
        )


async def _move(
    repos: Repos, work: Work, order: RewindOrder, found: Preview, marker: str
) -> list[str]:
    git, target = repos.git(work), found.target
    _, head = await branch_status.span(git, work)
    _check_unchanged(work, order, await git.tree_of(head))
    left = await checkpoints.write(git, work, head, head)
    facts = {"root": target.root, "start": target.start, "head": target.head}
    orders = [f"update {work.refs}{name} {commit}" for name, commit in facts.items()]
    orders += [f"create {marker} {left.id}", *await _conflicts_then(git, work, target)]
    if kept := found.effect.kept_branch:
        orders += [f"create {HEADS}{kept} {head}", f"update {_aside(work, head)} {head}"]
    if not repos.has_worktree(work):
        await git.change_refs(f"update {HEADS}{work.task.branch} {target.commit} {head}", *orders)
        notes = []
    else:
        inside, lock = git.at(repos.worktree_path(work)), repos.lock(work.repository)
        # First, or a save after a crash would commit them.
        notes = await switching.move_out(inside.directory, found.exposed)
        notes += await switching.switch(inside, work, head, target.commit, orders, lock)
    await _drop_side_branch(git, work, target.commit)
    return notes


async def _conflicts_then(git: Git, work: Work, target: checkpoints.Contents) -> list[str]:
    """Return the commands that give the target the conflicts that it had.

    Markers count only while the files have them, so the later ones can stay on record.
    """
    known, then = await Record.read(git, work), await Record.parsed(git, target.conflicts)
    if not (known or then):
        return []
    unmarked = then.unmarked if then.head == target.head else {}
    record = replace(known | then, unmarked=unmarked, head=target.commit, update=then.update)
    return [await record.order(git, work)]


async def _drop_side_branch(git: Git, work: Work, commit: str) -> None:
    """Delete the branch that kept this work, which is on the task's own again."""
    if await git.commit_of(_aside(work, commit)):
        pattern = f"{HEADS}{work.task.branch}-{SUFFIX}*"
        for ref in await git.refs(f"--points-at={commit}", pattern):
            # Git refuses if it is checked out.
            await git("branch", "-q", "-D", "--", ref.removeprefix(HEADS), check=False)


def _aside(work: Work, commit: str) -> str:
    return f"{work.refs}aside/{commit}-{SUFFIX}"
