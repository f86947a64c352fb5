"""Removes the worktrees of merge checks: one that is outdated, unused, or holds deleted work."""

import asyncio
import contextlib
import math
import time
from datetime import timedelta
from functools import partial
from pathlib import Path

from google.protobuf.json_format import ParseDict

from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_OFF, SANDBOX_MODE_ON, SandboxAllowances
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.clock import Clock
from shiftboss_common.disks import delete_folder
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.git.branch_names import is_generated_for
from shiftboss_common.logs import log
from shiftboss_runner.host import projects
from shiftboss_runner.launch.exit_status import describe_exit
from shiftboss_runner.repo_ops import teardowns
from shiftboss_runner.repos import base_settings, check_worktrees, occupancy
from shiftboss_runner.repos.check_worktrees import Record
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.restoring import relinking
from shiftboss_runner.repos.work import Work, base_tips

KEPT_UNUSED = timedelta(weeks=2)
_SWEEP_SECONDS = 3600
_SET_UP_SECONDS = 3600
_HOOK_SECONDS = 600
_QUOTED_CHARACTERS = 1000
# Long enough for a check that is being cancelled to end.
_LOCK_SECONDS = 10


async def remove(repos: Repos, path: Path, check: Task | None = None) -> list[str]:
    """Run the project's teardown in a worktree and delete it. Return notes. Hold the path's lock.

    `check` may have the variables that the teardown needs. Every step can be repeated.
    """
    notes = []
    if record := Record.read(path):
        record.reusable = False
        record.write(path)
        work = _work_of(record, check)
        if _has_repository(record):
            notes = await run_teardown(repos, path, record, check)
            await teardowns.remove_worktree(repos.git(work), path, repos.lock(work.repository))
    for left in (path, *path.parent.glob(f"{path.name}.*/")):
        await asyncio.to_thread(delete_folder, left)
    check_worktrees.record_file(path).unlink(missing_ok=True)
    return notes


async def remove_work_of(repos: Repos, task_id: str) -> None:
    """Remove each worktree that has held a deleted task's work, which its caches may still have."""

    def has_held(path: Path) -> bool:
        record = Record.read(path)
        return bool(record and (task_id in record.tasks or is_generated_for(task_id, record.base)))

    for path in filter(has_held, check_worktrees.existing(repos)):
        lock = repos.lock(path)
        try:
            async with asyncio.timeout(_LOCK_SECONDS):
                await lock.acquire()
        except TimeoutError:
            raise FailedPrecondition(
                "The merge queue's worktree has held its work, and can be removed only once the"
                " check there has ended.",
                reason="CHECK_RUNNING",
            ) from None
        try:
            if has_held(path):
                _log(path, await remove(repos, path))
        finally:
            lock.release()


async def keep_sweeping(repos: Repos, clock: Clock) -> None:
    while True:
        with contextlib.suppress(OSError):  # The folders cannot be listed, for now.
            await sweep(repos, clock)
        await asyncio.sleep(_SWEEP_SECONDS)


async def sweep(repos: Repos, clock: Clock) -> None:
    """Remove each worktree whose base is gone, or that has not been used for a long time."""
    for path in () if repos.awaits_release else check_worktrees.existing(repos):
        try:
            if not await _is_needed(repos, Record.read(path), clock):
                await remove_if_idle(repos, path)
        except (ShiftbossError, OSError) as error:
            _log(path, [str(error)])


async def remove_if_idle(repos: Repos, path: Path, *, dry_run: bool = False) -> str:
    """Remove a worktree, or return why a check or a person still needs it."""
    if (lock := repos.lock(path)).locked():
        return "a check is running in it"
    async with lock:
        why = await occupancy.why_in_use(path) or await _why_wanted(repos, path)
        if not (why or dry_run):
            _log(path, await remove(repos, path))
    return why


async def _why_wanted(repos: Repos, path: Path) -> str:
    record = Record.read(path)
    # `init` works in such a worktree from another process, which cannot hold the lock.
    if record and not record.reusable and time.time() - record.use_time < _SET_UP_SECONDS:
        return "its set-up may still be running"
    if not (record and _has_repository(record) and relinking.known_as(path) == path):
        return ""
    git = repos.git(_work_of(record)).at(path)
    unreachable = ("rev-list", "-1", "HEAD", "--not", "--glob=refs/*", record.commit)
    if record.reusable and (await git(*unreachable)).text:
        return "it has commits that are on no branch"
    # One that no check has ended in has nothing but what a check wrote.
    return await occupancy.why_wanted(git, math.inf)


async def _is_needed(repos: Repos, record: Record | None, clock: Clock) -> bool:
    if not (record and _has_repository(record)):
        return False
    is_recent = clock.now().timestamp() - record.use_time < KEPT_UNUSED.total_seconds()
    return is_recent and bool(await base_tips(repos.git(_work_of(record)), record.base))


def _has_repository(record: Record) -> bool:
    return projects.is_repository(Path(record.repository))


def _work_of(record: Record, check: Task | None = None) -> Work:
    task = Task(id=record.task_id, base=record.base, submitter_path=record.submitter_path)
    task.sandbox = SANDBOX_MODE_ON if record.sandboxed else SANDBOX_MODE_OFF
    if check and record.env_digest:
        task.env.update(check.env)
    allowances = ParseDict(record.allowances, SandboxAllowances())
    return Work(task, Path(record.repository), allowances=allowances)


async def run_teardown(repos: Repos, path: Path, record: Record, check: Task | None) -> list[str]:
    """Run the teardown command. A failure only returns a note, since the worktree has no work."""
    work = _work_of(record, check)
    users = partial(repos.commands.project_file, work.having(worktree=str(path)))
    try:
        command = (await base_settings.read(repos.git(work), work, users)).teardown
    except ShiftbossError as error:
        return [f"The teardown was not run. {error}"]
    if not (command and path.is_dir()):
        return []
    # With other values than the set-up's, it could remove something of the user's.
    if check_worktrees.env_digest(work) != record.env_digest:
        return ["The teardown was not run, since the --env values of the set-up are gone."]
    status, output = await repos.commands.run(
        work.having(worktree=str(path)), command, _HOOK_SECONDS
    )
    said = f": {output[-_QUOTED_CHARACTERS:]}" if output else "."
    failed = f"The teardown command in .shiftboss.toml {describe_exit(status)}{said}"
    return [failed] if status else []


def _log(path: Path, problems: list[str]) -> None:
    for problem in problems:
        log.warning("could not tear down a check's worktree", path=str(path), cause=problem)
