"""Counts how many of a project's latest commits the scan flags. docs/flags.md has the figures.

Usage: python -m tests.benchmarks.flag_rates [--show KIND] REPOSITORY...

Each commit on the first-parent line is scanned as if it were a task's work.
"""

import argparse
import asyncio
import os
import statistics
import time
from collections import Counter
from pathlib import Path

from shiftboss.scheduler.v1.flag_pb2 import FlagKind
from shiftboss_common.contracts.flags import word_for
from shiftboss_common.git.run import Git
from shiftboss_runner.scan import scanning

COMMITS = 200
KINDS = [word_for(kind) for kind in FlagKind.values()[1:6]]
# These state a plain fact, and many commits are about just that. The last column leaves them out.
FACTS = {"protected-path", "dependencies"}
COLUMNS = [*KINDS, "any", "any other"]


async def measure(repository: Path, shown: list[str], seconds: list[float]) -> Counter[str]:
    git, counts = Git(repository.resolve(), os.environ), Counter[str]()
    listed = await git("log", "--first-parent", "--min-parents=1", f"-{COMMITS}", "--format=%H %s")
    for line in listed.text.split("\n"):
        commit, _, subject = line.partition(" ")
        start, began = await git.commit_of(f"{commit}^"), time.monotonic()
        flags = await scanning.scan(git, start, commit, scanning.Settings())
        seconds.append(time.monotonic() - began)
        kinds = {word_for(flag.kind) for flag in flags}
        counts.update(["commits", *kinds])
        counts.update({"any": bool(kinds), "any other": bool(kinds - FACTS)})
        for flag in flags:
            if word_for(flag.kind) in shown:
                print(f"{commit[:10]} {subject[:70]}: {flag.summary}")
                for one in flag.evidence[:4]:
                    print(f"    {one.path}:{one.line} {one.text}")
    return counts


def row(name: str, counts: Counter[str]) -> str:
    rates = (f"{counts[column] / counts['commits']:.1%}" for column in COLUMNS)
    return f"| {name} | {counts['commits']} | {' | '.join(rates)} |"


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", nargs="+", type=Path)
    parser.add_argument("--show", action="append", default=[], choices=KINDS, help="print evidence")
    arguments, seconds = parser.parse_args(), list[float]()
    found = {str(r): await measure(r, arguments.show, seconds) for r in arguments.repositories}
    print(f"| Repository | Commits | {' | '.join(COLUMNS)} |")
    for name, counts in {**found, "All": sum(found.values(), Counter[str]())}.items():
        print(row(name, counts))
    print(f"Seconds a scan: median {statistics.median(seconds):.2f}, most {max(seconds):.2f}")


if __name__ == "__main__":
    asyncio.run(main())
