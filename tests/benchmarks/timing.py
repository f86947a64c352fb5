"""Timing helpers, which are the same for every tool."""

import contextlib
import os
import queue
import random
import shlex
import statistics
import threading
import time

from shiftboss.load.v1.load_pb2 import LEVEL_GREEN
from shiftboss_load.levels import classify
from shiftboss_load.probes import Probes, fullest_disk, measure_host
from shiftboss_load.settings import LoadSettings
from tests.benchmarks.report import CannotRun

PATIENCE_SECONDS = 180
_PUEUE_TICK_SECONDS = 0.3


def interleaved(rounds, trial, *sides):
    """Return the results of each side's trials. The sides alternate, as does which goes first."""
    results = [[] for _ in sides]
    turns = list(zip(sides, results, strict=True))
    for _ in range(rounds):
        for side, found in turns:
            found.append(trial(side))
        turns.reverse()
    return results


def medians(results):
    """Return the median of each figure, from trials that each gave several."""
    return [statistics.median(figures) for figures in zip(*results, strict=True)]


def pause_at_random():
    """Sleep a random time, so that a tool goes idle and no phase of Pueue's tick is favoured."""
    time.sleep(0.05 + random.uniform(0, _PUEUE_TICK_SECONDS))


def wait_until_drained(tool):
    """Poll at growing intervals, to neither slow a tool nor add over 2% to a long time."""
    began = time.perf_counter()
    while left := tool.unfinished():
        waited = time.perf_counter() - began
        if waited > PATIENCE_SECONDS:
            raise TimeoutError(f"{tool.name} still had {left} tasks after {PATIENCE_SECONDS} s")
        time.sleep(max(0.02, waited / 50))


def time_to_drain(tool, command, count, **options):
    """Queue tasks behind a hold, and time them from its release until all are recorded as done."""
    tool.hold()
    tool.add_many(command, count, **options)
    pause_at_random()
    began = time.perf_counter()
    tool.release()
    wait_until_drained(tool)
    return time.perf_counter() - began


def wait_for_calm():
    """Return once the default thresholds call this machine green."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    level = LEVEL_GREEN
    while True:
        reading = Probes().measure(measure_host())
        reading.disk_free_bytes, reading.disk_path = fullest_disk([])
        verdict = classify(reading, level, LoadSettings())
        if verdict.level == LEVEL_GREEN:
            return
        if time.monotonic() > deadline:
            raise CannotRun(f"the machine stays busy ({verdict.cause}); stop its other work")
        level = verdict.load_level
        time.sleep(1)


class Fifo:
    """A named pipe that stays open at both ends, so that no task waits to open it."""

    def __init__(self, path):
        os.mkfifo(path)
        self.quoted = shlex.quote(str(path))
        self.descriptor = os.open(path, os.O_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.descriptor)


class Stamps(Fifo):
    """Notes the moment at which each task runs `command`."""

    def __init__(self, path):
        super().__init__(path)
        self.command = f"echo > {self.quoted}"
        self._times = queue.SimpleQueue()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def next(self):
        with contextlib.suppress(queue.Empty):
            return self._times.get(timeout=PATIENCE_SECONDS)
        raise TimeoutError(f"no task started in {PATIENCE_SECONDS} s")

    def _listen(self):
        while os.read(self.descriptor, 1) == b"\n":
            self._times.put(time.perf_counter())

    def __exit__(self, *_):
        os.write(self.descriptor, b".")
        self._listener.join()
        super().__exit__()


class Turnstile(Fifo):
    """Blocks each task that runs `command` until it is released."""

    def __init__(self, path):
        super().__init__(path)
        self.command = f"read line < {self.quoted}"

    def let_one_through(self):
        os.write(self.descriptor, b"\n")
