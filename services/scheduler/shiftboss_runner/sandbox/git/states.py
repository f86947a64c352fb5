"""What is synced between a checkout's real repository and its private one."""

import asyncio
import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass

from shiftboss_common.git.run import Git
from shiftboss_runner.sandbox.git import refs, stopped
from shiftboss_runner.sandbox.git.loans import Loan
from shiftboss_runner.sandbox.git.untrusted import Folder

POSITION, STOPPED, INDEX, OTHERS = "position", "stopped", "index", "others"


@dataclass(frozen=True)
class Index:
    content: bytes = b""
    time_ns: int = 0  # Git trusts only the entries that are older than the index.

    @classmethod
    def read(cls, folder: Folder, name: str) -> "Index":
        status = folder.status(name)
        return cls(folder.read(name) or b"", status.st_mtime_ns if status else 0)


@dataclass(frozen=True)
class State:
    head_ref: str  # Empty if HEAD is detached.
    commit: str  # Empty on a branch that has no commit yet.
    branch: str  # The ref that the sandbox may move, if any.
    tip: str
    stopped_refs: Mapping[str, str]
    stopped_files: Mapping[str, bytes]
    index: Index
    # Only in a private repository: the other refs that the sandbox has made or moved.
    others: Mapping[str, str]

    def digests(self) -> dict[str, str]:
        parts = {
            POSITION: (self.head_ref, self.commit, self.branch, self.tip),
            STOPPED: (sorted(self.stopped_refs.items()), sorted(self.stopped_files.items())),
            OTHERS: sorted(self.others.items()),
        }
        found = {name: digest(part) for name, part in parts.items()}
        return found | {INDEX: hashlib.sha256(self.index.content).hexdigest()}


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


async def of_real(loan: Loan, real: Git) -> State:
    head_ref = (await real("symbolic-ref", "-q", "HEAD", check=False)).text
    own = Folder(loan.own)
    files = stopped.read(own, "")
    record = loan.record
    was_switched = refs.is_name(head_ref) and head_ref != record.head_ref
    branch = head_ref if was_switched and not record.is_branch_fixed else record.branch
    names = ("HEAD", branch or "HEAD", *stopped.REFS)
    asked = os.fsencode("".join(f"{name}\n" for name in names))
    lines = (await real("cat-file", "--batch-check=%(objectname)", input=asked)).text.split("\n")
    commit, tip, *ids = ("" if " " in line else line for line in lines)
    stopped_refs = {name: id for name, id in zip(stopped.REFS, ids, strict=True) if id}
    index = await asyncio.to_thread(Index.read, own, "index")
    return State(head_ref, commit, branch, branch and tip, stopped_refs, files, index, {})


def of_private(loan: Loan, branch: str) -> State:
    head = refs.line_in(loan, loan.in_own("HEAD"))
    found, given = refs.read(loan), refs.given(loan)
    head_ref = name if refs.is_name(name := head.removeprefix("ref: ")) else ""
    commit = found.get(head_ref, head if refs.ID.fullmatch(head) else "")
    lines = {name: refs.line_in(loan, loan.in_own(name)) for name in stopped.REFS}
    others = {
        name: id
        for name, id in found.items()
        if name != branch and (given.get(name) != id or name in loan.record.made_refs)
    }
    for number, name in enumerate(_other_heads(loan)):
        if refs.ID.fullmatch(id := refs.line_in(loan, name)):
            others[f"refs/detached/{number}"] = id
    others |= {f"{refs.STASH}/{n:04}": id for n, id in enumerate(refs.stashes(loan))}
    return State(
        head_ref,
        commit,
        branch,
        found.get(branch, ""),
        {name: id for name, id in lines.items() if refs.ID.fullmatch(id)},
        stopped.read(loan.private, prefix_of(loan)),
        Index.read(loan.private, loan.in_own("index")),
        others,
    )


def _other_heads(loan: Loan) -> list[str]:
    """Return the HEAD files of the worktrees that the task has added."""
    found = (name for name in loan.private.files("worktrees") if name.count("/") == 2)
    return [name for name in found if name.endswith("/HEAD") and name != loan.in_own("HEAD")]


def prefix_of(loan: Loan) -> str:
    """Return what precedes the names of the checkout's own files in the private repository."""
    return loan.in_own("HEAD").removesuffix("HEAD")


def stamp(loan: Loan, *, with_index: bool = True) -> str:
    """Return a value that changes when either side does. Polling with git would cost too much."""
    found, prefix = [], prefix_of(loan)
    for folder in (loan.private, Folder(loan.common)):
        own = ("HEAD", "reftable/tables.list", *stopped.REFS, *(["index"] if with_index else []))
        names = [prefix + name for name in (*own, *stopped.names(folder, prefix))]
        names += ["packed-refs", "reftable/tables.list"]
        if folder == loan.private:
            names += [*folder.files("refs"), f"logs/{refs.STASH}", *_other_heads(loan)]
        else:
            head = os.fsdecode(folder.read(f"{prefix}HEAD") or b"").strip().removeprefix("ref: ")
            names += filter(refs.is_name, (loan.record.branch, head))
        for name in names:
            if status := folder.status(name):
                found.append((name, status.st_ino, status.st_size, status.st_ctime_ns))
    return digest(found)
