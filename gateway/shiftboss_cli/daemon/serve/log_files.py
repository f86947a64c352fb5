"""A log writer for standard error, which ignores write errors and rotates the home's log files."""

import contextlib
import fcntl
import os
import shutil
import threading
from pathlib import Path

MAX_BYTES = 10 << 20
KEPT_FILES = 3


class LogFile:
    """Writes lines to a descriptor, and rotates `path` if the descriptor refers to that file.

    The file is copied and truncated, not renamed. Keepers and other children hold the same
    descriptor, and after a rename their tracebacks would go to a file that is soon deleted.
    """

    def __init__(self, descriptor: int, path: Path | None, max_bytes: int = MAX_BYTES) -> None:
        self._descriptor = descriptor
        self._path: Path | None = None
        self._max_bytes = self._rotate_at = max_bytes
        self._torn = False
        self._lock = threading.RLock()  # A warning or a signal can log in the middle of a write.
        with contextlib.suppress(OSError):
            if path and os.path.samestat(os.fstat(descriptor), path.stat()):
                # Without O_APPEND, the first write after truncation would use the old offset.
                flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
                fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | os.O_APPEND)
                self._path = path

    def write(self, line: str) -> None:
        """Write a line, or drop it if that fails, as on a full disk."""
        with self._lock, contextlib.suppress(OSError):
            if self._path and (size := os.fstat(self._descriptor).st_size) >= self._rotate_at:
                self._rotate(self._path, size)
            data = b"\n" * self._torn + line.encode(errors="backslashreplace") + b"\n"
            self._torn = os.write(self._descriptor, data) < len(data)

    def _rotate(self, path: Path, size: int) -> None:
        copy, *kept = (Path(f"{path}.{number}") for number in range(KEPT_FILES + 1))
        try:
            shutil.copyfile(path, copy)
            for newer, older in reversed(list(zip([copy, *kept], kept, strict=False))):
                with contextlib.suppress(FileNotFoundError):
                    newer.replace(older)
        except OSError:
            with contextlib.suppress(OSError):
                copy.unlink()
            # Keep the lines and retry later, up to twice the size limit.
            if size < 2 * self._max_bytes:
                self._rotate_at = size + self._max_bytes // 10
                return
        os.ftruncate(self._descriptor, 0)
        self._rotate_at, self._torn = self._max_bytes, False
