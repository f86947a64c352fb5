import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from shiftboss.load.v1.load_pb2 import LEVEL_AMBER, LEVEL_GREEN, LEVEL_RED, LEVEL_UNSPECIFIED
from shiftboss_common.text.units import GIB, MIB
from shiftboss_load import capabilities, macos
from shiftboss_load.probes import HostFigures, Probes, fullest_disk, usable_cores
from tests.support.checks import require

HOST = HostFigures(
    load=8, cores=16, allowed_cores=12, memory_total_bytes=64 * GIB, memory_available_bytes=30 * GIB
)
V2_MOUNT = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1_MOUNTS = (
    "36 27 0:32 / /sys/fs/cgroup rw - tmpfs tmpfs rw,mode=755\n"
    "37 36 0:33 {top} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "40 36 0:36 {top} /sys/fs/cgroup/my\\040memory rw - cgroup cgroup rw,memory\n"
    "46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}\n")


def pressure(some, full):
    return "\n".join(
        f"{kind} avg10={value:.2f} avg60=1.00 avg300=1.00 total=5"
        for kind, value in (("some", some), ("full", full))
    )


def v2_memory(limit, used, cache=0):
    stat = f"file {cache + GIB}\nactive_file {cache // 2}\ninactive_file {cache // 2}"
    return {"memory.max": limit, "memory.high": "max", "memory.current": used, "memory.stat": stat}


def memory(reading):
    return reading.memory_total_bytes, reading.memory_available_bytes


@pytest.fixture
def v2(tmp_path):
    """Measure from inside the group /outer/inner, given each group's files."""

    def measure(outer, inner):
        write(tmp_path / "proc", {"self/mountinfo": V2_MOUNT, "self/cgroup": "0::/outer/inner"})
        write(tmp_path / "proc/pressure", {"cpu": pressure(1, 0), "memory": pressure(2, 3)})
        write(tmp_path / "sys/fs/cgroup/outer", outer)
        write(tmp_path / "sys/fs/cgroup/outer/inner", inner)
        return Probes(tmp_path).measure(HOST)

    return measure


def test_without_cgroups_or_pressure_the_hosts_figures_stand(tmp_path):
    reading = Probes(tmp_path).measure(HOST)
    assert (reading.cores, reading.load_per_core) == (12, 0.5)
    assert memory(reading) == (64 * GIB, 30 * GIB)
    assert not reading.HasField("cpu_pressure")
    assert not reading.HasField("memory_pressure_full")


@pytest.mark.parametrize(
    ("outer", "inner", "expected"),
    [
        pytest.param({}, v2_memory("max", GIB), (64, 30), id="no limit"),
        pytest.param({}, v2_memory(65 * GIB, 60 * GIB), (64, 30), id="larger than the host"),
        pytest.param({}, v2_memory(4 * GIB, 3 * GIB, 2 * GIB), (4, 3), id="cache is available"),
        pytest.param({}, v2_memory(4 * GIB, 5 * GIB), (4, 0), id="over the limit"),
        pytest.param({}, v2_memory(48 * GIB, GIB), (48, 30), id="the host has less left"),
        pytest.param(v2_memory(4 * GIB, GIB), {}, (4, 3), id="on the parent"),
        pytest.param(
            v2_memory(8 * GIB, 7 * GIB), v2_memory(4 * GIB, GIB), (4, 1), id="greedy siblings"
        ),
        pytest.param({}, v2_memory(4 * GIB, GIB) | {"memory.high": 2 * GIB}, (2, 1), id="high"),
        pytest.param({}, v2_memory("junk", GIB), (64, 30), id="unreadable"),
    ],
)
def test_memory_under_version_2(v2, outer, inner, expected):
    assert memory(v2(outer, inner)) == tuple(size * GIB for size in expected)


@pytest.mark.parametrize(
    ("outer", "inner", "cores"),
    [("max", "max", 12), ("max", "50000", 0.5), ("200000", "400000", 2), ("max", "9900000", 12)],
)
def test_cores_under_version_2(v2, outer, inner, cores):
    reading = v2({"cpu.max": f"{outer} 100000"}, {"cpu.max": f"{inner} 100000"})
    assert (reading.cores, reading.load_per_core) == (cores, 0.5)


def test_pressure_is_the_groups_own_only_where_the_group_has_a_limit(v2):
    own = {"cpu.pressure": pressure(70, 60), "memory.pressure": pressure(20, 6)}
    reading = v2({}, own | v2_memory(GIB, 0))
    assert (reading.cpu_pressure, reading.memory_pressure, reading.memory_pressure_full) == (
        1,
        20,
        6,
    )
    assert v2({}, {"cpu.max": "50000 100000"}).cpu_pressure == 70


@pytest.mark.parametrize(
    ("top", "folder"),
    [
        pytest.param("/", "pods/one", id="on the host"),
        pytest.param("/", "pods", id="on the parent"),
        pytest.param("/pods/one", ".", id="mounted from the group"),
        pytest.param("/", ".", id="named by the host's path"),
    ],
)
def test_limits_under_version_1(tmp_path, top, folder):
    membership = "4:memory:/pods/one\n2:cpu,cpuacct:/pods/one\n0::/"
    write(tmp_path / "proc/self", {"mountinfo": V1_MOUNTS.format(top=top), "cgroup": membership})
    write(
        tmp_path / "sys/fs/cgroup/cpu,cpuacct" / folder,
        {"cpu.cfs_quota_us": 150_000, "cpu.cfs_period_us": 100_000},
    )
    write(
        tmp_path / "sys/fs/cgroup/my memory" / folder,
        {
            "memory.usage_in_bytes": 1900 * MIB,
            "memory.kmem.usage_in_bytes": 100 * MIB,
            "memory.stat": f"hierarchical_memory_limit {2 * GIB}\n"
            f"total_active_file {300 * MIB}\ntotal_inactive_file {476 * MIB}",
        },
    )
    reading = Probes(tmp_path).measure(HOST)
    assert (reading.cores, *memory(reading)) == (1.5, 2 * GIB, GIB)


