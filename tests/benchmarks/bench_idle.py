"""What an instance costs while it has nothing to do."""

import re
import sys
import time
from collections import defaultdict
from pathlib import Path

from tests.benchmarks.pueue_queue import Pueue
from tests.benchmarks.report import CannotRun, Row
from tests.benchmarks.shiftboss_queue import Shiftboss
from tests.benchmarks.timing import time_to_drain, wait_for_calm

SETTLE_SECONDS = 2
WATCH_SECONDS = 20
MOST_MEGABYTES = 180
MOST_PERCENT = 1
SCHEDULES = 1000


def family(tool):
    """Return a tool's processes, with the descendants that have another environment."""
    found = set(tool.instance.processes())
    return found.union(*(process.children(recursive=True) for process in found))


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def megabytes(processes):
    """Return the PSS as if nothing else were running, and as the kernel reports it.

    The kernel's figure is too low, because the benchmark's process shares Python's and gRPC's
    files.
    """
    anonymous, kernels, files = 0, 0, defaultdict(int)
    for process in processes:
        rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
        kibibytes = dict(re.findall(r"^(\w+): +(\d+) kB", rollup, re.MULTILINE))
        anonymous += int(kibibytes["Pss_Anon"]) * 1024
        kernels += int(kibibytes["Pss"]) * 1024
        for mapping in process.memory_maps():
            files[mapping.path] = max(files[mapping.path], mapping.rss - mapping.anonymous)
    return max(kernels, anonymous + sum(files.values())) / 1e6, kernels / 1e6


def watch(*tools):
    """Return the share of a core that each tool uses, in percent, and its processes."""
    time.sleep(SETTLE_SECONDS)
    families = list(map(family, tools))
    before, began = list(map(cpu_seconds, families)), time.perf_counter()
    time.sleep(WATCH_SECONDS)
    percents = [
        100 * (cpu_seconds(processes) - used) / (time.perf_counter() - began)
        for processes, used in zip(families, before, strict=True)
    ]
    return percents, families


def measure(folder):
    if sys.platform != "linux":
        raise CannotRun("only Linux measures PSS")
    # A process that had to compile its modules is larger than one that found them cached.
    with Shiftboss(folder / "first") as first:
        time_to_drain(first, "true", 1)
    wait_for_calm()
    with Shiftboss(folder / "ours", gate=True) as shiftboss, Pueue(folder / "peer") as pueue:
        for tool in (shiftboss, pueue):
            time_to_drain(tool, "true", 1)
        (our_percent, peer_percent), families = watch(shiftboss, pueue)
        (ours, kernels), (peer, _) = map(megabytes, families)
        shiftboss.add_schedules(SCHEDULES)
        (percent_with,), (processes,) = watch(shiftboss)
        memory_with, _ = megabytes(processes)
    yield Row(
        "Idle memory (PSS)",
        met=ours <= MOST_MEGABYTES,
        figure=f"{ours:.0f} MB in {len(families[0])} processes",
        peer=f"Pueue {peer:.0f} MB",
        target=f"{MOST_MEGABYTES} MB",
        note=f"With files shared among all that ran on the machine, it was {kernels:.0f} MB.",
    )
    yield Row(
        "Idle CPU",
        met=our_percent < MOST_PERCENT,
        figure=f"{our_percent:.2f}% of a core",
        peer=f"Pueue {peer_percent:.2f}%",
        target=f"under {MOST_PERCENT}%",
    )
    yield Row(
        f"Idle with {SCHEDULES:,} schedules",
        met=memory_with <= MOST_MEGABYTES and percent_with < MOST_PERCENT,
        figure=f"{memory_with:.1f} MB, {percent_with:.2f}% of a core",
        target=f"{MOST_MEGABYTES} MB, under {MOST_PERCENT}%",
    )
