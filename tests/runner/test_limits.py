"""A run's memory limit, its timeout, and the tracking of its processes."""

import asyncio
import os
import signal
from datetime import timedelta
from pathlib import Path

import psutil
import pytest

from shiftboss.scheduler.v1.task_pb2 import (
    FAILURE_CODE_OUT_OF_MEMORY,
    FAILURE_CODE_TIMED_OUT,
    TASK_STATE_SUCCEEDED,
)
from shiftboss_common.processes import signals
from shiftboss_common.text.units import MIB
from shiftboss_runner.keeper import cgroups, contract, memory
from shiftboss_runner.output.spool import live_tasks
from tests.runner.processes import alive, python, until
from tests.support.checks import eventually, require

HOLD = "import os, time; held = b'x' * (60 << 20)"
HOG = python(f"{HOLD}; time.sleep(600)")


def cgroups_of(task):
    parents = filter(None, cgroups.own().values())
    return [path for parent in parents for path in Path(parent).glob(f"shiftboss-{task}")]


async def test_the_peak_is_what_the_tree_held(either):
    mapped = "import mmap; f = open('big'); m = mmap.mmap(f.fileno(), 0, access=1); m.find(b'x')"
    expected = {
        "true": (0, 4),
        python(HOLD): (60, 75),
        python(f"{HOLD}; os.fork(); os.fork(); time.sleep(0.5)"): (60, 85),
        f"head -c 60000000 /dev/zero >big; {python(f'import time; {mapped}; time.sleep(0.5)')}": (
            0,
            20,
        ),
    }

    tasks = await asyncio.gather(*map(either.run, expected))

    for task, (least, most) in zip(tasks, expected.values(), strict=True):
        assert task.state == TASK_STATE_SUCCEEDED, task.last_message
        assert least * MIB < task.peak_memory_bytes < most * MIB, task.prompt


async def test_a_keeper_that_takes_another_run_brings_nothing_of_the_last(either):
    async def second_run_of_one_keeper():
        first = await either.run(f"echo $PPID; {python(HOLD)}; exit 3", env={"SECRET": "1"})
        second = await either.run('echo "$PPID"; echo "${SECRET-none}" /dev/fd/*')
        return second.last_message.startswith(f"{first.last_message}\n") and second

    task = await eventually(second_run_of_one_keeper)

    assert (task.exit_code, task.peak_memory_bytes < 4 * MIB) == (0, True)
    assert task.last_message.endswith("none /dev/fd/0 /dev/fd/1 /dev/fd/2 /dev/fd/3")


async def test_the_peak_outlives_the_runner(stack):
    task = await stack.running(await stack.submit(f"{until('go')}; {python(HOLD)}"))
    await stack.stop("runner")
    (stack.directory / "go").touch()
    await eventually(lambda: not live_tasks(stack.home))

    await stack.start("runner")

    assert (await stack.ended(task)).peak_memory_bytes > 60 * MIB


async def test_a_run_past_its_memory_limit_is_ended_whole(either):
    limit = {"memory_limit_bytes": 100 * MIB}
    together = f"sleep 600 & echo $! >pid; {HOG} & {HOG}; wait"
    forks = f"{python(f'{HOLD}; os.fork(); time.sleep(0.3)')}"

    over, under = await asyncio.gather(either.run(together, **limit), either.run(forks, **limit))

    assert over.failure_code == FAILURE_CODE_OUT_OF_MEMORY
    assert "out of memory at its limit of 100 MiB" in over.end_reason
    assert not alive(await either.written("pid"))
    assert under.state == TASK_STATE_SUCCEEDED


async def test_a_kill_by_an_outer_limit_is_named(unstarted, monkeypatch):
    own = cgroups.own()
    require(own["memory"], "permission to make memory cgroups of version 1")
    outer = cgroups.Cgroups({**cgroups.beneath(own, f"test-{os.getpid()}"), "unified": ""})
    Path(outer.memory).mkdir()
    outer.limit(60 * MIB)
    try:
        monkeypatch.setattr(cgroups, "own", lambda: {**own, "memory": outer.memory})
        await unstarted.start()
        task = await unstarted.run(f"{HOG}; true", memory_limit_bytes=500 * MIB)
    finally:
        outer.remove()

    assert task.failure_code == FAILURE_CODE_OUT_OF_MEMORY
    assert task.end_reason.startswith("laptop ran out of memory")


@pytest.mark.parametrize(
    ("status", "kills", "shortage"),
    [(-9, 1, "machine"), (137, 1, "machine"), (-9, 0, None), (1, 1, None)],
)
def test_without_a_cgroup_a_kill_counts_if_the_kernel_has_just_made_one(
    monkeypatch, status, kills, shortage
):
    monkeypatch.setattr(memory, "_machine_kills", iter([7, 7 + kills]).__next__)
    meter = memory.Meter(cgroups.Cgroups(cgroups.beneath(None, "run")), 0)

    assert meter.shortage(status) == shortage


