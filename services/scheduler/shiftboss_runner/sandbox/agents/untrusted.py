"""Reads and writes in a folder that a running sandbox can change, following none of its links."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from typing import IO

# Without O_NONBLOCK, opening a named pipe would wait for a writer.
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


@contextmanager
def opened(top: Path, name: str, max_bytes: int) -> Iterator[IO[bytes]]:
    """Open a file below a folder. Raise OSError unless it is a regular file within the limit."""
    with ExitStack() as stack:
        descriptor = os.open(top, _READ)
        stack.callback(os.close, descriptor)
        for part in PurePath(name).parts:
            descriptor = os.open(part, _READ, dir_fd=descriptor)
            stack.callback(os.close, descriptor)
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > max_bytes:
            raise OSError(f"{name} is not a regular file of at most {max_bytes} bytes")
        with os.fdopen(descriptor, "rb", closefd=False) as file:
            yield file


def replace(path: Path, content: bytes | IO[bytes]) -> None:
    """Replace a file at once."""
    descriptor, draft = tempfile.mkstemp(prefix=".shiftboss-", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                shutil.copyfileobj(content, file)
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
