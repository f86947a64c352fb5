"""The protocol between a runner and a keeper, which communicate through the run's spool folder.

An upgraded runner adopts the keepers of the previous version, so only ever add to this protocol.
"""

import contextlib
import json
import os
from typing import Literal, NotRequired, TypedDict

JOB = "job.json"  # From the runner. The keeper wipes it, since it holds secrets.
BEGUN = "begun.json"  # Written before the command starts: without it, the command never did.
OUTPUT = "output"
OUTPUT_END = "output.end"  # The last of an output that was too long to keep whole.
FROZEN = "frozen"  # Exists while all of the run's processes are frozen.
ROSTER = "roster.json"  # The pid and start time of each process of a run that has no cgroup.
# The signal that killed a sandboxed command. The sandbox itself only exits with 128 more than that.
SIGNAL = "signal"
RESULT = "result.json"  # Written once all of the run's processes are gone.

# Two named pipes. The keeper holds both open, so end-of-file on PULSE means that it has exited.
# Unlike a pid, that stays reliable after a restart.
PULSE = "pulse"  # A byte whenever there is something new in the folder.
ORDERS = "orders"
STOP = b"S"
FREEZE = b"F"
THAW = b"T"
STOP_CLOCK = b"W"  # Pauses the timeout, while an agent waits for an approval.
START_CLOCK = b"G"

# Set in the environment of all of a run's processes, so that they can be found if the keeper is
# killed.
RUN_VARIABLE = "SHIFTBOSS_RUN_ID"

Shortage = Literal["limit", "machine"]  # Whether the run hit its own memory limit, or an outer one.


class CgroupPaths(TypedDict):
    """The paths of a pair of cgroups. A path is empty if there is no such cgroup."""

    unified: str
    memory: str  # Of version 1.


class Job(TypedDict):
    run: str
    command: list[str]
    directory: str
    environment: dict[str, str]
    max_output_bytes: int
    cgroups: CgroupPaths
    memory_limit_bytes: int  # 0 means no limit, here and for the timeout.
    timeout_seconds: float
    first_port: NotRequired[int]
    secrets: NotRequired[list[str]]  # To mask in the output.


class Begun(TypedDict):
    pid: int
    # The keeper's ProcessIdentity. Its boot and PID namespace are also those of the ROSTER.
    identity: NotRequired[tuple[int, float, str, str]]
    cgroups: NotRequired[CgroupPaths]
    first_port: NotRequired[int]  # For a runner that adopts the run.


class Result(TypedDict):
    status: NotRequired[int]  # The exit code, or minus the signal.
    start_error: NotRequired[str]
    stopped: NotRequired[bool]  # On the runner's order.
    interrupted: NotRequired[bool]  # By a signal to the keeper, as at a shutdown.
    omitted_bytes: NotRequired[int]
    timed_out: NotRequired[bool]
    out_of_memory: NotRequired[Shortage]
    peak_memory_bytes: NotRequired[int]


def write_json(folder: int, name: str, content: object) -> None:
    """Write a file in an open folder, so that a reader sees all of it or none."""
    draft = f"{name}.new"
    file = os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=folder)
    with os.fdopen(file, "w") as stream:
        stream.write(json.dumps(content))
        # Truncate last, or a full disk could lose the space that the draft reserves.
        stream.truncate()
    os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


def set_flag(folder: int, name: str, on: bool) -> None:
    if on:
        os.close(os.open(name, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=folder))
    else:
        os.unlink(name, dir_fd=folder)


def true_status(folder: int, status: int) -> int:
    """Return minus the signal, if an exit code stands for one that killed a sandboxed command."""
    if status > 128:
        with (
            contextlib.suppress(OSError),
            os.fdopen(os.open(SIGNAL, os.O_RDONLY, dir_fd=folder), "rb") as file,
        ):
            if file.read(1) == bytes([status - 128]):
                return 128 - status
    return status


def take_job(folder: int) -> Job:
    """Read the job, and wipe its file.

    The file is reused as the draft of the result, which reserves space in case the disk fills up.
    """
    draft = f"{RESULT}.new"
    with os.fdopen(file := os.open(JOB, os.O_RDWR, dir_fd=folder), "rb") as stream:
        content = stream.read()
        try:
            os.pwrite(file, b" " * len(content), 0)
            os.rename(JOB, draft, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:  # Some file systems need space even for that.
            os.unlink(JOB, dir_fd=folder)
    job: Job = json.loads(content)
    return job
