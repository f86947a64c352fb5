"""Brings a task's work onto the present tip of its base, so that its agent only has to edit files.

The merge is committed at once, with its markers. So it is whole after a crash, it travels to other
machines, and no `git merge --abort` can part the files from the start that they are counted from.
`leftovers` replaces that commit with the resolution.
"""

import asyncio
import os
from dataclasses import replace
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import encodable, files_named
from shiftboss_runner.host.profiles import SHELL
from shiftboss_runner.repos.history import branch_status, starts
from shiftboss_runner.repos.merging import conflicts, switching
from shiftboss_runner.repos.merging.conflicts import Record
from shiftboss_runner.repos.saving import commit_messages
from shiftboss_runner.repos.work import Facts, Work

_Stages = dict[str, dict[int, tuple[str, str]]]
# The merge has the base first, as when the work lands. In the worktree, "ours" is the task.
_SWAPPED = {1: 1, 2: 3, 3: 2}


async def update(git: Git, work: Work, lock: asyncio.Lock, scratch: Path) -> list[str]:
    """Update the branch and its worktree, in which all must be committed. Return notes."""
    if work.task.following.target_commit and not work.task.update_from_base:
        return await _merge_target(git, work, lock, scratch)
    task, tip = work.task, await starts.base_tip(git, work)
    start, head = await branch_status.span(git, work)
    facts = await Facts.read(git, work)
    orders = [f"update {work.refs}{name} {tip}" for name in ("root", "start")]
    if task.agent == SHELL and facts.made:  # The user's own branch is never rewritten.
        if head == start == tip:
            return []
        orders += [f"update {work.refs}head {tip}", f"update {work.refs}kept/{head} {head}"]
        note = f"The task starts again from {task.base}. Its earlier work is kept as {head[:12]}."
        return [note, *await switching.switch(git, work, head, tip, orders, lock)]
    first, last = await _span_to_apply(git, work, start, head)
    if first == tip and await git.contains(head, tip):
        return []
    known = await Record.read(git, work)
    tree, stages, found = await _merge(git, work, first, last, tip, scratch)
    if nested := sorted(stages.keys() & set((await known.left_in(git, head)).paths)):
        return [
            encodable(
                f"The task is not updated from {task.base} again until its conflicts in"
                f" {files_named(nested)} are resolved."
            )
        ]
    if first == last and await git.contains(tip, head):
        new = tip
    else:
        message = commit_messages.compose(task, f"Merge {task.base} into {task.branch}")
        new = await git.commit(tree, list(dict.fromkeys([head, tip])), message)
    orders.append(f"update {work.refs}head {new}")
    for commit in {facts.root, start}:
        orders += await branch_status.foreign_orders(git, work, commit, tip)
    return await _move(git, work, head, new, orders, lock, stages, found, task.base)


async def _merge_target(git: Git, work: Work, lock: asyncio.Lock, scratch: Path) -> list[str]:
    """Merge the pull request's target, as the forge would.

    Unlike an update from the base, this drops nothing that the branch has published.
    """
    task, tip = work.task, work.task.following.target_commit
    _, head = await branch_status.span(git, work)
    if await git.contains(head, tip):
        return []
    target, fork = task.pull_request.target_branch, (await git("merge-base", head, tip)).text
    tree, stages, found = await _merge(git, work.having(base=target), fork, head, tip, scratch)
    message = commit_messages.compose(task, f"Merge {target} into {task.branch}")
    new = await git.commit(tree, [head, tip], message)
    orders = await branch_status.orders_after_merging(git, work, tip, new)
    return await _move(git, work, head, new, orders, lock, stages, found, target)


async def _move(
    git: Git,
    work: Work,
    head: str,
    new: str,
    orders: list[str],
    lock: asyncio.Lock,
    stages: _Stages,
    found: Record,
    onto: str,
) -> list[str]:
    """Move the branch from `head` to the merge `new`, record its conflicts, and return notes."""
    known = await Record.read(git, work)
    if known or found:
        orders.append(await (known | replace(found, head=new, update=new)).order(git, work))
    if found.markers:
        orders.append(f"update {work.refs}foreign/{new} {new}")
    notes = await switching.switch(git, work, head, new, orders, lock)
    await _show_as_unmerged(git, {path: stages[path] for path in found.markers})
    outcome = f", with conflicts in {files_named(found.paths)}" if found else ""
    return [
        encodable(f"The task's work was brought onto the present {onto}{outcome}."),
        *notes,
    ]


async def _span_to_apply(git: Git, work: Work, start: str, head: str) -> tuple[str, str]:
    """Return the start and head of the work. After a revert, the branch may lack some or all."""
    known = work.task.changes
    reverted = known.start_commit, known.head_commit
    is_unchanged = known.revert_commit and head in (start, known.head_commit)
    if is_unchanged and all([await git.commit_of(commit) for commit in reverted]):
        return reverted
    return start, head


async def _merge(
    git: Git, work: Work, start: str, head: str, tip: str, scratch: Path
) -> tuple[str, _Stages, Record]:
    """Return the tree that `Git.applied` does, with readable labels, and its conflicts."""
    fixed = git.as_shiftboss().with_fixed_dates()
    labels = {
        await fixed.commit(f"{tip}^{{tree}}", [start], "The base\n"): work.task.base,
        await fixed.commit(f"{head}^{{tree}}", [start], "The task\n"): f"task {work.task.id}",
    }
    merge = await git("merge-tree", "--write-tree", "--no-messages", "-z", *labels, check=False)
    if not merge.stdout:
        raise FailedPrecondition(
            f"git cannot merge {work.task.base}, which needs git 2.38 or later:"
            f" {merge.error_message}"
        )
    tree, *entries = merge.fields
    stages, found = conflicts.stages(entries), Record()
    files, blobs = replace(git, index=scratch / "index"), await conflicts.blobs_in(git, tree)
    await files("read-tree", tree)
    modes = conflicts.stages((await files("ls-files", "--stage", "-z")).fields)
    for path, sides in stages.items():
        text = labelled = await conflicts.content(git, blobs.get(path, ""))
        for commit, label in labels.items():
            labelled = labelled.replace(f" {commit}".encode(), os.fsencode(f" {label}"))
        if labelled == text:
            found.unmarked[path] = blobs.get(path, "")
            continue
        blob = (await git("hash-object", "-w", "--stdin", input=labelled)).text
        await files("update-index", "--cacheinfo", modes[path][0][0], blob, path)
        ids = [id for _, id in sides.values()]
        found.markers[path] = await conflicts.new_marker_lines(git, blob, ids)
    return (await files("write-tree")).text, stages, found


async def _show_as_unmerged(git: Git, stages: _Stages) -> None:
    """Put the sides of each conflict in the index, for `git status` and `git diff`."""
    lines = []
    for path, sides in stages.items():
        lines.append(f"0 {'0' * len(next(iter(sides.values()))[1])}\t{path}\0")
        lines += [f"{mode} {id} {_SWAPPED[n]}\t{path}\0" for n, (mode, id) in sides.items()]
    await git("update-index", "-z", "--index-info", input=os.fsencode("".join(lines)))
