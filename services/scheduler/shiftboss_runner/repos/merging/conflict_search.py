"""Finds the conflicts that a run's own git commands left in its worktree, staged or committed.

Markers count only where git shows that a conflict happened: in the index, in a merge commit that
conflicts when it is made again, or by a label that names the commit which was being applied.
"""

import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.repos.merging import conflicts
from shiftboss_runner.repos.merging.conflicts import Record
from shiftboss_runner.repos.work import Facts, Work, base_tips

# The closing markers of a rebase, a cherry-pick or a revert, and of a stash that is applied.
_APPLIED = re.compile(r">+ (?:parent of )?([0-9a-f]{4,})(?: \(|\.\.\. )")
_STASHED = re.compile(r">+ Stashed changes")
_REGULAR_FILE = "100"
_WITH_MARKERS = ("--name-only", "-z", "-G^(<{7}|>{7})")


async def record(git: Git, work: Work, snapshot: Callable[[], Awaitable[str]]) -> Record:
    """Add the worktree's conflicts to the task's record, and return that."""
    known, facts = await Record.read(git, work), await Facts.read(git, work)
    if not facts.start:
        return known
    unmerged = conflicts.stages((await git("ls-files", "--unmerged", "-z")).fields)
    staged = conflicts.stages((await git("ls-files", "--resolve-undo", "-z")).fields)
    # If a file cannot be read, that is reported when it is staged.
    suspects = (await git("diff-index", *_WITH_MARKERS, facts.start, check=False)).fields
    if not (unmerged or staged or suspects) or not (tree := await snapshot()):
        return known
    blobs, head = await conflicts.blobs_in(git, tree), await git.commit_of("HEAD")
    bases = [facts.start, *await base_tips(git, work.task.base)]
    found = Record(head=head)
    for path, sides in (staged | unmerged).items():
        blob, ids = blobs.get(path, ""), [id for _, id in sides.values()]
        if lines := await conflicts.new_marker_lines(git, blob, ids):
            found.markers[path] = lines
        elif path in unmerged and blob in ids and not await _is_text_conflict(git, sides):
            found.unmarked[path] = blob
    found = replace(found, markers=await _labelled(git, blobs, bases, suspects) | found.markers)
    if suspects and head:
        found = await _in_merges(git, head, bases, suspects) | found
    if not found:
        return known
    await (both := known | found).write(git, work)
    return both


async def record_committed(git: Git, work: Work, start: str, head: str) -> None:
    """Add the conflicts in a branch's commits to the task's record. This needs no worktree."""
    if not (suspects := (await git("diff-tree", "-r", *_WITH_MARKERS, start, head)).fields):
        return
    bases = [start, *await base_tips(git, work.task.base)]
    labelled = await _labelled(git, await conflicts.blobs_in(git, head), bases, suspects)
    if found := await _in_merges(git, head, bases, suspects) | Record(labelled):
        await (await Record.read(git, work) | found).write(git, work)


async def _labelled(
    git: Git, blobs: Mapping[str, str], bases: list[str], paths: Collection[str]
) -> dict[str, list[str]]:
    """Return the markers whose label names a change to their file, by path."""
    found = {}
    for path in paths:
        theirs = [f"{base}:{path}" for base in bases]
        lines = await conflicts.new_marker_lines(git, blobs.get(path, ""), theirs)
        if any([await _names_a_change(git, line, path) for line in lines]):
            found[path] = lines
    return found


async def _is_text_conflict(git: Git, sides: dict[int, tuple[str, str]]) -> bool:
    """Return whether git wrote markers for a conflict, so that a file without them was edited."""
    if not (2 in sides and 3 in sides):
        return False
    return all(
        [
            mode.startswith(_REGULAR_FILE) and b"\0" not in await conflicts.content(git, id)
            for mode, id in sides.values()
        ]
    )


async def _names_a_change(git: Git, line: str, path: str) -> bool:
    """Return whether a marker's label names a commit or a stash that changes the file."""
    if applied := _APPLIED.match(line):
        commits = [await git.commit_of(applied[1])]
    elif _STASHED.fullmatch(line):
        commits = (await git("rev-list", "-g", "refs/stash", "--", check=False)).text.split()
    else:
        return False
    for commit in filter(None, commits):
        changed = await git(
            "diff-tree", "-r", "--name-only", "-z", f"{commit}^", commit, check=False
        )
        if path in changed.fields:
            return True
    return False


async def _in_merges(git: Git, head: str, bases: list[str], paths: Collection[str]) -> Record:
    """Return the markers that were committed with the branch's own merges."""
    found = Record()
    listed = await git("rev-list", "--merges", "--parents", head, "--not", *bases)
    for merge, *parents in map(str.split, listed.text.splitlines()):
        try:
            _, conflicting = await git.merged_tree(parents[0], parents[1])
        except FailedPrecondition:  # An old git, or no history in common.
            continue
        for path in set(conflicting).intersection(paths):
            sides = [f"{parent}:{path}" for parent in parents]
            if lines := await conflicts.new_marker_lines(git, f"{merge}:{path}", sides):
                found |= Record({path: lines})
    return found
