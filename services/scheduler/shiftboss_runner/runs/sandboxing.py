"""Puts the commands of a run in sandboxes, and tells the user what those blocked."""

import contextlib
import re
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from shiftboss.scheduler.v1.sandbox_pb2 import Blocked
from shiftboss_common.contracts import sandboxing
from shiftboss_common.contracts.task_states import is_reviewer
from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.host import environment, layouts, worktree_files
from shiftboss_runner.keeper.contract import Job
from shiftboss_runner.runs.run import Run
from shiftboss_runner.sandbox import blocked_paths, desktops, variables
from shiftboss_runner.sandbox.spec import Grant, Request

_VARIABLE = re.compile(r"\b[A-Z][A-Z0-9]*_[A-Z0-9_]+\b")


@contextlib.asynccontextmanager
async def confined(
    run: Run,
    folder: Path,
    job: Job,
    needs: Grant | None = None,
    *,
    is_set_up: bool = False,
) -> AsyncIterator[Job]:
    """Yield the job to launch in a keeper's folder: in a sandbox, if the task needs one."""
    sandboxes = run.context.sandboxes
    desktop = run.spool.assignment.desktop
    desktops.check(desktop, is_sandboxed=sandboxes.are_needed(run.task))
    if not sandboxes.are_needed(run.task):
        yield job
        return
    needs = (needs or Grant()) + desktops.screen(desktop)
    if folder == run.spool.folder:  # The agent or the shell command, not a set-up or a check.
        needs += desktops.programs(desktop, run.context.inherited)
    request = replace(request_for(run, folder, job), needs=needs, is_set_up=is_set_up)
    async with sandboxes.open(request) as sandbox:
        run.sandbox_specs[folder] = sandbox.spec
        yield sandbox.confine(job)


@contextlib.contextmanager
def network_resumed(run: Run) -> Iterator[None]:
    """Give an adopted command its network back, if it is in a sandbox."""
    with contextlib.ExitStack() as stack:
        if sandboxing.is_sandboxed(run.task):
            # The command may have removed its own directory.
            with contextlib.suppress(FailedPrecondition):
                job = run.job(["/bin/sh"], run.variables(), 0)
                needs = desktops.screen(run.spool.assignment.desktop)
                request = replace(request_for(run, run.spool.folder, job), needs=needs)
                stack.enter_context(run.context.sandboxes.networks.resume(request))
        yield


def request_for(run: Run, folder: Path, job: Job) -> Request:
    assignment, directory = run.spool.assignment, job["directory"]
    if run.task.worktree:
        top, project = Path(run.task.worktree), Path(assignment.repository)
        private = worktree_files.folder(top) / "sandbox"
    elif is_reviewer(run.task):  # Its copy is in no repository, whatever lies above it.
        top, project = Path(directory), Path(assignment.repository)
        private = run.spool.folder / "sandbox"
    else:
        checkout, project = layouts.locate(directory)
        top, private = checkout or Path(directory), run.spool.folder / "sandbox"
    return Request(
        run.task,
        folder,
        project,
        top,
        private,
        job["environment"],
        environment.search_path(run.task, run.context.inherited),
        assignment.allowances,
        first_port=run.first_port,
        ask_for_host=partial(_ask_for_host, run),
        on_blocked=partial(record_blocked, run),
    )


async def _ask_for_host(run: Run, host: str) -> bool:
    return run.ask_for_host is not None and await run.ask_for_host(host)


def record_blocked_paths(run: Run, folder: Path, output: str) -> None:
    """Record the paths and variables that a command's output shows its sandbox to have blocked."""
    if spec := run.sandbox_specs.get(folder):
        for blocked in blocked_paths.find(run.spool.masker.mask(output), spec):
            record_blocked(run, blocked)
        withheld = variables.withheld(run.context.inherited, spec.variables) - run.named_variables
        for name in sorted(withheld.intersection(_VARIABLE.findall(output))):
            run.named_variables.add(name)
            run.note(
                f"The sandbox withholds {name}, which may be secret; `--env {name}` passes it."
            )


def record_blocked(run: Run, blocked: Blocked) -> None:
    if blocked not in run.blocked and len(run.blocked) < sandboxing.MAX_BLOCKED:
        run.blocked.append(blocked)
        run.note(sandboxing.note_on(blocked))
        run.update(run.report)
