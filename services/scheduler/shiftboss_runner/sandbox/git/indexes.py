"""Brings what a sandbox has staged to the real index.

The file itself is not copied. Git trusts an index, whose paths could lead out of the worktree, and
whose file times could hide a change.
"""

import asyncio
import os
import shutil
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git, Outcome
from shiftboss_runner.sandbox.git import quarantine
from shiftboss_runner.sandbox.git.loans import Loan
from shiftboss_runner.sandbox.git.states import Index
from shiftboss_runner.sandbox.git.untrusted import Folder

_LINK_MODE = "160000"
_FLAGS = {"--skip-worktree": "Ss", "--assume-unchanged": "hs"}  # With the tags of `ls-files -v`.


@dataclass(frozen=True)
class _Listing:
    entries: dict[str, list[str]]  # By path, "MODE ID STAGE" for each stage.
    tags: dict[str, str]
    resolved: dict[str, list[str]]  # The stages that a resolved conflict had.

    def of(self, path: str) -> tuple[list[str], str, list[str]]:
        return self.entries.get(path, []), self.tags.get(path, ""), self.resolved.get(path, [])


async def collect(loan: Loan, theirs: Git, real: Git, inside: Index, outside: Index) -> Index:
    """Apply what the sandbox has changed in its index, and return the real one.

    `theirs` has the sandbox's objects. What the user has staged meanwhile in other paths stays.
    """
    folder = Path(theirs.env["GIT_DIR"])
    for shared in loan.own.glob("sharedindex.*"):
        shutil.copy(shared, folder)
    theirs = _with_index(theirs, folder / "inside", inside)
    draft = _with_index(real, folder / "outside", outside)
    new, old = await _list(theirs), await _list(replace(theirs, index=loan.synced_index))
    if not (changed := await asyncio.to_thread(_differing, new, old)):
        return outside
    added = [
        (entry, path)
        for path in changed
        # Git records a conflict as resolved when its stages are replaced.
        for entry in (*new.resolved.get(path, ()), *new.entries.get(path, ()))
    ]
    known = {entry for path in changed for entry in old.entries.get(path, ())}
    fresh = {entry for entry, _ in added if not entry.startswith(_LINK_MODE)} - known
    blobs = {entry.split(" ")[1] for entry in fresh}
    if await quarantine.fetch(theirs, real, blobs) != dict.fromkeys(blobs, "blob"):
        raise FailedPrecondition("Its index names a file that its repository lacks.")
    nothing = "0" * (40 if loan.record.object_format == "sha1" else 64)
    removal = {path: f"0 {nothing} 0\t{path}" for path in changed}
    lines = [*removal.values(), *(f"{entry}\t{path}" for entry, path in added)]
    lines += [removal[path] for path in changed if path not in new.entries]
    update = ("-c", "core.splitIndex=false", "update-index")
    await draft(*update, "-z", "--index-info", input=_z(lines))
    for option, tags in _FLAGS.items():
        if flagged := [path for path in changed if new.tags.get(path, "H") in tags]:
            await draft(*update, option, "-z", "--stdin", input=_z(flagged))
    assert draft.index is not None
    # With a later time, git would trust the entry of a file that was edited as it was checked out.
    made = Index(draft.index.read_bytes(), outside.time_ns)
    Folder(loan.own).write("index", made.content, time_ns=made.time_ns)
    mark_synced(loan, inside)
    return made


def mark_synced(loan: Loan, inside: Index) -> None:
    if inside.content:
        Folder(loan.folder).write(loan.synced_index.name, inside.content)
    else:
        loan.synced_index.unlink(missing_ok=True)


def _with_index(git: Git, file: Path, index: Index) -> Git:
    if index.content:
        file.write_bytes(index.content)
    return replace(git, index=file)


async def _list(git: Git) -> _Listing:
    listed = await git("ls-files", "--stage", "--resolve-undo", "-v", "-z")
    return await asyncio.to_thread(_parse, listed)


def _parse(listed: Outcome) -> _Listing:
    listing = _Listing(defaultdict(list), {}, defaultdict(list))
    for line in listed.fields:
        tag, (entry, _, path) = line[0], line[2:].partition("\t")
        if tag == "U":
            listing.resolved[path].append(entry)
        else:
            listing.entries[path].append(entry)
            listing.tags[path] = tag
    return listing


def _differing(new: _Listing, old: _Listing) -> list[str]:
    paths = {*new.entries, *old.entries, *new.resolved}
    return sorted(path for path in paths if new.of(path) != old.of(path))


def _z(lines: list[str]) -> bytes:
    return b"".join(os.fsencode(line) + b"\0" for line in lines)
