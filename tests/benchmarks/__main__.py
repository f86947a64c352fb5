"""Runs the benchmarks, and prints their figures. docs/performance.md has the method.

Usage: python -m tests.benchmarks [NAME...]

A benchmark is a file bench_NAME.py here, whose `measure(folder)` yields rows.
"""

import importlib
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.report import CannotRun, Row, table
from tests.support.programs import Unavailable

NAMES = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*"))
ONLY_BY_NAME = (
    "cluster",  # It builds images, and starts a Kubernetes.
    "long_soak",  # It takes five times as long as `soak`.
)


def run(name):
    benchmark = importlib.import_module(f"tests.benchmarks.bench_{name}")
    print(f"{name}…", end=" ", file=sys.stderr, flush=True)
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        try:
            yield from benchmark.measure(Path(folder))
        except (CannotRun, Unavailable) as why:
            yield Row(name, met=None, note=f"It cannot run: {why}.")
        except TimeoutError as why:
            yield Row(name, met=False, note=f"It was given up: {why}.")
    print(f"{time.monotonic() - began:.0f} s", file=sys.stderr)


def main(names):
    if unknown := [name for name in names if name not in NAMES]:
        sys.exit(f"There is no benchmark {unknown[0]!r}; choose from {', '.join(NAMES)}.")
    rows = []
    try:
        for name in names or [name for name in NAMES if name not in ONLY_BY_NAME]:
            for row in run(name):
                rows.append(row)
    finally:
        print(f"\n{table(rows)}")
    sys.exit(0 if all(row.met for row in rows) else 1)


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]).replace(",", " ").split())
