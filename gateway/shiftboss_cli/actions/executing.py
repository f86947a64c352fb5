"""Implements `exec`: holds a task while a command runs in its worktree."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from shiftboss.internal.runner.v1.repo_ops_pb2 import Depot
from shiftboss.internal.runner.v1.runner_pb2 import Assignment
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.workspaces_pb2 import GetProjectRequest
from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.actions import attach_sandboxes, attach_sessions
from shiftboss_cli.actions.attach_sandboxes import Launch
from shiftboss_cli.actions.attachment import Attachment
from shiftboss_cli.actions.foreground import Foreground, has_terminal, safe_remark
from shiftboss_cli.actions.worktrees import place_of_work
from shiftboss_cli.daemon.serve.config import Config, load_config
from shiftboss_client import Client
from shiftboss_common.contracts import sandboxing
from shiftboss_common.errors import ShiftbossError
from shiftboss_runner.host import environment, ports
from shiftboss_runner.keeper.contract import RUN_VARIABLE
from shiftboss_runner.launch.keepers import Launcher
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.supplied import excludes
from shiftboss_runner.repos.supplied.trial_output import TrialOutput
from shiftboss_runner.sandbox.sandboxes import Sandboxes

# The shell looks the program up where it runs, and exits with 126 or 127 if that fails.
_THROUGH_SHELL = ("/bin/sh", "-c", 'exec "$@"', "shiftboss exec")


def execute(client: Client, task: Task, words: Sequence[str], *, no_sandbox: bool) -> int:
    """Run a command, or the user's shell, and return its exit status."""
    config, folder = load_config(client.home), client.home.folder(attach_sessions.FOLDER)
    place_of_work(client, task)
    attach_sandboxes.end_abandoned(folder)
    attachment = Attachment(client, task, for_command=True)
    with Foreground() as foreground, attachment.held(keep_paused=False):
        attachment.await_stop()
        task = Assignment(task=attachment.task).task
        task.env.update(attachment.env)
        launch, port = _launch_for(task, words)
        sandboxed = not no_sandbox and sandboxing.is_sandboxed(task, enabled=config.sandbox.enabled)
        place: AbstractContextManager[Launch] = contextlib.nullcontext(launch)
        if sandboxed:
            place = attach_sandboxes.confined(client, config, task, launch, folder, first_port=port)
        if not words:
            where = f"{launch.directory}{', in its sandbox' * sandboxed}"
            safe_remark(f"A shell in {where}, with port {port}; exit it to give the task back.")
        with _output_left_out(client, config, task), place as placed:
            status = foreground.run(
                placed.command,
                placed.directory,
                placed.environment,
                # Without a terminal of its own, it could type commands on the user's.
                own_session=sandboxed and not has_terminal(),
            )
    return status if status >= 0 else 128 - status


def _launch_for(task: Task, words: Sequence[str]) -> tuple[Launch, int]:
    assignment, worktree = Assignment(task=task), Path(task.worktree)
    port = ports.of_worktree(worktree) if task.worktree else ports.Ports().take()
    if task.worktree:
        environment.prepare(assignment, USER_ENVIRONMENT)
    variables = ports.variables(port) | environment.variables(assignment, USER_ENVIRONMENT)
    if task.worktree:
        variables = excludes.added_to(variables, worktree)
    del variables[RUN_VARIABLE]  # A keeper kills the processes that have this variable.
    shell = USER_ENVIRONMENT.get("SHELL") or "/bin/sh"
    command = [*_THROUGH_SHELL, *words] if words else [shell]
    return Launch(command, variables["PWD"], variables), port


@contextlib.contextmanager
def _output_left_out(client: Client, config: Config, task: Task) -> Iterator[None]:
    if not task.worktree:
        yield
        return
    sandboxes = Sandboxes(client.home, config.sandbox, USER_ENVIRONMENT)
    allowances = sandboxing.allowances_of(
        client.workspaces.GetProject(GetProjectRequest(id=task.project))
    )
    with contextlib.closing(Launcher()) as launcher:
        repos = Repos(client.home, USER_ENVIRONMENT, launcher, sandboxes=sandboxes)
        project = str(environment.project_of(Assignment(task=task)))
        work = repos.work_of(task, project, Depot(), allowances=allowances)
        output = asyncio.run(TrialOutput.begin(repos, work))
        try:
            yield
        finally:
            try:
                notes = asyncio.run(output.end())
            except (ShiftbossError, OSError) as error:  # The command's status still counts.
                notes = [f"What it made could not be told from the task's work. {error}"]
            for note in notes:
                safe_remark(note)
