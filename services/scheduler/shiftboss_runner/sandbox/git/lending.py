"""Gives a sandbox its view of the repository."""

import contextlib
from collections.abc import AsyncIterator

from shiftboss_runner.sandbox.spec import Grant, Request


@contextlib.asynccontextmanager
async def lend(request: Request) -> AsyncIterator[Grant]:
    from shiftboss_runner.sandbox.spec import Mount

    git = request.top / ".git"
    yield Grant([Mount.of(git)] if git.exists() else [])
