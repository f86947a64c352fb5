"""Records what a set-up or a check does to a worktree, so that it is not taken for the task's."""

import json
from collections.abc import Collection
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_common.home import write_private
from shiftboss_runner.repos import (
    copies,
    history_filter,
    provenance,
    staging,
    uncommitted,
    worktrees,
)

# The state before a set-up. It is in a file, so that a set-up that a crash ended is recorded too.
_BEFORE = "shiftboss-before-set-up"


async def written_by_task(git: Git) -> list[str]:
    """Return the untracked paths that are the task's. Call this just before the command."""
    record, provided = provenance.Record.read(git.directory), copies.copied(git.directory)
    return [
        path
        for path in await uncommitted.inventory(git)
        if not record.is_untouched(git.directory, path)
        and (path in record.stamps or path not in provided)
    ]


async def record_check(git: Git, tasks_own: Collection[str]) -> None:
    """Record the files that a check has made. What it changed, as a formatter does, is work."""
    if stamps := await _stamps_of_others(git, tasks_own):
        record = provenance.Record.read(git.directory)
        record.stamps |= stamps
        record.write(git.directory)


async def begin_set_up(git: Git, tree: str) -> None:
    """`tree` is the worktree's snapshot."""
    state = {"tree": tree, "tasks_own": await written_by_task(git)}
    write_private(worktrees.git_folder(git.directory) / _BEFORE, json.dumps(state).encode())


def tree_before_set_up(worktree: Path) -> str:
    """Return the snapshot from before a set-up that has yet to be recorded, or ""."""
    file = worktrees.git_folder(worktree) / _BEFORE
    return str(json.loads(file.read_bytes())["tree"]) if file.exists() else ""


async def end_set_up(git: Git, scratch: Path) -> None:
    """Record what a set-up has made and changed, if one was begun. It need not have passed."""
    top, file = git.directory, worktrees.git_folder(git.directory) / _BEFORE
    if not file.exists():
        return
    before, record = json.loads(file.read_bytes()), provenance.Record.read(top)
    stamps = await _stamps_of_others(git, before["tasks_own"])
    made = stamps.keys() - record.stamps.keys() - copies.copied(top)
    record.stamps |= stamps
    record.made_by_set_up = sorted(made.union(record.made_by_set_up))
    record.changed_by_set_up = {}
    copies.add_to_list(top, made)
    record.write(top)
    after = await staging.snapshot(git, scratch)
    listed = await git("diff-tree", "-r", *history_filter.RAW, before["tree"], after)
    changed = history_filter.differences(listed.fields)
    record.changed_by_set_up = {path: list(sides) for path, sides in changed.items()}
    record.write(top)
    file.unlink()


async def _stamps_of_others(git: Git, tasks_own: Collection[str]) -> dict[str, str]:
    own = set(tasks_own)
    # A folder of the task's that a tool has since marked as its cache is still the task's.
    own |= {folder for path in own for folder in provenance.folders_of(path)}
    paths = (path for path in await uncommitted.inventory(git) if path not in own)
    return {path: provenance.stamp(git.directory, path) for path in paths}
