"""The record of the conflicts that git has left in a task's files, and which of them remain.

Lines that look like markers prove nothing, since a fixture or a document may have them. So the
record holds the very lines that a conflict wrote. It is a ref, which travels with the branch.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace

from shiftboss_common.git.run import Git
from shiftboss_runner.repos.work import HEADS, Work

_REF = "conflicts"
_MARKER = re.compile(rb"^((?:<{7,}|>{7,}|\|{7,})(?: [^\r\n]*)?|={7})\r?$", re.MULTILINE)


@dataclass(frozen=True)
class Record:
    markers: dict[str, list[str]] = field(default_factory=dict)  # By path.
    # The blob that each conflict without markers left, or "" for no file. Such a file is binary, or
    # was deleted on one side. Keeping it as it is resolves it too, so these count only until
    # someone else than Shiftboss moves the branch from `head`.
    unmarked: dict[str, str] = field(default_factory=dict)
    head: str = ""
    update: str = ""  # The commit of an update from the base, which its resolution may replace.

    @classmethod
    async def read(cls, git: Git, work: Work) -> "Record":
        return await cls.stored_in(git, work, work.refs + _REF)

    @classmethod
    async def stored_in(cls, git: Git, work: Work, commit: str) -> "Record":
        record = await cls.parsed(git, commit)
        if record.unmarked and record.head != await git.commit_of(HEADS + work.task.branch):
            return replace(record, unmarked={})
        return record

    @classmethod
    async def parsed(cls, git: Git, commit: str) -> "Record":
        """Return a record as it was stored, wherever the branch has moved since."""
        stored = await git("cat-file", "commit", commit, check=False)
        return cls() if stored.code else cls(**json.loads(stored.text.partition("\n\n")[2]))

    async def order(self, git: Git, work: Work) -> str:
        """Return the command for `change_refs` that stores the record."""
        empty = (await git("mktree", input=b"")).text
        fixed = git.as_shiftboss().with_fixed_dates()
        return f"update {work.refs}{_REF} {await fixed.commit(empty, [], json.dumps(asdict(self)))}"

    async def write(self, git: Git, work: Work) -> None:
        await git.change_refs(await self.order(git, work))

    def __bool__(self) -> bool:
        return bool(self.markers or self.unmarked)

    def __or__(self, newer: "Record") -> "Record":
        markers = {
            path: sorted({*self.markers.get(path, ()), *lines})
            for path, lines in newer.markers.items()
        }
        return Record(
            self.markers | markers,
            self.unmarked | newer.unmarked,
            newer.head or self.head,
            newer.update or self.update,
        )

    async def left_in(self, git: Git, tree: str) -> "Record":
        """Return the conflicts that a tree or a commit still has."""
        blobs = await blobs_in(git, tree) if self else {}
        markers = {
            path: lines
            for path, lines in self.markers.items()
            if await marker_lines(git, [blobs.get(path, "")]) & set(lines)
        }
        unmarked = {path: id for path, id in self.unmarked.items() if blobs.get(path, "") == id}
        return replace(self, markers=markers, unmarked=unmarked)

    @property
    def paths(self) -> list[str]:
        return sorted({*self.markers, *self.unmarked})


async def unresolved(git: Git, work: Work, tree: str) -> list[str]:
    """Return the paths in which a tree or a commit of the task has an unresolved conflict."""
    return (await (await Record.read(git, work)).left_in(git, tree)).paths


async def blobs_in(git: Git, tree: str) -> dict[str, str]:
    """Return the object of each file and submodule link in a tree, by path."""
    entries = (entry.split("\t", 1) for entry in (await git("ls-tree", "-r", "-z", tree)).fields)
    return {path: head.split(" ")[2] for head, path in entries}


async def content(git: Git, blob: str) -> bytes:
    """Return a blob's content, or nothing if the name is not that of a blob."""
    return (await git("cat-file", "blob", blob, check=False)).stdout if blob else b""


async def marker_lines(git: Git, blobs: Iterable[str]) -> set[str]:
    texts = [await content(git, blob) for blob in blobs]
    return {line.decode(errors="replace") for text in texts for line in _MARKER.findall(text)}


async def new_marker_lines(git: Git, blob: str, sides: Iterable[str]) -> list[str]:
    """Return the marker lines of a merged blob that none of its sides had."""
    lines = await marker_lines(git, [blob])
    return sorted(lines and lines - await marker_lines(git, sides))


def stages(entries: Iterable[str]) -> dict[str, dict[int, tuple[str, str]]]:
    """Parse git's lines of "MODE OBJECT STAGE<tab>PATH" into modes and objects by stage."""
    found: dict[str, dict[int, tuple[str, str]]] = {}
    for entry in entries:
        head, path = entry.split("\t", 1)
        mode, id, stage = head.split(" ")
        found.setdefault(path, {})[int(stage)] = mode, id
    return found
