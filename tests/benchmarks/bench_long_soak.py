"""The soak benchmark with 100,000 tasks."""

from tests.benchmarks import bench_soak

TASKS = 100_000


def measure(folder):
    return bench_soak.measure(folder, TASKS)
