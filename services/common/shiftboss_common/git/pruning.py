"""Removes unreachable objects from a git repository that Shiftboss owns."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator

from shiftboss_common.git.branch_names import prefixes_for
from shiftboss_common.git.run import Git
from shiftboss_common.loops import Signal


class Pruner:
    """A readers-writer lock that keeps pruning from running while objects are being added.

    Pruning would delete objects that have just arrived and have no ref yet.
    """

    def __init__(self) -> None:
        self._writers = 0
        self._writer_left = Signal()
        self._pruning = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Hold the shared lock, from adding objects until refs point to them."""
        async with self._pruning:
            self._writers += 1
        try:
            yield
        finally:
            self._writers -= 1
            self._writer_left.fire()

    @contextlib.asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Hold the exclusive lock, once there is no writer.

        New writers may enter during the wait, so a slow writer does not delay the others.
        """
        while True:
            left = self._writer_left.next()
            async with self._pruning:
                if not self._writers:
                    yield
                    return
            await left.wait()


async def redact_branch_names(git: Git, ref: str, task_id: str) -> None:
    """Remove a task's title from its branch names in the project-settings commit at `ref`."""
    if commit := await git.commit_of(ref):
        text = (await git("cat-file", "commit", commit)).stdout
        for prefix in prefixes_for(task_id):
            text = re.sub(f'"{prefix}[\\w-]+"'.encode(), f'"{prefix}"'.encode(), text)
        written = await git("hash-object", "-w", "-t", "commit", "--stdin", input=text)
        await git.change_refs(f"update {ref} {written.text} {commit}")


async def prune(git: Git) -> None:
    await git("reflog", "expire", "--expire=never", "--expire-unreachable=now", "--all")
    await git("gc", "-q", "--prune=now")
