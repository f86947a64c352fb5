"""Gives a run its worktree, sets that up, and saves what the run leaves in it."""

import contextlib
import os
import tempfile
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss.scheduler.v1 import task_pb2, work_pb2
from shiftboss_common.disks import is_disk_full
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.logs import log
from shiftboss_common.loops import expected_cause
from shiftboss_common.text.plain import encodable, files_named
from shiftboss_runner.host import environment, projects
from shiftboss_runner.host.profiles import SHELL
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.saving import leftovers
from shiftboss_runner.repos.supplied import copies, excludes, ignored, side_effects
from shiftboss_runner.repos.work import Conflict, Work, is_mirrored
from shiftboss_runner.runs import repo_sync, side_commands, turn_starts, worktree_environment
from shiftboss_runner.runs.run import Run, failure
from shiftboss_runner.sync import eligibility
from shiftboss_runner.sync.transfers import CannotTravel


def is_wanted(run: Run) -> bool:
    if run.task.checkout:
        return run.task.checkout == work_pb2.CHECKOUT_WORKTREE
    # The task was queued while no runner could inspect its directory.
    return is_mirrored(run.spool.assignment.depot) or projects.is_repository(_project(run))


def ensure_pod_directory(run: Run) -> None:
    """Give the task an empty directory if the pod lacks its own.

    A pod has only the directories of its image and volumes, which cannot be checked in advance.
    """
    wanted = run.task.directory or Path.home()
    if not (run.travels or os.access(wanted, os.X_OK)):
        run.task.directory = tempfile.mkdtemp(prefix="work-", dir=run.spool.folder.parents[1])
        run.task.checkout = work_pb2.CHECKOUT_IN_PLACE
        run.note(f"The pod has no {wanted}, so the task starts in an empty directory.")


async def prepare(run: Run) -> RunReport | None:
    """Create and set up the worktree. Return the run's final report if the run cannot begin."""
    try:
        set_up = await run.with_space(partial(_make_worktree, run))
    except Conflict as conflict:
        return RunReport(state=runner_pb2.RUN_STATE_CONFLICTED, reason=str(conflict))
    except (ShiftbossError, OSError) as error:
        if is_disk_full(error):
            return run.stop_report
        reason = encodable(f"The task's worktree could not be made. {error}")
        report = failure(reason, task_pb2.FAILURE_CODE_SET_UP_FAILED)
        report.cannot_travel = isinstance(error, CannotTravel)
        return report
    if run.task.agent != SHELL and run.work_report.branch_status.changes.unresolved_paths:
        # Markers in a list of dependencies would fail the run before its agent could mend them.
        run.deferred_set_up = set_up
    elif set_up and not run.stopping.is_set():
        return await _set_up(run, Path(run.task.worktree), set_up)
    return None


async def set_up_if_deferred(run: Run) -> RunReport | None:
    """Run the set-up that waited for a resolution. Return the final report if it ends the run."""
    command, run.deferred_set_up = run.deferred_set_up, ""
    return await _set_up(run, Path(run.task.worktree), command) if command else None


def unresolved_failure(run: Run, paths: list[str]) -> RunReport:
    way_out = "" if run.task.agent == SHELL else ", or tell the agent how with `shiftboss send`"
    reason = (
        f"The task left a conflict unresolved in {files_named(paths)}; resolve it on"
        f" {run.task.branch}{way_out}."
    )
    return failure(encodable(reason), task_pb2.FAILURE_CODE_UNRESOLVED_CONFLICT)


def adopted_work(run: Run) -> Work | None:
    """Return the work of a run that another runner started, if it had a worktree."""
    assignment = run.spool.assignment
    if run.task.checkout == work_pb2.CHECKOUT_WORKTREE and run.task.worktree:
        return run.context.repos.work_of(
            run.task, assignment.repository, assignment.depot, allowances=assignment.allowances
        )
    return None


async def put_on_branch(run: Run) -> None:
    """Return the worktree to the task's branch if it has left it, so that a check tests that."""
    repos, work = run.context.repos, run.work

    async def commit(work: Work) -> None:
        async with repos.task_lock(run.task.id):
            run.note(*await repos.save(work, run.account))

    if not work:
        return
    await run.with_space(partial(repos.sync_sandbox, work))
    if await leftovers.is_off_branch(repos.git(work).at(work.task.worktree), work):
        await run.with_space(partial(commit, work))


