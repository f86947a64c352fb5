"""From a freed slot to the next start, with 200 runners and with one."""

import contextlib
import random
import select
import signal
import statistics
import subprocess
import sys
import time

from shiftboss_common.processes import signals
from tests.benchmarks.report import Row, duration
from tests.benchmarks.timing import PATIENCE_SECONDS, interleaved
from tests.support.instance import Instance

RUNNERS = 200
QUEUED = 10_000
TRIALS = 61
MOST_TIMES = 3
_WARM_UPS = 5
_REST_SECONDS = (0.05, 0.15)


@contextlib.contextmanager
def full_fleet(folder, runners, agent):
    """Yield a trial on a separate server, whose runners have no free slot."""

    def answer():
        if not select.select([process.stdout], [], [], PATIENCE_SECONDS)[0]:
            raise TimeoutError(f"the runners got no task in {PATIENCE_SECONDS} s")
        line = process.stdout.readline()
        assert line, instance.logs()
        return line

    def trial():
        time.sleep(random.uniform(*_REST_SECONDS))
        print(file=process.stdin, flush=True)
        return float(answer())

    with contextlib.ExitStack() as stack:
        instance = stack.enter_context(contextlib.closing(Instance(folder)))
        instance.configure("[server]\nport = 0\nhttp_port = 0", load="")
        instance.serve("server")
        program = [sys.executable, "-m", "tests.benchmarks.simulated_runners"]
        command = [*program, *map(str, (instance.home, runners, QUEUED, agent))]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = stack.enter_context(subprocess.Popen(command, **pipes))
        stack.callback(signals.send, process, signal.SIGKILL)
        answer()
        for _ in range(_WARM_UPS):
            trial()
        yield trial


def measure(folder):
    for agent, kind in (("codex", "agents' tasks"), ("shell", "commands")):
        with (
            full_fleet(folder / f"{agent}-one", 1, agent) as alone,
            full_fleet(folder / f"{agent}-many", RUNNERS, agent) as fleet,
        ):
            results = interleaved(TRIALS, lambda trial: trial(), alone, fleet)
        one, many = map(statistics.median, results)
        slow_one, slow_many = (statistics.quantiles(times, n=10)[-1] for times in results)
        yield Row(
            f"Refilling a slot, {RUNNERS} runners, {QUEUED:,} {kind}",
            met=many <= MOST_TIMES * one,
            figure=f"{duration(many)}, {many / one:.2f} times",
            target=f"{MOST_TIMES} times the {duration(one)} with one",
            note=f"Nine in ten took under {duration(slow_many)}; with one, {duration(slow_one)}.",
        )