def test_version_2_is_found_limited_and_asked_through_its_files(tmp_path):
    mount = tmp_path / "mount"
    (mount / "inner").mkdir(parents=True)
    (mount / "inner/cgroup.procs").touch()
    (tmp_path / "cgroup").write_text("0::/pod/inner\n")
    (tmp_path / "mountinfo").write_text(f"1 0 0:1 /pod {mount} rw shared:4 - cgroup2 none rw\n")
    assert cgroups.own(tmp_path) == {"unified": str(mount / "inner"), "memory": ""}
    group = cgroups.Cgroups(cgroups.beneath(cgroups.own(tmp_path), "run"))

    assert group.gather(list)
    group.limit(MIB)
    assert (group.enforces_limit, group.oom_kills()) == (False, None)  # No memory controller.
    Path(group.unified, "memory.events").write_text("max 4\noom 1\noom_kill 2\n")

    assert (group.oom_kills(), group.met_own_limit(MIB)) == (2, True)


async def test_a_cgroup_that_cannot_be_entered_is_done_without(unstarted, monkeypatch, tmp_path):
    require(Path("/proc/self").exists(), "Linux")
    (no_cgroup := tmp_path / "plain").mkdir()
    monkeypatch.setattr(cgroups, "own", lambda: {"unified": str(no_cgroup), "memory": "/gone/x"})
    await unstarted.start()

    task = await unstarted.run(HOG, memory_limit_bytes=30 * MIB)

    assert task.failure_code == FAILURE_CODE_OUT_OF_MEMORY
    assert not list(no_cgroup.iterdir())


@pytest.mark.parametrize(("agent", "script"), [("shell", "sleep 600"), ("scripted", "hang")])
async def test_a_run_past_its_timeout_fails(stack, agent, script):
    task = await stack.run(script, agent, timeout=timedelta(seconds=0.3))

    assert task.failure_code == FAILURE_CODE_TIMED_OUT
    assert task.end_reason == (
        "The task ran past its timeout of 0.3s. `shiftboss retry 1 --timeout 1m` gives it longer."
    )


async def test_time_frozen_does_not_count_and_no_runner_is_needed(stack):
    task = await stack.submit(
        f"{until('go')}; echo thawed; sleep 600", timeout=timedelta(seconds=2)
    )
    await stack.paused(await stack.pause(task))
    await asyncio.sleep(2)
    (stack.directory / "go").touch()
    await stack.resume(task)
    await eventually(lambda: stack.output(task))

    await stack.stop("runner")
    await eventually(lambda: not live_tasks(stack.home))
    await stack.start("runner")

    assert (await stack.ended(task)).failure_code == FAILURE_CODE_TIMED_OUT


async def test_a_tree_is_inside_its_cgroups_and_its_keeper_outside(either):
    task = await either.submit(f"echo $$ >pid; {until('go')}; ls=(/proc/$$/fd/*); echo ${{#ls[@]}}")
    pid = await either.written("pid")
    keeper, run = psutil.Process(int(pid)).ppid(), either.spools[0].name

    def read(process, name):
        return Path(f"/proc/{process}/{name}").read_text()

    wanted = sum(map(bool, cgroups.own().values())) if either.settings["cgroups"] else 0
    await eventually(lambda: read(pid, "cgroup").count(run) == len(cgroups_of(run)) == wanted)
    assert read(keeper, "cgroup") == read("self", "cgroup")
    assert read(keeper, "oom_score_adj") == read("self", "oom_score_adj")
    assert int(read(pid, "oom_score_adj")) == min(int(read("self", "oom_score_adj")) + 500, 1000)
    (either.directory / "go").touch()
    assert (await either.ended(task)).last_message == "4"  # The fourth lists the other three.
    assert not cgroups_of(run)


@pytest.mark.parametrize("frozen", [False, True])
async def test_a_killed_keeper_leaves_no_process_and_no_cgroup(either, frozen):
    stack = either
    child = f"Popen(['{stack.bin}/sleep', '600'], start_new_session=True, env={{}})"
    task = await stack.submit(
        f"{python(f'from subprocess import *; print({child}.pid)')} >pid; {HOG}"
    )
    pid, (spool,) = await stack.written("pid"), stack.spools
    if stack.settings["cgroups"]:
        await eventually(lambda: spool.name in Path(f"/proc/{pid}/cgroup").read_text())
    else:
        roster = spool / contract.ROSTER
        await eventually(lambda: roster.exists() and f"[{pid}," in roster.read_text())
    if frozen:
        await stack.paused(await stack.pause(task))

    signals.send(stack.runner.task_roots()[task.id], signal.SIGKILL)

    await stack.ended(task)
    assert not alive(pid) and not cgroups_of(spool.name)