@contextlib.asynccontextmanager
async def recording_check(run: Run) -> AsyncIterator[None]:
    """Record the files that a check makes, so that they are not committed."""
    git = run.work and run.context.repos.git(run.work).at(run.work.task.worktree)
    tasks_own = None
    # If the worktree is damaged, saving the work meets the same error, and reports it.
    with contextlib.suppress(ShiftbossError, OSError):
        tasks_own = await side_effects.written_by_task(git) if git else None
    yield
    if git and tasks_own is not None:
        with contextlib.suppress(ShiftbossError, OSError):
            await side_effects.record_check(git, tasks_own)


async def save(run: Run) -> str:
    """Commit what the run left, and return why that failed, if it did."""
    repos, work, problem = run.context.repos, run.work, ""
    assert work is not None

    async def commit() -> None:
        async with repos.task_lock(run.task.id):
            try:
                run.note(*await repos.save(work, run.account))
                if not repos.has_worktree(work):
                    run.note("The worktree was deleted, so only what was committed is left.")
            finally:
                run.work_report.branch_status.CopyFrom(await repos.branch_status(work))

    try:
        await run.with_space(commit)
    except Exception as error:  # Whatever it is, the run must still end.
        trace = expected_cause(error) is None
        log.warning("could not save a run's work", run=run.id, cause=str(error), exc_info=trace)
        fate = "is lost with its pod" if run.context.in_pod else f"stays in {work.task.worktree}"
        problem = encodable(f"What the task left could not be committed, and {fate}. {error}")
        run.note(problem)
    if run.context.in_pod:  # The project's own machine names the folder, once it has the files.
        run.work_report.branch_status.changes.ClearField("kept_folder")
    return problem


async def _make_worktree(run: Run) -> str:
    """Create the worktree. Return the set-up command, or "" if there is none or the run stopped."""
    repos = run.context.repos
    async with repos.task_lock(run.task.id):
        if (work := await repo_sync.fetch(run, await repos.recover(_work_of(run)))) is None:
            return ""
        project = run.context.project_file(run.task, work.repository)
        work = run.work = await repos.ensure(work)
        run.task.CopyFrom(work.task)
        run.task.checkout = work_pb2.CHECKOUT_WORKTREE
        run.spool.assignment.repository = str(work.repository)
        run.note(*work.notes)
        run.spool.save_assignment()
        await turn_starts.record_first(run, work)
        if run.task.update_from_base or run.task.following.target_commit:
            run.note(*await repos.update_from_base(work))
        run.work_report.branch_status.CopyFrom(await repos.branch_status(work))
        unresolved = run.work_report.branch_status.changes.unresolved_paths
        side_effects.record_conflicts(Path(work.task.worktree), unresolved)
        if work.directory.resolve().is_relative_to(work.task.worktree):  # Else a link leads out.
            work.directory.mkdir(parents=True, exist_ok=True)  # git keeps no empty folder.
        await copies.copy_in(repos.git(work), work, project.copy)
        await excludes.write(repos.git(work).at(work.task.worktree))
        if work.is_mirrored:
            await repo_sync.send_new_branch(run, work)
            await eligibility.check_submodules(repos.git(work), work)
    await worktree_environment.prepare_for_task(run, repos.git(work), project.set_up)
    return project.set_up


def _work_of(run: Run) -> Work:
    assignment = run.spool.assignment
    named, depot = assignment.repository or run.task.directory, assignment.depot
    repository = named if is_mirrored(depot) else environment.working_directory(named)
    return run.context.repos.work_of(
        run.task, repository, depot, assignment.predecessors, assignment.allowances
    )


def _project(run: Run) -> Path:
    directory = run.spool.assignment.repository or run.task.directory
    return projects.project_directory(environment.working_directory(directory))


async def _set_up(run: Run, worktree: Path, command: str) -> RunReport | None:
    if (worktrees.git_folder(worktree) / worktrees.SET_UP).exists():
        return None
    assert run.work is not None
    repos, work = run.context.repos, run.work
    git = repos.git(work).at(worktree)
    before = await ignored.untracked(git)

    async def begin() -> None:
        await side_effects.begin_set_up(git, await repos.snapshot(work))

    async def end() -> None:
        await repos.record_set_up(work)
        await excludes.write(git)

    await run.with_space(begin)
    if report := await side_commands.set_up(run, command, worktree):
        return report  # Saving the run records what the set-up left.
    await run.with_space(end)
    await run.with_space(partial(ignored.mark_set_up, git, before))
    # Otherwise a shell task's output could precede the set-up's.
    await run.context.uploader.flush(run.feed)
    return None
