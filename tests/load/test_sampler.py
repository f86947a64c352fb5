import signal
import subprocess
import sys

import psutil
import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE
from shiftboss.load.v1.load_pb2 import Reading
from shiftboss_common.loops import Signal, in_background
from shiftboss_common.processes import signals
from shiftboss_common.text.units import MIB
from shiftboss_load.sampler import Sampler
from shiftboss_load.settings import LoadSettings
from shiftboss_load.task_meter import TaskMeter
from tests.support.checks import eventually, require, wait_until

# Holds 60 MiB, and runs each line that it reads.
WORKER = """
import mmap, os, sys, time
held = b"x" * (60 << 20)

def spend(seconds):
    if not os.fork():
        while time.process_time() < seconds:
            pass
        os._exit(0)
    os.wait()

print(flush=True)
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""


@pytest.fixture
def keeper():
    """A process with a shell below it, and the worker below that."""
    process = subprocess.Popen(
        ["sh", "-c", """sh -c '"$@"; :' - "$@"; :""", "-", sys.executable, "-c", WORKER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    with process:
        process.stdout.readline()
        yield process
        signals.send_to_group(process.pid, signal.SIGKILL)


def tell(keeper, line):
    keeper.stdin.write(f"{line}\n".encode())
    keeper.stdin.flush()
    keeper.stdout.readline()
    return Reading()


@pytest.fixture
def measure(keeper):
    """Measure the worker at a given time. It runs `meanwhile` while the machine is measured."""
    require(sys.platform == "linux", "Linux")
    meter = TaskMeter(LoadSettings())
    return lambda now, meanwhile="": meter.measure(
        {"7": keeper.pid}, now, lambda: tell(keeper, meanwhile)
    ).tasks[0]


def mebibytes(count):
    return pytest.approx(count * MIB, abs=12 * MIB)


def test_a_task_is_its_keepers_descendants(keeper):
    ended = subprocess.Popen(["true"])
    ended.wait()
    roots = {"7": keeper.pid, "8": ended.pid}
    (load,) = TaskMeter(LoadSettings()).measure(roots, 0, Reading).tasks
    assert (load.task, load.process_count, load.cpu_cores) == ("7", 2, 0)
    assert 60 * MIB < load.memory_bytes < 100 * MIB


def test_processes_that_came_and_went_between_measurements_count(keeper, measure):
    measure(0)
    tell(keeper, "spend(0.3)")
    assert measure(2).cpu_cores == 0
    assert measure(10).cpu_cores == measure(12).cpu_cores == pytest.approx(0.03, abs=0.01)
    assert measure(20).cpu_cores < 0.01


def test_pages_that_forks_share_count_once_and_those_of_files_not_at_all(keeper, measure, tmp_path):
    (tmp_path / "data").write_bytes(b"x" * 40 * MIB)
    tell(keeper, f"file = open({str(tmp_path / 'data')!r}, 'r+b')")
    tell(keeper, "mapped = mmap.mmap(file.fileno(), 0); mapped.find(b'y')")
    assert measure(0).memory_bytes == mebibytes(64)
    tell(keeper, "[os.fork() or time.sleep(600) for _ in range(3)]")
    load = measure(2)
    assert (load.process_count, load.memory_bytes) == (5, mebibytes(64))


@pytest.mark.parametrize(
    ("meanwhile", "expected"),
    [("more = held * 2", 64), ("del held", 4), ("os.execlp('sh', 'sh', '-c', 'echo; cat')", 0)],
)
def test_memory_that_moves_while_the_machine_is_measured_is_not_the_tasks(
    measure, meanwhile, expected
):
    assert measure(0, meanwhile).memory_bytes == mebibytes(expected)


def test_a_task_that_ends_while_the_machine_is_measured_holds_nothing(keeper):
    worker = psutil.Process(keeper.pid).children(recursive=True)[-1]

    def end_it():
        signals.send(worker, signal.SIGKILL)
        wait_until(lambda: not worker.is_running())
        return Reading()

    (load,) = TaskMeter(LoadSettings()).measure({"7": keeper.pid}, 0, end_it).tasks
    assert load.memory_bytes == mebibytes(0)


def test_growth_is_over_an_interval_however_close_the_readings_are(keeper, measure):
    first = measure(0)
    assert first.memory_growth_bytes == first.memory_bytes
    assert measure(2).memory_growth_bytes == mebibytes(0)
    tell(keeper, "more = held * 2")
    growth = [measure(2 + step / 4).memory_growth_bytes for step in range(1, 10)]
    assert growth == [mebibytes(120)] * 8 + [mebibytes(0)]
    tell(keeper, "del more")
    assert measure(6).memory_growth_bytes == mebibytes(-120)


def test_with_no_task_no_process_is_looked_at(monkeypatch):
    monkeypatch.delattr("shiftboss_load.process_tree._identities")
    assert not TaskMeter(LoadSettings()).measure({}, 0, Reading).tasks


def test_the_sampler_imports_no_database_library():
    check = "import sys, shiftboss_load.sampler; sys.exit('sqlalchemy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


@pytest.fixture
def run_ended():
    return Signal()


@pytest.fixture
async def roots(load, host, clock, run_ended, tmp_path):
    """Run a sampler, and return the tasks that it is to measure."""
    roots = {}
    sampler = Sampler(
        host.link("load", ROLE_MACHINE, "laptop"),
        LoadSettings(),
        clock,
        capabilities=lambda: ["linux", "codex"],
        task_roots=lambda: roots,
        disk_paths=lambda: [tmp_path / "gone", tmp_path],
        run_ended=run_ended,
    )
    await host.enter(in_background(sampler.run))
    return roots


async def nth_reading(load, count):
    async def arrived():
        return (await load.listed()).readings and (await load.history()).readings[count - 1 :]

    (reading,) = await eventually(arrived)
    return reading


async def test_it_reports_at_once_then_every_interval_and_at_once_on_reconnecting(
    load, roots, clock, tmp_path
):
    first = await nth_reading(load, 1)
    assert (first.capabilities, first.disk_path) == (["codex", "linux"], str(tmp_path))
    assert 0 < first.memory_available_bytes <= psutil.virtual_memory().total
    clock.advance(2)
    second = await nth_reading(load, 2)
    assert second.create_time.seconds - first.create_time.seconds == 2
    await load.restart()
    assert (await nth_reading(load, 3)).create_time == second.create_time


async def test_a_task_is_in_the_next_reading_and_its_end_brings_one_more(
    load, roots, clock, keeper, run_ended
):
    await nth_reading(load, 1)
    roots["7"] = keeper.pid
    clock.advance(2)
    second = await nth_reading(load, 2)
    (task,) = second.tasks
    assert task.memory_growth_bytes == task.memory_bytes > 60 * MIB
    assert second.memory_level

    roots.clear()
    for _ in range(4):
        run_ended.fire()
        await load.listed()
        clock.advance(0.0625)
    third = await nth_reading(load, 3)
    assert not third.tasks
    assert third.create_time.ToMilliseconds() - second.create_time.ToMilliseconds() == 250
