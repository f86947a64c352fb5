"""Adding one task beside a queue of tasks that all differ, and beside one of tasks alike."""

import contextlib
import itertools
import statistics
import time

from shiftboss_common.text.units import KIB, MIB
from tests.benchmarks.report import Row, duration
from tests.benchmarks.shiftboss_queue import Shiftboss
from tests.benchmarks.timing import Stamps, Turnstile, interleaved

QUEUED = 2000
TRIALS = 41
MOST_TIMES = 2
_BATCH = 100  # The runner looks at each new folder, so a large batch could outlast its deadline.
_WARM_UPS = 3
_REST_SECONDS = 0.05


def alike(folder, number):
    return {"memory_bytes": MIB}


def other_memory(folder, number):
    return {"memory_bytes": MIB + number * KIB}


def other_project(folder, number):
    (directory := folder / f"project-{number}").mkdir()
    return {"memory_bytes": MIB, "directory": str(directory)}


@contextlib.contextmanager
def busy_queue(folder, fields_of):
    """Yield a trial on an instance whose one slot is taken, with a long queue waiting for it."""

    def trial():
        fields = next(tasks)
        time.sleep(_REST_SECONDS)
        sent = time.perf_counter()
        return tool.add("true", **fields) - sent

    (folder := folder / fields_of.__name__).mkdir()
    tasks = (fields_of(folder, number) for number in itertools.count())
    with (
        Stamps(folder / "stamps") as stamps,
        Turnstile(folder / "turnstile") as turnstile,
        Shiftboss(folder, slots=1) as tool,
    ):
        tool.add(f"{stamps.command}; {turnstile.command}")
        stamps.next()
        for _ in range(QUEUED // _BATCH):
            tool.add_each("true", itertools.islice(tasks, _BATCH))
        for _ in range(_WARM_UPS):
            trial()
        yield trial
        added = QUEUED + _WARM_UPS + TRIALS
        assert tool.unfinished() == 1 + added
        assert tool.projects() == 1 + added * (fields_of is other_project)


def measure(folder):
    with contextlib.ExitStack() as stack:
        kinds = (alike, other_memory, other_project)
        sides = [stack.enter_context(busy_queue(folder, kind)) for kind in kinds]
        results = interleaved(TRIALS, lambda trial: trial(), *sides)
    plain, *varied = map(statistics.median, results)
    for what, cost in zip(("`--memory` values", "projects"), varied, strict=True):
        yield Row(
            f"Adding one, {QUEUED:,} different {what} queued",
            met=cost <= MOST_TIMES * plain,
            figure=f"{duration(cost)}, {cost / plain:.2f} times",
            target=f"{MOST_TIMES} times the {duration(plain)} with all alike",
        )
