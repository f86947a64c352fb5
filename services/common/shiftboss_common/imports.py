"""Stops a library from importing an optional dependency."""

import contextlib
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def without(*packages: str) -> Iterator[None]:
    """Make these packages fail to import inside the block, unless they are already loaded.

    Some libraries import every optional package that is installed, and each costs a long-running
    process several megabytes.
    """
    hidden = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
