"""The kernel's small files under /proc and /sys, any of which may be missing or vanish."""

import os


def read(path: str) -> str:
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            return b"".join(iter(lambda: os.read(file, 1 << 14), b"")).decode(errors="replace")
        finally:
            os.close(file)
    except OSError:
        return ""


def lines(path: str) -> list[str]:
    # Not `splitlines`, which also splits at characters that the kernel leaves in a name.
    return [line for line in read(path).split("\n") if line]


def write(path: str, value: int) -> bool:
    """Write a value, and return whether the kernel accepted it."""
    try:
        file = os.open(path, os.O_WRONLY)
        try:
            os.write(file, b"%d" % value)
        finally:
            os.close(file)
    except OSError:
        return False
    return True


def figures(path: str, *prefixes: str) -> dict[str, int]:
    """Read the lines like "oom_kill 1" or "RssAnon: 4 kB" that start with a prefix, or all."""
    rows = (line.split() for line in lines(path) if line.startswith(prefixes or ""))
    return {row[0].rstrip(":"): int(row[1]) for row in rows}
