"""Imports files and folders: finds the files that changed since the last import and reads them."""

import contextlib
import os
import sqlite3
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from shiftboss.internal.chat.v1.history_pb2 import AwaitIndexRequest, GetSourcesRequest, Source
from shiftboss.internal.chat.v1.history_pb2_grpc import HistoryServiceStub
from shiftboss_chat.histories.content import READ_ERRORS
from shiftboss_chat.histories.file_signatures import file_signature
from shiftboss_chat.histories.formats.places import history_files
from shiftboss_chat.histories.outbox import Outbox, Overtaken
from shiftboss_chat.histories.reading import FileReader
from shiftboss_chat.histories.recognising import NoHistory
from shiftboss_chat.histories.tally import Tally

_PATHS_PER_CALL = 500
_YIELD_SECONDS = 0.2


class Progress(NamedTuple):
    done_bytes: int
    total_bytes: int
    items: int
    indexing: bool = False


@dataclass(frozen=True)
class _File:
    path: Path
    real_path: Path
    size: int


class Importer:
    """One import. `tally` holds its results so far, even after an interruption."""

    def __init__(
        self,
        server: HistoryServiceStub,
        machine: str,
        on_progress: Callable[[Progress], None] = lambda progress: None,
    ) -> None:
        self.tally = Tally()
        self.missing: list[Path] = []
        self._server = server
        self._machine = machine
        self._on_progress = on_progress
        self._total_bytes = 0

    def run(self, paths: Iterable[Path]) -> None:
        found = (file for path in paths for file in self._files_at(path))
        files = list({file.real_path: file for file in found}.values())
        self._total_bytes = sum(file.size for file in files)
        while not self._import(files):
            time.sleep(_YIELD_SECONDS)  # Another importer is importing the same files.
        self._on_progress(Progress(self._total_bytes, self._total_bytes, self.tally.items, True))
        self._server.AwaitIndex(AwaitIndexRequest(), timeout=None)

    def _files_at(self, path: Path, *, named: bool = True) -> Iterator[_File]:
        try:
            status = path.stat()
            if stat.S_ISREG(status.st_mode):
                yield _File(path, path.resolve(), status.st_size)
            elif stat.S_ISDIR(status.st_mode):
                os.scandir(path).close()  # Raises the cause if the folder cannot be listed.
                for inner in history_files(path) if named else ():
                    yield from self._files_at(inner, named=False)
            else:
                # Opening it could block, and a later import could not resume from an offset in it.
                kind = "a pipe (FIFO)" if stat.S_ISFIFO(status.st_mode) else "no regular file"
                self.tally.skip(path, 0, f"It is {kind}; save the history and import that file.")
        except (FileNotFoundError, NotADirectoryError):
            if named:
                self.missing.append(path)
                self.tally.skip(path, 0, "There is no such file or folder.")
        except OSError as error:
            self._unreadable(path, error)

    def _import(self, files: Sequence[_File]) -> bool:
        """Import the files. Return False if another importer made our checkpoints stale."""
        outbox, done = Outbox(self._server, self._machine, self.tally), 0
        with contextlib.closing(outbox), contextlib.suppress(Overtaken):
            for file, known in self._with_sources(files):
                self._read(file, known, outbox, done)
                done += file.size
                self._on_progress(Progress(done, self._total_bytes, self.tally.items))
            outbox.drain()
            return True
        return False

    def _with_sources(self, files: Sequence[_File]) -> Iterator[tuple[_File, dict[str, Source]]]:
        for start in range(0, len(files), _PATHS_PER_CALL):
            some = files[start : start + _PATHS_PER_CALL]
            known: dict[bytes, dict[str, Source]] = {os.fsencode(f.real_path): {} for f in some}
            for page in self._server.GetSources(
                GetSourcesRequest(machine=self._machine, paths=known)
            ):
                for source in page.sources:
                    known[source.path][source.part] = source
            yield from zip(some, known.values(), strict=True)

    def _read(self, file: _File, known: dict[str, Source], outbox: Outbox, done: int) -> None:
        def on_offset(offset: int) -> None:
            reached = done + min(offset, file.size)
            self._on_progress(Progress(reached, self._total_bytes, self.tally.items))

        try:
            signature = file_signature(file.real_path)
            if "" in known and known[""].checkpoint.stamp == signature:
                self.tally.histories.add(file.path)
                return
            FileReader(
                file.path, file.real_path, signature, known, outbox, self.tally, on_offset
            ).run()
        except NoHistory as error:
            self.tally.skip(file.path, 0, str(error))
        except (*READ_ERRORS, sqlite3.Error) as error:
            outbox.abandon()
            self._unreadable(file.path, error)

    def _unreadable(self, path: Path, error: Exception) -> None:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        self.tally.skip(path, 0, f"It cannot be read ({cause}).")
