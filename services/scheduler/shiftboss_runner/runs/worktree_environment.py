"""Gives a run the environment of its worktree, which lasts as long as the worktree does."""

import asyncio
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_runner.host import environment, ports
from shiftboss_runner.repos import worktrees
from shiftboss_runner.runs.run import Run

_SET_UP_IN_SANDBOX = "shiftboss-set-up-in-sandbox"


async def prepare(run: Run, git: Git, passed_set_up: str) -> bool:
    """Prepare a run's ports and PATH. Return whether the set-up that has passed is outdated."""
    context, worktree = run.context, Path(run.task.worktree)
    await asyncio.to_thread(environment.prepare, run.spool.assignment, context.inherited)
    before = ports.recorded(worktree)
    ranges = context.port_ranges
    ranges.reserved = await asyncio.to_thread(ports.all_recorded, context.repos.worktree_folders())
    ranges.release(run.first_port)
    # A port that is in use is kept too: its user is most likely a container that set-up started.
    run.first_port = ranges.hold(before) if before and not ranges.is_held(before) else ranges.take()
    ports.record(worktree, run.first_port)
    if not passed_set_up or before == run.first_port:
        return False
    return bool(before) or await _mentions_port(git.at(worktree), passed_set_up)


async def prepare_for_task(run: Run, git: Git, set_up: str) -> None:
    marker = worktrees.git_folder(Path(run.task.worktree)) / worktrees.SET_UP
    if await prepare(run, git, set_up if marker.exists() else ""):
        run.note("The worktree has other ports than at its set-up, so that runs again.")
        marker.unlink()
    # What a set-up put in the home folder and the caches is on one side of the sandbox only.
    record, sandboxed = (
        marker.with_name(_SET_UP_IN_SANDBOX),
        run.context.sandboxes.are_needed(run.task),
    )
    if marker.exists() and record.exists() != sandboxed:
        run.note(f"The set-up ran {'without' if sandboxed else 'in'} a sandbox, so it runs again.")
        marker.unlink()
    if sandboxed:
        record.touch()
    else:
        record.unlink(missing_ok=True)


async def _mentions_port(git: Git, set_up: str) -> bool:
    """Return whether a set-up, whose ports are not on record, may have written them down."""
    name = ports.VARIABLES[0]
    return name in set_up or not (await git("grep", "-qF", name, check=False)).code
