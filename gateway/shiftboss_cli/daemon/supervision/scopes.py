"""Gives each background process a delegated systemd scope, where the user's systemd offers one.

In the terminal's scope, systemd would answer one task's out-of-memory kill by stopping the whole
scope. `Delegate=yes` implies `OOMPolicy=continue`; naming that too would fail before systemd 253.
"""

import contextlib
import os
import pwd
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_runner.keeper import cgroups, kernel
from shiftboss_runner.keeper.contract import RUN_VARIABLE

_LINGERING = Path("/var/lib/systemd/linger")
_LIMIT_FILES = ("memory.max", "memory.high", "cpu.max", "cpuset.cpus")
_PROBE_SECONDS = 10


def launcher(name: str) -> list[str]:
    """Return the command prefix that runs a program in a new scope, or [] to use no scope."""
    program = shutil.which("systemd-run")
    # A process started by a task must stay in the task's cgroup, and end with the task.
    if not program or RUN_VARIABLE in USER_ENVIRONMENT:
        return []
    if would_end_at_log_out() or is_limited(cgroups.own()["unified"]):
        return []
    try:
        subprocess.run(
            [*_systemd_run(program, "probe"), sys.executable, "-I", "-S", "-c", ""],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):  # There is no user manager, as under `su`.
        return []
    return _systemd_run(program, name)


def would_end_at_log_out() -> bool:
    """Return whether a new scope would end at log-out, while this process's cgroup would not.

    A process started over SSH survives the log-out in its session's scope. The user's systemd
    manager does not, unless lingering is enabled.
    """
    managed = f"/user@{os.getuid()}.service/" in kernel.read("/proc/self/cgroup")
    return not (managed or lingers())


def lingers() -> bool:
    with contextlib.suppress(KeyError):
        return (_LINGERING / pwd.getpwuid(os.getuid()).pw_name).exists()
    return False


def is_limited(cgroup: str) -> bool:
    """Return whether someone has set a limit on a cgroup, which a new scope would escape."""
    values = (kernel.read(f"{cgroup}/{file}").split() for file in _LIMIT_FILES)
    return bool(cgroup) and any(value and value[0] != "max" for value in values)


def delegate_memory(cgroup: str) -> None:
    """If the runner's cgroup is its own scope, enable the memory controller for the runs' cgroups.

    The kernel allows that only in a cgroup with no processes, so the runner moves into a leaf
    first. Call this before it starts any process.
    """
    if Path(cgroup).match("shiftboss-runner-*.scope"):
        leaf = Path(cgroup, cgroups.RUNNER_LEAF)
        # Without the controller, the keepers enforce memory limits by polling.
        with contextlib.suppress(OSError):
            leaf.mkdir(exist_ok=True)
            (leaf / "cgroup.procs").write_text(str(os.getpid()))
            Path(cgroup, "cgroup.subtree_control").write_text("+memory")


def _systemd_run(program: str, name: str) -> list[str]:
    # Use a new name each time, since a crashed runner's scope lasts as long as its tasks do.
    return [
        *(program, "--user", "--scope", "--quiet", "--collect", "--property=Delegate=yes"),
        f"--unit=shiftboss-{name}-{secrets.token_hex(4)}",
        f"--description=Shiftboss {name}",
        "--",
    ]