INSIDE_A_GROUP = """
import json, os, sys
from pathlib import Path
Path(sys.argv[1]).write_text(str(os.getpid()))
from shiftboss_load.probes import Probes, measure_host

def measure():
    reading = Probes().measure(measure_host())
    return reading.memory_total_bytes, reading.memory_available_bytes

at_first = measure()
with open(sys.argv[2], "wb") as file:
    for _ in range(100):
        file.write(bytes(1 << 20))
with_cache = measure()
held = b"x" * (100 << 20)
print(json.dumps([at_first, with_cache, measure()]))
"""


@pytest.fixture
def limited_group():
    """A real group, below this process's own, whose parent allows 400 MiB."""
    require(sys.platform == "linux" and os.geteuid() == 0, "root on Linux")
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = dict(line.split(":", 2)[1:] for line in lines)
    base, limit = (
        (f"/sys/fs/cgroup/memory{own['memory']}", "memory.limit_in_bytes")
        if "memory" in own
        else (f"/sys/fs/cgroup{own['']}", "memory.max")
    )
    parent = Path(base, f"shiftboss-test-{os.getpid()}")
    require(os.access(base, os.W_OK), "a writable cgroup")
    (parent / "inner").mkdir(parents=True)
    try:
        require((parent / limit).exists(), "the cgroup memory controller")
        (parent / limit).write_text(str(400 * MIB))
        yield parent / "inner"
    finally:
        (parent / "inner").rmdir()
        parent.rmdir()


def test_in_a_real_cgroup_held_memory_counts_and_the_page_cache_does_not(limited_group, tmp_path):
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", tmp_path], text=True).strip()
    require(kind != "tmpfs", "a temporary folder on a disk")
    arguments = [limited_group / "cgroup.procs", tmp_path / "cached"]
    printed = subprocess.check_output([sys.executable, "-c", INSIDE_A_GROUP, *arguments])
    (total, at_first), (_, with_cache), (_, with_held) = json.loads(printed)
    assert total == 400 * MIB
    assert 300 * MIB < at_first < total
    assert with_cache == pytest.approx(at_first, abs=20 * MIB)
    assert with_held == pytest.approx(at_first - 100 * MIB, abs=20 * MIB)


def test_this_machine_has_some_of_its_cores():
    assert 0 < usable_cores() <= os.cpu_count()


def test_vanished_directories_and_virtual_disks_are_passed_over(tmp_path):
    free, path = fullest_disk([tmp_path / "gone", Path("/proc"), tmp_path])
    assert (free > 0, path) == (True, str(tmp_path))
    assert fullest_disk([tmp_path / "gone"])[0] > 0


@pytest.fixture
def tool(tmp_path, monkeypatch):
    """Put a shell script on a PATH that has nothing else."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def install(name, script):
        write(tmp_path / "bin", {name: f"#!/bin/sh\n{script}"})
        (tmp_path / "bin" / name).chmod(0o755)

    return install


def test_docker_is_detected_without_running_it(tool, tmp_path):
    assert capabilities.detect_capabilities() - {"gpu"} in ({"linux"}, {"mac"})
    tool("docker", f": > {tmp_path}/ran")
    assert "docker" in capabilities.detect_capabilities()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("device", "gpu"),
    [("nvidia0", True), ("kfd", True), ("nvidiactl", False), ("dri/card0", False)],
)
def test_a_gpu_is_one_that_can_compute(tmp_path, device, gpu):
    write(tmp_path, {device: ""})
    assert ("gpu" in capabilities.linux_capabilities(tmp_path)) == gpu


def test_xcode_is_told_from_the_command_line_tools(tool, tmp_path):
    tool("xcode-select", f"echo {tmp_path}/Developer")
    assert capabilities.mac_capabilities("x86_64") == {"mac"}
    write(tmp_path / "Developer/usr/bin", {"xcodebuild": "", "simctl": ""})
    assert capabilities.mac_capabilities("arm64") == {"mac", "gpu", "xcode", "simulator"}


def test_booted_simulators_are_counted_across_runtimes(tool):
    assert macos.booted_simulators() is None
    states = {"iOS-17": ["Booted", "Shutdown"], "iOS-18": ["Booted"], "tvOS-18": []}
    devices = {name: [{"state": state} for state in each] for name, each in states.items()}
    tool("xcrun", f"echo '{json.dumps({'devices': devices})}'")
    assert macos.booted_simulators() == 2
    for script in ("echo '[]'", "echo 'Install Xcode first'", "exit 72"):
        tool("xcrun", script)
        assert macos.booted_simulators() is None


def test_the_mac_kernels_memory_levels():
    levels = [macos.parse_memory_level(value) for value in (0, 1, 2, 4)]
    assert levels == [LEVEL_UNSPECIFIED, LEVEL_GREEN, LEVEL_AMBER, LEVEL_RED]
