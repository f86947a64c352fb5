"""More work than fits in memory at once, against Pueue at its best hand-set parallelism."""

import itertools
import shlex
import sys
from dataclasses import dataclass

from shiftboss_common.text.units import GIB, MIB
from tests.benchmarks.pueue_queue import Pueue
from tests.benchmarks.report import CannotRun, Row, duration
from tests.benchmarks.shiftboss_queue import Shiftboss
from tests.benchmarks.timing import time_to_drain, wait_for_calm
from tests.support.memory_group import MemoryGroup

TASKS = 40
HELD_BYTES = 400 * MIB
LIMIT_BYTES = 2 * GIB
SLOTS = 32
MOST_TIMES = 1.25
PROGRAM = f"import time; held = b'x' * {HELD_BYTES}; time.sleep(3)"
COMMAND = shlex.join([sys.executable, "-S", "-c", PROGRAM])


@dataclass(frozen=True)
class Outcome:
    seconds: float
    kills: int
    failures: int

    @property
    def clean(self):
        return not (self.kills or self.failures)


def run(tool, group, count, **options):
    kills, failures = group.oom_kills(), tool.failed()
    seconds = time_to_drain(tool, COMMAND, count, **options)
    return Outcome(seconds, group.oom_kills() - kills, tool.failed() - failures)


def run_pueue(folder, slots, count):
    name = f"peer-{slots}-{count}"
    with (
        MemoryGroup(name, LIMIT_BYTES) as group,
        Pueue(folder / name, slots=slots, launcher=group.launcher) as pueue,
    ):
        return run(pueue, group, count)


def pueue_at_its_best(folder):
    """Raise the parallelism until a task is killed, then lower it until all the tasks succeed."""
    tries = itertools.count(LIMIT_BYTES // HELD_BYTES - 1)
    too_many = next(n for n in tries if not run_pueue(folder, n, n).clean)
    for slots in range(too_many - 1, 0, -1):
        wait_for_calm()
        if (outcome := run_pueue(folder, slots, TASKS)).clean:
            return slots, outcome
    raise CannotRun("even one task at a time fails under Pueue")


def measure(folder):
    with MemoryGroup("ours", LIMIT_BYTES) as group:
        wait_for_calm()
        with Shiftboss(folder / "ours", slots=SLOTS, gate=True, launcher=group.launcher) as ours:
            declared = run(ours, group, TASKS, memory_bytes=HELD_BYTES)
            slots, peer = pueue_at_its_best(folder)
            wait_for_calm()
            learned = run(ours, group, TASKS)
    for how, outcome in (("declared", declared), ("learned", learned)):
        yield Row(
            f"{TASKS} of 400 MiB in 2 GiB, {how}",
            met=outcome.clean and outcome.seconds <= MOST_TIMES * peer.seconds,
            figure=f"{duration(outcome.seconds)}, {outcome.kills} kills, {outcome.failures} failed",
            peer=f"Pueue {duration(peer.seconds)}, {slots} at once",
            target=f"{duration(MOST_TIMES * peer.seconds)} ({MOST_TIMES} times), no kill",
        )
