"""Copies one conversation into a sandbox, and copies what was said there to the user's history."""

import contextlib
import glob
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Protocol

from shiftboss_common.text.units import KIB, MIB
from shiftboss_runner.sandbox.agents import untrusted
from shiftboss_runner.sandbox.agents.needs import Start

MAX_BYTES = 4096 * MIB  # Of all that comes out of one run.

_MAX_FILES = 10_000
_MAX_DEPTH = 7
_SHORT_ID_CHARACTERS = 8


@dataclass(frozen=True)
class Places:
    users: Path  # The folder of the agent's state.
    inside: Path  # The run's own, which stands in for it.
    history: str  # As in `Needs`.
    directory: str
    checkout: str
    # What was copied in: each file with its size, or each conversation's id with a checksum.
    lent: Mapping[str, int] = field(default_factory=dict)
    lent_at_ms: int = 0


class History(Protocol):
    def lend(self, start: Start, places: Places, id: str) -> dict[str, int]:
        """Copy a conversation in, if `id` names one, and return what was copied."""

    def collect(self, places: Places) -> None:
        """Copy out the new conversations, and the one that was lent."""


@dataclass(frozen=True)
class FileHistory:
    wanted: Sequence[str]  # The glob patterns of one conversation's files.
    accepted: str  # The regular expression for the names of the new files that may come out.
    shared: Sequence[str] = ()  # The glob patterns of the files that any conversation may need.

    def lend(self, start: Start, places: Places, id: str) -> dict[str, int]:
        lent = {}
        for path in self._files_of(places, id) if id else ():
            name = str(path.relative_to(places.users))
            (places.inside / name).parent.mkdir(parents=True, exist_ok=True)
            lent[name] = Path(shutil.copy2(path, places.inside / name)).stat().st_size
        return lent

    def collect(self, places: Places) -> None:
        accepted = re.compile(self.accepted.replace("<place>", re.escape(places.history)), re.ASCII)
        names = [n for n in _names_in(places.inside) if n in places.lent or accepted.fullmatch(n)]
        bytes_left = MAX_BYTES
        for name in sorted(names, key=len)[:_MAX_FILES]:
            with untrusted.opened(places.inside, name, bytes_left) as file:
                bytes_left -= os.fstat(file.fileno()).st_size
                _store(file, places.users / name, places.lent.get(name))

    def _files_of(self, places: Places, id: str) -> Iterator[Path]:
        parts = {"place": places.history, "id": id, "short_id": id[:_SHORT_ID_CHARACTERS]}
        for pattern in self.wanted:
            filled = pattern.format(**{key: glob.escape(text) for key, text in parts.items()})
            yield from (p for p in places.users.glob(filled) if p.is_file() and _is_of(p, id))
        for pattern in self.shared:
            yield from places.users.glob(pattern.format(place=glob.escape(places.history)))


def _is_of(path: Path, id: str) -> bool:
    with path.open("rb") as file:
        return id in str(path) or id.encode() in file.read(KIB)


def _names_in(top: Path) -> Iterator[str]:
    """Yield the regular files. One may still be swapped for a link before it is opened."""
    folders = [top]
    for _ in range(_MAX_DEPTH):
        entries: list[os.DirEntry[str]] = []
        for folder in folders:
            with contextlib.suppress(OSError):
                entries += os.scandir(folder)
        files = (entry for entry in entries if entry.is_file(follow_symlinks=False))
        yield from (entry.path.removeprefix(f"{top}/") for entry in files)
        folders = [Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False)]


def _store(file: IO[bytes], target: Path, lent_bytes: int | None) -> None:
    if not os.path.lexists(target):
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        untrusted.replace(target, file)
    elif lent_bytes is None:  # It is another conversation's.
        return
    elif target.stat().st_size == lent_bytes:
        untrusted.replace(target, file)
    elif target.suffix == ".jsonl":  # The user went on with it meanwhile, so keep both parts.
        file.seek(lent_bytes)
        if (said := file.read()) not in (stored := target.read_bytes())[lent_bytes:]:
            try:
                with target.open("ab") as log:
                    log.write(said)
            except OSError:  # Or the next attempt would follow half a line.
                os.truncate(target, len(stored))
                raise
