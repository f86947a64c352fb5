"""Fencing: stops a task's stale runs before a new run or a repository operation starts."""

from collections.abc import Iterable

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_runner.runs.run import Run


def of_task(runs: Iterable[Run], task: Task) -> list[Run]:
    """Return the task's runs that are not yet done with its files."""
    return [run for run in runs if run.task.id == task.id and not run.settled.is_set()]


def outdated(runs: Iterable[Run], task: Task) -> list[Run]:
    """Return the task's stale runs, according to a repository operation's copy of the task.

    That copy can be older than a run, so a run is stale only if the copy shows a later run or the
    task's end.
    """
    last = task.run_count if task.HasField("end_time") else task.run_count - 1
    return [run for run in of_task(runs, task) if run.task.run_count <= last]


async def stop_and_wait(runs: list[Run]) -> None:
    for run in runs:
        run.stop()
    for run in runs:
        await run.settled.wait()
