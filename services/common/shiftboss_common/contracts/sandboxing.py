"""Which tasks run in a sandbox, and how what one blocked is put to the user."""

import shlex
from pathlib import PurePosixPath

from shiftboss.scheduler.v1 import sandbox_pb2
from shiftboss.scheduler.v1.machines_pb2 import Machine
from shiftboss.scheduler.v1.sandbox_pb2 import Blocked, SandboxAllowances, SandboxMode
from shiftboss.scheduler.v1.task_pb2 import (
    ACCESS_FULL,
    TASK_STATE_NEEDS_INPUT,
    TASK_STATE_STARTING,
    Task,
)
from shiftboss.scheduler.v1.workspaces_pb2 import Project
from shiftboss_common.contracts import hosts
from shiftboss_common.contracts.task_states import ENDED, UNDER_WAY, is_merge_check

MAX_BLOCKED = 50
_WORDS = {
    sandbox_pb2.BLOCKED_KIND_HOST: ("a connection to", "--host", "allowed_hosts"),
    sandbox_pb2.BLOCKED_KIND_READ: ("a read of", "--read", "allowed_read_paths"),
    sandbox_pb2.BLOCKED_KIND_WRITE: ("a write to", "--write", "allowed_write_paths"),
}


def is_sandboxed(task: Task, *, enabled: bool = True) -> bool:
    """Return whether a task is sandboxed on a machine, given its `[sandbox] enabled`."""
    if task.sandbox:
        return task.sandbox == sandbox_pb2.SANDBOX_MODE_ON
    if is_merge_check(task):
        return enabled and task.merge_check.sandboxed
    return enabled and task.agent != "shell" and task.access != ACCESS_FULL


def mode_of(task: Task) -> SandboxMode.ValueType:
    """Return a task's mode in effect. It is unspecified only if its machine's setting decides."""
    return task.sandbox if is_sandboxed(task) else sandbox_pb2.SANDBOX_MODE_OFF


def is_enabled_on(machine: Machine) -> bool:
    return machine.sandbox_enabled or not machine.HasField("sandbox_enabled")


def problem_on(machine: Machine) -> str:
    """Return why no sandbox can be made on a machine, and the fix, or ""."""
    if not machine.HasField("sandbox_enabled"):
        return "its runner is too old; upgrade Shiftboss there, and run `shiftboss restart`"
    return machine.sandbox_problem


def allowances_of(project: Project) -> SandboxAllowances:
    return SandboxAllowances(
        hosts=project.allowed_hosts,
        read_paths=project.allowed_read_paths,
        write_paths=project.allowed_write_paths,
    )


def status_of(task: Task) -> str:
    """Return whether a task is sandboxed, for a person, or "" for a plain command."""
    has_run = task.state in (*UNDER_WAY, TASK_STATE_NEEDS_INPUT, *ENDED) and task.run_count
    if has_run and task.state != TASK_STATE_STARTING:
        return "on" if task.sandboxed else "off" * (task.agent != "shell")
    if mode_of(task) == sandbox_pb2.SANDBOX_MODE_UNSPECIFIED:
        return "on, unless its machine has it turned off"
    return "on" if is_sandboxed(task) else "off" * (task.agent != "shell")


def list_for(blocked: Blocked) -> str:
    """Return the name of the project's list that would allow it."""
    return _WORDS[blocked.kind][2]


def is_allowed(blocked: Blocked, project: Project) -> bool:
    if blocked.kind == sandbox_pb2.BLOCKED_KIND_HOST:
        return hosts.is_covered(blocked.target, project.allowed_hosts)
    paths = {*getattr(project, list_for(blocked)), *project.allowed_write_paths}
    return any(map(PurePosixPath(blocked.target).is_relative_to, paths))


def describe(blocked: Blocked) -> str:
    return f"{_WORDS[blocked.kind][0]} {blocked.target}"


def command_to_allow(blocked: Blocked) -> str:
    """Return the command that allows it, to be run in the project's directory."""
    return f"shiftboss project allow {_WORDS[blocked.kind][1]} {shlex.quote(blocked.target)}"


def note_on(blocked: Blocked) -> str:
    way_out = command_to_allow(blocked)
    return f"The sandbox blocked {describe(blocked)}. To allow that in this project: {way_out}"
