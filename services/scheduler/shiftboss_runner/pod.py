"""Limits a pod's runner to the single run that the pod was created for."""

import asyncio
import functools

import grpc

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.loops import in_background
from shiftboss_runner.connection.status import StreamStatus
from shiftboss_runner.runner import Runner
from shiftboss_runner.runs.endings import pod_stopped
from shiftboss_runner.runs.run import Run

# Retrying cannot fix these: the run is over, the key has changed, or the versions differ.
_REFUSALS = (
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.FAILED_PRECONDITION,
)


async def run_one_task(runner: Runner, contact: StreamStatus, terminated: asyncio.Event) -> bool:
    """Return True once the server has all of the run, or False if terminated before it arrived.

    A pod keeps no data, so this waits for an unreachable server until Kubernetes kills the pod.
    """

    async def notice_termination() -> None:
        await terminated.wait()
        runner.runs_changed.fire()

    run: Run | None = None
    async with in_background(
        notice_termination, functools.partial(_stop_on_refusal, runner, contact)
    ):
        while True:
            changed = runner.runs_changed.next()
            if run and run not in runner.runs:
                return True
            run = run or next(iter(runner.runs), None)
            if terminated.is_set():
                if run is None:
                    return False
                run.stop(pod_stopped(run))
            await changed.wait()


async def _stop_on_refusal(runner: Runner, contact: StreamStatus) -> None:
    while not ((refusal := contact.failure) and refusal.code() in _REFUSALS):
        await contact.changed.next().wait()
    # The task may have restarted elsewhere. This run's work is still uploaded, for a side branch.
    for run in runner.runs:
        run.stop()
        await run.settled.wait()
        await run.context.uploader.flush(run.feed)
    raise FailedPrecondition(f"The server refuses this pod: {refusal.details()}")
