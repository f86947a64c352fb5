"""Measures what each task's process tree uses."""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import psutil

from shiftboss.load.v1.load_pb2 import Reading, TaskLoad
from shiftboss_common.processes.psutil_errors import UNREADABLE
from shiftboss_load.limits import MAX_TASKS
from shiftboss_load.process_memory import HeldMemory
from shiftboss_load.process_tree import Family, ProcessTree
from shiftboss_load.settings import LoadSettings


@dataclass
class _Run:
    memory_at: deque[tuple[float, int]]
    cpu_seconds: float = 0
    cpu_cores: float = 0


class TaskMeter:
    def __init__(self, settings: LoadSettings) -> None:
        self._growth_seconds = settings.sample_interval.total_seconds()
        self._cpu_interval_seconds = settings.task_interval.total_seconds()
        self._tree = ProcessTree()
        self._runs: dict[tuple[str, int], _Run] = {}
        self._cpu_measured_at: float | None = None

    def measure(
        self, keepers: Mapping[str, int], now: float, measure_machine: Callable[[], Reading]
    ) -> Reading:
        """Return the machine's reading with each keeper's task load, largest memory first.

        The scheduler adds the tasks' memory to the available memory. So a task is charged only the
        memory that it held both before and after the machine was measured, and no byte is in both
        figures.
        """
        families = self._tree.descendants(keepers.values())
        # A keeper may have run earlier short runs, so start from the CPU time that its finished
        # children have already used.
        self._runs = {
            key: self._runs.get(key)
            or _Run(deque([(now - self._growth_seconds, 0)]), _reaped_seconds(key[1]))
            for key in keepers.items()
            if key[1] in families
        }
        self._update_cpu(families, now)
        held = {keeper: HeldMemory(family) for keeper, family in families.items()}
        reading = measure_machine()
        loads = []
        for (task, keeper), run in self._runs.items():
            memory = held[keeper].held_throughout()
            loads.append(
                TaskLoad(
                    task=task,
                    cpu_cores=run.cpu_cores,
                    memory_bytes=memory,
                    memory_growth_bytes=memory - _nearest(run, now - self._growth_seconds),
                    process_count=len(families[keeper]),
                )
            )
            run.memory_at.append((now, memory))
        reading.tasks.extend(sorted(loads, key=lambda load: -load.memory_bytes)[:MAX_TASKS])
        return reading

    def _update_cpu(self, families: Mapping[int, Family], now: float) -> None:
        last = self._cpu_measured_at
        if last is not None and now - last < self._cpu_interval_seconds:
            return
        self._cpu_measured_at = now
        for (_, keeper), run in self._runs.items():
            before, run.cpu_seconds = run.cpu_seconds, _cpu_seconds(keeper, families[keeper])
            if last is not None:
                cores = (run.cpu_seconds - before) / (now - last)
                # Clamped, because the total drops when a process leaves the tree, and jumps when a
                # run is adopted.
                run.cpu_cores = min(max(cores, 0), os.cpu_count() or 1)


def _nearest(run: _Run, time: float) -> int:
    """Return the run's memory as measured nearest to a time, and forget what came before that."""
    past = run.memory_at
    while len(past) > 1 and abs(past[1][0] - time) <= abs(past[0][0] - time):
        past.popleft()
    return past[0][1]


def _cpu_seconds(keeper: int, family: Family) -> float:
    seconds = _reaped_seconds(keeper)
    for pid in family:
        with contextlib.suppress(*UNREADABLE):
            times = psutil.Process(pid).cpu_times()
            # Most of a build's time is in children that have ended.
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds


def _reaped_seconds(keeper: int) -> float:
    with contextlib.suppress(*UNREADABLE):
        times = psutil.Process(keeper).cpu_times()
        return times.children_user + times.children_system
    return 0
