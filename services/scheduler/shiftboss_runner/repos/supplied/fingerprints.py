"""Recognises what was copied in or written by set-up by its content, under whatever name.

Only digests are stored, so the record outlasts a file that the task renames, and holds no secret.
"""

import asyncio
import contextlib
import functools
import hashlib
import json
import re
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_common.home import write_private
from shiftboss_common.text.units import MIB
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.merging import conflicts
from shiftboss_runner.repos.supplied import manifests

_FILE = "shiftboss-contents"
_REGULAR_FILE = "100"
_SHORTEST_LINE = 6  # Shorter ones, such as "*" or "3.12", are equal by chance.
_MAX_TEXT_BYTES = MIB  # A larger file is recognised only while it is unchanged.
# A set-up may build far more than this. Settings and keys are small, and near the top.
_MAX_FILES, _MAX_TOTAL_BYTES, _MAX_TOTAL_TEXT_BYTES = 2000, 64 * MIB, 2 * MIB
_BATCH_BYTES = 32 * MIB
_FILES_SEARCHED = 5
# A setting such as `API_KEY=...` or `"token": "..."`, whose value is long and has a digit.
_SECRET = re.compile(
    rb"(?:token|secret|passw|key|credential|auth)[\w-]{0,30}[\"']?\s{0,9}[=:]\s{0,9}[\"']?"
    rb"(?:bearer |basic )?(?=[\w+/=.~-]{0,99}\d)[\w+/=.~-]{12}"
    rb"|://[^\s/:@]{0,99}:[^\s/@]{12,200}@",
    re.IGNORECASE,
)
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:([0-9a-f]{64})\n")


@dataclass(frozen=True)
class Source:
    """One version of a file that was copied in, or that set-up made or changed."""

    path: str
    commit: str  # HEAD at the time. What that tracks is no secret.
    size: int
    digest: str
    # The rest are digests of lines. For a tracked file, `lines` has only those that set-up added.
    lines: list[str] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)
    tracked_lines: list[str] = field(default_factory=list)
    sides: list[str] = field(default_factory=list)  # A tracked file's entries before and after.

    def copied_lines(self, lines: Mapping[str, bytes]) -> list[bytes]:
        """Return the lines of a file that show it to be a copy of this one, if it is."""
        if self.lines and all(line in lines for line in self.lines):
            whole = {*self.lines, *self.tracked_lines}
            shared = whole & lines.keys()
            size = sum(len(lines[line]) for line in shared)
            if 2 * len(shared) > len(whole) and 2 * size >= sum(map(len, lines.values())):
                return [lines[line] for line in self.lines]
        return [lines[line] for line in self.secrets if line in lines]


@dataclass(frozen=True)
class Sources:
    worktree: Path
    all: Sequence[Source]
    included: Collection[str]  # Paths that a person has asked to commit.
    prefix: str = ""  # The submodule that the callers' paths are in.

    @classmethod
    def of(cls, worktree: Path, included: Collection[str]) -> "Sources":
        return cls(worktree, _read(worktree), included)

    def inside(self, folder: str) -> "Sources":
        return replace(self, prefix=self.prefix + folder)

    async def among(
        self, git: Git, changes: Iterable[tuple[str, str, str]]
    ) -> dict[tuple[str, str], Source]:
        """Return the source of each copy, by path and new entry.

        A change is a path, with its entries before and after.
        """
        by_blob: dict[str, list[tuple[str, str, str]]] = {}
        for path, before, after in changes if self.all else ():
            if after.startswith(_REGULAR_FILE) and self.prefix + path not in self.included:
                by_blob.setdefault(after.split()[1], []).append((path, before, after))
        found = {}
        async for batch in _contents(git, by_blob, {source.size for source in self.all}):
            for blob, source, lines in await asyncio.to_thread(self._suspects, batch):
                for path, before, after in by_blob[blob]:
                    # At its own path, the rules for that path hold.
                    is_open = source.path != self.prefix + path and (path, after) not in found
                    if is_open and await self._is_new(git, source, blob, lines, before):
                        found[path, after] = source
        return found

    def _suspects(self, batch: Mapping[str, bytes]) -> list[tuple[str, Source, list[bytes]]]:
        found = []
        for blob, content in batch.items():
            pointer = _LFS_POINTER.match(content)
            digest = pointer[1].decode() if pointer else hashlib.sha256(content).hexdigest()
            lines = _lines(content) if _is_text(content) else {}
            for source in self.all:
                if (copied := source.copied_lines(lines)) or source.digest == digest:
                    found.append((blob, source, copied))
        return found

    async def _is_new(
        self, git: Git, source: Source, blob: str, lines: list[bytes], before: str
    ) -> bool:
        """Return whether the project lacked this content, as it does not if set-up only copied."""
        top = git.at(self.worktree)
        if not lines:
            tracked = await top("ls-tree", "-r", "-z", source.commit, check=False)
            return blob not in before and f" {blob}\t".encode() not in tracked.stdout
        rest = set(lines) - set(_lines(await _content_of(git, before)).values())
        while rest:
            longest = max(rest, key=len)
            options = ("-l", "-z", "--no-color", "-F", "-f", "-", source.commit, "--")
            if not (files := (await top("grep", *options, input=longest, check=False)).fields):
                return True
            rest.remove(longest)
            for file in files[:_FILES_SEARCHED]:
                rest -= set(_lines((await top("cat-file", "blob", file)).stdout).values())
        return False


