"""Which tasks run in a sandbox, and how what one blocked is put to the user."""

import shlex

from shiftboss.scheduler.v1 import sandbox_pb2
from shiftboss.scheduler.v1.sandbox_pb2 import Blocked, SandboxAllowances
from shiftboss.scheduler.v1.task_pb2 import ACCESS_FULL, Task
from shiftboss.scheduler.v1.workspaces_pb2 import Project
from shiftboss_common.contracts.task_states import is_merge_check

MAX_BLOCKED = 50
_WORDS = {
    sandbox_pb2.BLOCKED_KIND_HOST: ("a connection to", "--host"),
    sandbox_pb2.BLOCKED_KIND_READ: ("a read of", "--read"),
    sandbox_pb2.BLOCKED_KIND_WRITE: ("a write to", "--write"),
}


def is_sandboxed(task: Task, *, enabled: bool = True) -> bool:
    """Return whether a task is sandboxed on a machine, given its `[sandbox] enabled`."""
    if task.sandbox:
        return task.sandbox == sandbox_pb2.SANDBOX_MODE_ON
    if is_merge_check(task):
        return enabled and task.merge_check.sandboxed
    return enabled and task.agent != "shell" and task.access != ACCESS_FULL


def allowances_of(project: Project) -> SandboxAllowances:
    return SandboxAllowances(
        hosts=project.allowed_hosts,
        read_paths=project.allowed_read_paths,
        write_paths=project.allowed_write_paths,
    )


def describe(blocked: Blocked) -> str:
    return f"{_WORDS[blocked.kind][0]} {blocked.target}"


def command_to_allow(blocked: Blocked) -> str:
    """Return the command that allows it, to be run in the project's directory."""
    return f"shiftboss project allow {_WORDS[blocked.kind][1]} {shlex.quote(blocked.target)}"
