"""Lets a run's stop cut a step short."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from shiftboss_runner.runs.run import Run

T = TypeVar("T")


async def unless_stopped(run: Run, job: Coroutine[Any, Any, T]) -> T | None:
    """Return the job's result, or cancel it and return None if the run is stopped first."""
    working, stopping = asyncio.create_task(job), asyncio.create_task(run.stopping.wait())
    try:
        await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopping.cancel()
        working.cancel()
        await asyncio.wait([working])
    return None if working.cancelled() else working.result()