async def add_files(git: Git, paths: Iterable[str]) -> None:
    """Record untracked files as they are on disk."""
    commit = await git.commit_of("HEAD")
    _add(git.directory, await asyncio.to_thread(_of_files, git.directory, paths, commit))


async def add_edits(git: Git, changed: Mapping[str, Sequence[str]], submodule: str = "") -> None:
    """Record what set-up added to tracked files. `changed` has their entries before and after."""
    commit, found = await git.commit_of("HEAD"), []
    for path, sides in changed.items():
        old, new = [await _content_of(git.at(submodule), entry) for entry in sides]
        if source := _source(submodule + path, commit, new, old, by_lines=True):
            # A submodule's blobs are in another repository, so no copy can be merged with them.
            found.append(source if submodule else replace(source, sides=list(sides)))
    _add(git.directory, found)


def _of_files(top: Path, paths: Iterable[str], commit: str) -> list[Source]:
    sizes, found, total, text = {}, [], 0, 0
    for path in paths:
        with contextlib.suppress(OSError):
            if (top / path).is_file():
                sizes[path] = (top / path).stat().st_size
    for path in sorted(sizes, key=lambda path: (path.count("/"), sizes[path]))[:_MAX_FILES]:
        if total + sizes[path] <= _MAX_TOTAL_BYTES:
            with contextlib.suppress(OSError):  # Then git cannot read a copy that was moved either.
                content = (top / path).read_bytes()
                by_lines = _is_text(content) and text + len(content) <= _MAX_TOTAL_TEXT_BYTES
                total, text = total + len(content), text + len(content) * by_lines
                found.append(_source(path, commit, content, b"", by_lines=by_lines))
    return [source for source in found if source]


def _source(path: str, commit: str, new: bytes, old: bytes, *, by_lines: bool) -> Source | None:
    source = Source(path, commit, len(new), hashlib.sha256(new).hexdigest())
    if not (by_lines and _is_text(new)):
        return source if len(new) >= _SHORTEST_LINE else None
    lines, had = _lines(new), _lines(old)
    if not (added := sorted(lines.keys() - had.keys())):
        return None
    source = replace(source, secrets=[line for line in added if _SECRET.search(lines[line])])
    if manifests.is_lock_file(path):  # Those of one project have most of their lines in common.
        return source
    return replace(source, lines=added, tracked_lines=sorted(lines.keys() & had.keys()))


def _is_text(content: bytes) -> bool:
    return len(content) <= _MAX_TEXT_BYTES and b"\0" not in content


def _lines(content: bytes) -> dict[str, bytes]:
    """Return a text's lines by their digests, without indentation or line endings."""
    lines = (line for line in map(bytes.strip, content.splitlines()) if len(line) >= _SHORTEST_LINE)
    return {hashlib.blake2b(line, digest_size=8).hexdigest(): line for line in lines}


async def _content_of(git: Git, entry: str) -> bytes:
    mode, blob = entry.split()
    return await conflicts.content(git, blob) if mode.startswith(_REGULAR_FILE) else b""


async def _contents(
    git: Git, blobs: Collection[str], sizes: Collection[int]
) -> AsyncIterator[dict[str, bytes]]:
    """Yield in batches the blobs that may be text, or that have one of these sizes."""
    if not blobs:
        return
    listed = await git("cat-file", "--batch-check=%(objectsize)", input=_input(blobs))
    batches: list[dict[str, int]] = []
    room = 0
    for blob, line in zip(blobs, listed.text.split("\n"), strict=True):
        if line.isdigit() and ((size := int(line)) <= _MAX_TEXT_BYTES or size in sizes):
            if room <= 0:
                batches.append({})
                room = _BATCH_BYTES
            batches[-1][blob] = size
            room -= size
    for batch in batches:
        output, end, found = (await git("cat-file", "--batch", input=_input(batch))).stdout, -1, {}
        for blob, size in batch.items():
            start = output.index(b"\n", end + 1) + 1
            found[blob] = output[start : (end := start + size)]
        yield found


def _input(blobs: Iterable[str]) -> bytes:
    return "".join(f"{blob}\n" for blob in blobs).encode()


def _add(worktree: Path, sources: Sequence[Source]) -> None:
    known = _read(worktree)
    had = {(source.path, source.digest) for source in known}
    if new := [source for source in sources if (source.path, source.digest) not in had]:
        text = json.dumps([asdict(source) for source in (*new, *known)])
        write_private(worktrees.git_folder(worktree) / _FILE, text.encode())


def _read(worktree: Path) -> Sequence[Source]:
    try:
        status = (file := worktrees.git_folder(worktree) / _FILE).stat()
        return _parsed(file, (status.st_mtime_ns, status.st_size))
    except (OSError, ValueError):
        return ()


@functools.lru_cache(maxsize=8)
def _parsed(file: Path, _version: tuple[int, int]) -> Sequence[Source]:
    return [Source(**fields) for fields in json.loads(file.read_bytes())]
