"""Compares paths as a checkout's file system does, which may ignore their case."""

from collections.abc import Callable

from shiftboss_common.git.run import Git

Key = Callable[[str], str]


async def key_for(git: Git) -> Key:
    """Return a function that gives the same text for all the names of one file."""
    ignores = await git("config", "--type=bool", "--default=false", "core.ignoreCase")
    return str.lower if ignores.text == "true" else str
