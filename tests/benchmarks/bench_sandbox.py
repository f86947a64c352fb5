"""What the sandbox adds to a start, to a run's memory, and to a real project's test suite."""

import statistics
import sys
import time

import psutil

from tests.benchmarks import sample_project
from tests.benchmarks.bench_idle import SETTLE_SECONDS, family, megabytes
from tests.benchmarks.report import CannotRun, Row, duration
from tests.benchmarks.shiftboss_queue import Shiftboss
from tests.benchmarks.timing import interleaved, medians
from tests.support.checks import wait_until

TRIALS = 21
MOST_SECONDS = 1
MOST_MEGABYTES = 50
MOST_PERCENT = 5
SIDES = ("--sandbox", "--no-sandbox")
_STAMP = "echo $EPOCHREALTIME"
_SUITE = f"{_STAMP}; {sample_project.CHECK} >/dev/null && {_STAMP}"


def measure(folder):
    if sys.platform != "linux":
        raise CannotRun("only Linux measures PSS")
    shiftboss = Shiftboss(folder)
    boss = shiftboss.instance
    sample_project.set_up(boss)

    def timed(side):
        id = boss.shell(_SUITE, "--worktree", side)
        queued = time.time()
        boss("wait", id)
        began, ended = map(float, _stamps(boss("logs", id).stdout))
        return began - queued, ended - began

    def held(side):
        id = boss.shell("echo ready; sleep 600", "--worktree", side)
        wait_until(lambda: "ready" in boss("logs", id).stdout.split())
        time.sleep(SETTLE_SECONDS)
        alive = [one for one in family(shiftboss) if one.status() != psutil.STATUS_ZOMBIE]
        total, _ = megabytes(alive)
        boss("cancel", id)
        boss("wait", id, status=None)
        return total

    with shiftboss:
        without_first = held("--no-sandbox")  # Before the runner has loaded the sandbox's code.
        interleaved(1, timed, *SIDES)  # To warm up.
        results = interleaved(TRIALS, timed, *SIDES)
        memory, bare_memory = map(statistics.median, interleaved(3, held, *SIDES))
    (start, suite), (bare_start, bare_suite) = map(medians, results)
    yield Row(
        "Added to a start by the sandbox",
        met=start - bare_start <= MOST_SECONDS,
        figure=duration(start - bare_start),
        peer=f"Without it, a start takes {duration(bare_start)}",
        target=f"{MOST_SECONDS} s",
    )
    yield Row(
        "Added to a run's memory (PSS)",
        met=memory - bare_memory <= MOST_MEGABYTES,
        figure=f"{memory - bare_memory:.0f} MB",
        target=f"{MOST_MEGABYTES} MB",
        note=f"It is {memory - without_first:.0f} MB more than before the first sandbox was made.",
    )
    percent = 100 * (suite / bare_suite - 1)
    yield Row(
        "Added to a test suite",
        met=percent <= MOST_PERCENT,
        figure=f"{percent:.1f}%, {duration(suite)}",
        peer=f"Without it {duration(bare_suite)}",
        target=f"{MOST_PERCENT}%",
    )


def _stamps(output):
    return [line for line in output.split("\n") if line.replace(".", "", 1).isdigit()]
