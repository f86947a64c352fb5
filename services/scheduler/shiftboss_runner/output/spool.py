"""A run's folder on disk, which lasts until the scheduler has its end and chat has its items."""

import asyncio
import contextlib
import io
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from google.protobuf.message import DecodeError

from shiftboss.internal.chat.v1.ingest_pb2 import ItemWrite
from shiftboss.internal.runner.v1.runner_pb2 import Assignment, RunReport
from shiftboss_common.contracts.task_secrets import (
    mask_approval,
    mask_fields,
    mask_inputs,
    mask_message,
    masker_of,
)
from shiftboss_common.disks import delete_folder, disk_full, is_disk_full, is_full
from shiftboss_common.home import Home
from shiftboss_common.text.masking import Masker
from shiftboss_common.text.plain import plain
from shiftboss_common.text.units import MIB
from shiftboss_runner.keeper import contract
from shiftboss_runner.output.contents import Contents

SPOOLS = "spool"  # The folder in the home.
_ASSIGNMENT = "assignment"
_REPORT = "report"
_PROGRESS = "progress"
_SETTLED = "settled"
_ITEMS = "items"
_CONTENTS = "contents"
# An empty marker file, which is renamed while items are only in memory. A rename is used because a
# full disk may refuse a new file.
_WHOLE, _HELD = "items.whole", "items.held"
_LENGTH = struct.Struct("<I")


class Spool:
    """A run's folder. On a full disk, reports and items are held in memory until `catch_up`."""

    def __init__(self, folder: Path, assignment: Assignment) -> None:
        self.folder = folder
        self.assignment = assignment
        # A reopened spool's masker knows no secrets, but the spool's contents are already masked.
        self.masker = masker_of(assignment.task)
        self.items = ItemLog(folder / _ITEMS)
        self.contents = Contents(folder / _CONTENTS, self.masker)
        self.is_behind = asyncio.Event()
        self._held: dict[str, bytes] = {}

    def create(self) -> None:
        self.require_space()
        self.folder.mkdir(mode=0o700, exist_ok=True)
        (self.folder / _WHOLE).touch()
        self.save_assignment()

    def require_space(self) -> None:
        """Raise if the disk is full. Call this before starting a program that must write."""
        if is_full(self.folder.parent):
            raise disk_full(self.folder.parent)

    def add_items(self, writes: Iterable[ItemWrite]) -> None:
        self.items.append(map(self._masked, writes))
        if self.items.held_bytes:
            self.is_behind.set()
            self._rename(_WHOLE, _HELD)

    def catch_up(self) -> None:
        """Write everything that is held in memory. Raises OSError if the disk is still full."""
        self.items.write_held()
        self._rename(_HELD, _WHOLE)
        for name, content in list(self._held.items()):
            self._write(name, content)
            del self._held[name]
        self.is_behind.clear()

    def take_loss_marker(self) -> bool:
        """Return whether the last runner stopped with unwritten items, and clear that marker."""
        return self._rename(_HELD, _WHOLE)

    def save_assignment(self) -> None:
        public = Assignment()
        public.CopyFrom(self.assignment)
        public.task.ClearField("env")
        public.task.ClearField("secrets")
        mask_inputs(public.task, self.masker)
        public.handover.ClearField("answer")  # Its reason is unmasked text from a person.
        if public.HasField("desktop"):
            public.desktop.ClearField("vnc_password")
        public.ClearField("briefing")  # It holds a token.
        public.ClearField("order")  # It can hold a message, and whoever adopts the run needs none.
        self._write(_ASSIGNMENT, public.SerializeToString())

    @classmethod
    def reopen(cls, folder: Path) -> "Spool | None":
        """Open an existing spool. Return None if a crash left it without an assignment."""
        try:
            assignment = Assignment.FromString((folder / _ASSIGNMENT).read_bytes())
        except (FileNotFoundError, DecodeError):
            return None
        return cls(folder, assignment) if assignment.run else None

    def save_report(self, report: RunReport) -> None:
        self._write_or_hold(_REPORT, self._for_disk(report))

    def saved_report(self) -> RunReport | None:
        return self._read_report(_REPORT)

    def mark_settled(self) -> None:
        """Record that the run is done with its worktree, which the next may now have."""
        self._write_or_hold(_SETTLED, b"")

    def is_settled(self) -> bool:
        return (self.folder / _SETTLED).exists()

    def save_progress(self, report: RunReport) -> None:
        """Save the progress of a running agent, for a runner that adopts the run."""
        self._write_or_hold(_PROGRESS, self._for_disk(report))

    def saved_progress(self) -> RunReport | None:
        return self._read_report(_PROGRESS)

    def end_of_output(self, characters: int) -> str:
        return end_of_output(self.folder, characters)

    def side_folders(self) -> list[Path]:
        """Return the folders of the run's set-up and checks."""
        return sorted(self.folder.glob(f"{self.assignment.run}-*"))

    def new_side_folder(self) -> Path:
        return self.folder / f"{self.assignment.run}-{len(self.side_folders()) + 1}"

    def remove(self) -> None:
        # Remove the assignment first, so that a half-deleted folder is never adopted as a run.
        with contextlib.suppress(OSError):
            (self.folder / _ASSIGNMENT).unlink()
        with contextlib.suppress(OSError):
            delete_folder(self.folder)

    def _masked(self, write: ItemWrite) -> ItemWrite:
        mask_message(write.item, self.masker)
        return write

    def _for_disk(self, report: RunReport) -> bytes:
        saved = RunReport()
        saved.CopyFrom(report)
        mask_report(saved, self.masker)
        mask_approval(saved.approval, self.masker)
        return saved.SerializeToString()

    def _rename(self, name: str, new_name: str) -> bool:
        try:
            (self.folder / name).rename(self.folder / new_name)
        except OSError:
            return False
        return True

    def _read_report(self, name: str) -> RunReport | None:
        try:
            report = RunReport.FromString((self.folder / name).read_bytes())
        except (FileNotFoundError, DecodeError):
            return None
        return report if report.state else None

    def _write_or_hold(self, name: str, content: bytes) -> None:
        if not self.is_behind.is_set():  # Otherwise this write would overtake those that are held.
            try:
                self._write(name, content)
                return
            except OSError as error:
                if not is_disk_full(error):
                    raise
        self._held[name] = content
        self.is_behind.set()

    def _write(self, name: str, content: bytes) -> None:
        draft = self.folder / f"{name}.new"
        draft.write_bytes(content)
        draft.replace(self.folder / name)


