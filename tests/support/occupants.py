"""A process of the user's that uses a folder."""

import contextlib
import subprocess


@contextlib.contextmanager
def occupant(**how):
    """Keep a `cat` running during the block, with a `cwd` or an open `stdout`."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, **how) as process:
        yield process
