"""Serves a sandbox's network for as long as its command runs."""

import contextlib
from collections.abc import AsyncIterator

from shiftboss_runner.sandbox.spec import Grant, Request


@contextlib.asynccontextmanager
async def serve(request: Request) -> AsyncIterator[Grant]:
    yield Grant()