def mask_report(report: RunReport, masker: Masker) -> None:
    """Mask a report's text, except its approval: the scheduler needs the real command."""
    mask_fields(report, masker, ["reason", "last_message"])


def end_of_output(folder: Path, characters: int) -> str:
    for name in (contract.OUTPUT_END, contract.OUTPUT):
        path = folder / name
        if path.exists() and (size := path.stat().st_size):
            with path.open("rb") as file:
                file.seek(max(0, size - 4 * characters))
                return plain(file.read().decode(errors="replace")).strip()[-characters:]
    return ""


def find_in_spools(home: Home, name: str) -> Iterator[Path]:
    """Yield each file of this name. `Path.glob` would fail on a run that ends during the search."""
    for folder, _, names in os.walk(home.path / SPOOLS):
        if name in names:
            yield Path(folder, name)


def live_tasks(home: Home) -> list[str]:
    """Return the ids of the tasks whose keeper is alive."""
    ids, spools = set(), home.path / SPOOLS
    for orders in find_in_spools(home, contract.ORDERS):
        with contextlib.suppress(OSError):  # A pipe with no reader cannot be opened like this.
            os.close(os.open(orders, os.O_WRONLY | os.O_NONBLOCK))
            folder = spools / orders.relative_to(spools).parts[0]
            ids.add(Assignment.FromString((folder / _ASSIGNMENT).read_bytes()).task.id)
    return sorted(ids, key=int)


class ItemLog:
    """An append-only file of writes for the chat service. A write's end offset is its version."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = 0
        self._held = bytearray()
        while path.exists() and (end := self.read(self._size, MIB)[1]) > self._size:
            self._size = end

    @property
    def size(self) -> int:
        """The bytes on disk. Only these may be uploaded, or versions could repeat after a crash."""
        return self._size

    @property
    def held_bytes(self) -> int:
        return len(self._held)

    def append(self, writes: Iterable[ItemWrite]) -> None:
        was_behind = bool(self._held)
        for record in (write.SerializeToString() for write in writes):
            self._held += _LENGTH.pack(len(record)) + record
        try:
            if not was_behind:
                self.write_held()
        except OSError as error:
            if not is_disk_full(error):
                self._held.clear()
                raise

    def write_held(self) -> None:
        if not self._held:
            return
        with self._path.open("ab", buffering=0) as file:
            file.truncate(self._size)  # Drops a record that a crash cut short.
            written = 0
            try:
                while written < len(self._held):
                    written += file.write(self._held[written:])
            except OSError:
                file.truncate(self._size)
                raise
        self._size += written
        self._held.clear()

    def all(self) -> Iterator[ItemWrite]:
        """Yield every write, also those that are held."""
        offset = 0
        while offset < self._size:
            writes, offset = self.read(offset, MIB)
            if not writes:
                break  # Someone cut the file short.
            yield from writes
        held = io.BytesIO(self._held)
        while header := held.read(_LENGTH.size):
            yield ItemWrite.FromString(held.read(*_LENGTH.unpack(header)))

    def read(self, offset: int, max_bytes: int) -> tuple[list[ItemWrite], int]:
        """Return the writes from an offset, at least one if there is any, and the next offset."""
        writes: list[ItemWrite] = []
        limit = offset + max_bytes
        with self._path.open("rb") as file:
            file.seek(offset)
            while len(header := file.read(_LENGTH.size)) == _LENGTH.size:
                (length,) = _LENGTH.unpack(header)
                end = offset + _LENGTH.size + length
                if (writes and end > limit) or not 0 < length == len(record := file.read(length)):
                    break
                try:
                    write = ItemWrite.FromString(record)
                except DecodeError:
                    break
                write.version = offset = end
                writes.append(write)
        return writes, offset
