"""Starts shell commands under a keeper: a task's own, or a set-up, a check or a teardown."""

import functools
import shutil
from pathlib import Path

from shiftboss_common.text.masking import current_masker
from shiftboss_common.text.units import KIB
from shiftboss_runner.keeper import cgroups, contract
from shiftboss_runner.keeper.contract import CgroupPaths, Job
from shiftboss_runner.launch.keepers import Launcher
from shiftboss_runner.output.spool import end_of_output

MAX_OUTPUT_BYTES = 256 * KIB
_COMMAND_FILE = "SHIFTBOSS_COMMAND_FILE"


def command_line(folder: Path, command: str, variables: dict[str, str]) -> list[str]:
    """Write a command to a file, add its path to `variables`, and return the argv that runs it.

    As an argument the command could be too long, and would be visible in `ps`.
    """
    path = folder / "command"
    path.write_bytes(command.encode())
    variables[_COMMAND_FILE] = str(path)
    return _shell()


@functools.cache
def _shell() -> list[str]:
    if bash := shutil.which("bash"):
        # Without --norc, some builds read ~/.bashrc if Shiftboss was started over SSH.
        return [bash, "--norc", "-c", f'eval "$(<"${_COMMAND_FILE}")"', "bash"]
    return ["/bin/sh", "-c", f'eval "$(cat "${_COMMAND_FILE}")"', "sh"]


def job_for(
    folder: Path,
    command: str,
    variables: dict[str, str],
    parent_cgroups: CgroupPaths | None,
    *,
    timeout_seconds: float,
    memory_limit_bytes: int = 0,
) -> Job:
    """Make a command's own folder, whose name marks its processes, and a job to run it in $PWD."""
    folder.mkdir(mode=0o700, exist_ok=True)
    variables = variables | {contract.RUN_VARIABLE: folder.name}
    return Job(
        run=folder.name,
        command=command_line(folder, command, variables),
        directory=variables["PWD"],
        environment=variables,
        max_output_bytes=MAX_OUTPUT_BYTES,
        cgroups=cgroups.beneath(parent_cgroups, folder.name),
        memory_limit_bytes=memory_limit_bytes,
        timeout_seconds=timeout_seconds,
        secrets=current_masker.get().secrets,
    )


class Script:
    """A shell command under a keeper of its own."""

    def __init__(self, launcher: Launcher, folder: Path, job: Job) -> None:
        self.folder = folder
        self.keeper = launcher.launch(folder, job, lambda: None)

    def end_of_output(self, characters: int) -> str:
        return end_of_output(self.folder, characters)

    def abandon(self) -> None:
        """Tell the keeper to stop the command, without waiting for it to end."""
        self.keeper.order(contract.STOP)
        self.keeper.detach()
