"""What the sandbox adds to a start, to a run's memory, and to a real project's test suite."""

import shutil
import statistics
import subprocess
import sys
import tarfile
import time

import psutil

from tests.benchmarks.bench_idle import SETTLE_SECONDS, family, megabytes
from tests.benchmarks.report import CannotRun, Row, duration
from tests.benchmarks.shiftboss_queue import Shiftboss
from tests.benchmarks.timing import interleaved, medians
from tests.support import programs
from tests.support.checks import wait_until
from tests.support.repositories import ISOLATED, git, make_repository

PROJECT = "itsdangerous==2.2.0"
TEST_TOOLS = ("pytest==8.3.5", "freezegun==1.5.1")
TRIALS = 21
MOST_SECONDS = 1
MOST_MEGABYTES = 50
MOST_PERCENT = 5
SIDES = ("--sandbox", "--no-sandbox")
_STAMP = "echo $EPOCHREALTIME"
_SUITE = f"{_STAMP}; PYTHONPATH=src python -m pytest -q >/dev/null && {_STAMP}"


def measure(folder):
    if sys.platform != "linux":
        raise CannotRun("only Linux measures PSS")
    installed = programs.once(f"suite-of-{PROJECT}".replace("==", "@"), _install)
    shiftboss = Shiftboss(folder)
    boss = shiftboss.instance
    boss.environment |= ISOLATED | {"PATH": f"{installed / 'venv/bin'}:/usr/bin:/bin"}
    make_repository(boss.work, {".gitignore": "__pycache__\n"})
    shutil.copytree(next(installed.glob("itsdangerous-*/")), boss.work, dirs_exist_ok=True)
    git(boss.work, "add", "-A")
    git(boss.work, "commit", "-qm", "Add the project")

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


def _install(_, folder):
    """Fetch the project's source, and make a virtual environment that can run its tests."""
    pip = [folder / "venv/bin/python", "-m", "pip", "--quiet", "--disable-pip-version-check"]
    source = ["--no-deps", "--no-binary", PROJECT.partition("=")[0], "--dest", folder, PROJECT]
    for command in (
        [sys.executable, "-m", "venv", folder / "venv"],
        [*pip, "install", *TEST_TOOLS],
        [*pip, "download", *source],
    ):
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise CannotRun(f"{PROJECT} could not be fetched ({done.stderr.strip()})")
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
