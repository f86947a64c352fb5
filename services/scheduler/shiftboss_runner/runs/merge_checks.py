"""Runs a check of the merge queue: a command on one commit, in the worktree of its base."""

import contextlib
from collections.abc import Awaitable
from functools import partial
from pathlib import Path

from google.protobuf.json_format import MessageToDict

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.work_pb2 import CheckResult
from shiftboss_common import worktree_folders
from shiftboss_common.disks import disk_full, is_disk_full, is_full
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.home import Home
from shiftboss_common.text.plain import encodable
from shiftboss_runner.host.projects import ProjectFile
from shiftboss_runner.repo_ops import check_teardowns
from shiftboss_runner.repos import base_settings, check_worktrees, resetting
from shiftboss_runner.repos.check_worktrees import Record
from shiftboss_runner.repos.equipping import hook_guard
from shiftboss_runner.repos.work import Work
from shiftboss_runner.runs import repo_sync, shell, side_commands, worktree_environment
from shiftboss_runner.runs.run import Run, failure
from shiftboss_runner.runs.stopping import unless_stopped
from shiftboss_runner.sync import eligibility
from shiftboss_runner.sync.transfers import CannotTravel

# Besides an exit code, these failures can be the fault of the code that was checked.
_CAUSED_BY_CODE = (
    task_pb2.FAILURE_CODE_SET_UP_FAILED,
    task_pb2.FAILURE_CODE_TIMED_OUT,
    task_pb2.FAILURE_CODE_OUT_OF_MEMORY,
)


async def start(run: Run) -> RunReport:
    work = _work_of(run)
    path = check_worktrees.path_for(Home(run.spool.folder.parents[1]), work)
    # A check that the scheduler has given up on may still be running there.
    lock = run.context.repos.lock(path)
    if not await unless_stopped(run, lock.acquire()):
        return run.stop_report
    try:
        return await _start(run, work.having(worktree=str(path)))
    finally:
        lock.release()


async def adopt(run: Run, following: Awaitable[RunReport]) -> RunReport:
    path = Path(run.task.worktree)
    if not worktree_folders.is_for_checks(path.name):
        return await following
    async with run.context.repos.lock(path):
        report = await following
        await side_commands.end_all(run)
        return _with_result(run, report)


async def _start(run: Run, work: Work) -> RunReport:
    path = Path(work.task.worktree)
    try:
        prepared = await unless_stopped(run, run.with_space(partial(_prepare, run, work)))
    except (ShiftbossError, OSError) as error:
        if is_disk_full(error):
            return run.stop_report
        # It has no `check_result`, so it does not count against the tree.
        reason = encodable(f"The check's worktree could not be made. {error}")
        report = failure(reason, task_pb2.FAILURE_CODE_SET_UP_FAILED)
        report.cannot_travel = isinstance(error, CannotTravel)
        return report
    if prepared is None:
        return run.stop_report
    project, record = prepared
    ending = None if record.reusable else await _set_up(run, work, project, record)
    was_kept = record.task_id != run.task.id
    if was_kept and ending and ending.failure_code == task_pb2.FAILURE_CODE_SET_UP_FAILED:
        return await _start(run, work)  # The set-up may work only in a new worktree.
    report = ending or (run.stop_report if run.stopping.is_set() else await shell.start(run))
    report, repos = _with_result(run, report), run.context.repos
    await hook_guard.protect(repos.git(work), repos.lock(work.repository))
    # No later teardown would have the variables, or the pod.
    if project.teardown and (record.env_digest or run.context.in_pod):
        with contextlib.suppress(ShiftbossError, OSError):  # The next check or sweep tries again.
            run.note(*await check_teardowns.remove(repos, path, run.task))
    return report


async def _prepare(run: Run, work: Work) -> tuple[ProjectFile, Record]:
    """Check the commit out, in the worktree of the last check if that is still good."""
    repos, path, check = run.context.repos, Path(work.task.worktree), run.task.merge_check
    path.parent.mkdir(exist_ok=True)
    if is_full(path.parent):
        raise disk_full(path.parent)
    if work.is_mirrored:
        work = await repo_sync.fetch_check(run, work)
    git = repos.git(work)
    if not await git.commit_of(check.commit):
        if work.is_mirrored:
            raise CannotTravel("The commit to check has not reached the server.")
        raise FailedPrecondition(f"{work.repository} does not have the commit {check.commit}.")
    project = await base_settings.read(
        git, work, lambda: run.context.project_file(run.task, work.repository)
    )
    if record := Record.read(path):
        await check_worktrees.next_second()
    if not (record and await _reuse(run, work, project, record)):
        record = await _make_anew(run, work, project)
    await check_worktrees.copy_in(git, work, project, record)
    record.use_time = run.context.clock.now().timestamp()
    record.allowances = MessageToDict(run.spool.assignment.allowances)
    record.write(path)
    if work.is_mirrored:
        await eligibility.check_submodules(git, work)
    run.worktree_task_id = record.task_id
    run.task.worktree = run.task.directory = str(path)
    run.spool.assignment.repository = str(work.repository)
    check.tree = await git.at(path).tree_of("HEAD")
    # What the set-up installed is found only through the PATH that it had.
    run.task.submitter_path = record.submitter_path
    run.spool.save_assignment()
    if await worktree_environment.prepare(run, git, project.set_up if record.reusable else ""):
        record.reusable = False
        record.write(path)
    return project, record


async def _reuse(run: Run, work: Work, project: ProjectFile, record: Record) -> bool:
    path, check = Path(work.task.worktree), run.task.merge_check
    repos = run.context.repos
    git, sandboxed = repos.git(work).at(path), run.context.sandboxes.confines(run.task)
    try:
        why = await check_worktrees.why_outdated(git, work, project, record, sandboxed=sandboxed)
        if not why:
            record.tasks, record.reusable = sorted({*record.tasks, *check.tasks}), False
            record.write(path)
            # A set-up may install or generate from any file, as `pip install .` does.
            stale = project.set_up and await git.changed_paths(record.commit, check.commit)
            if stale:
                run.note(*await check_teardowns.run_teardown(repos, path, record, run.task))
                record.made_by_set_up = []
            await check_worktrees.move_on(git, record, check.commit)
            record.commit, record.reusable = check.commit, not stale
            return True
    except (ShiftbossError, OSError) as error:
        why = f"it is broken ({error})"
    run.note(f"The worktree for checks of {work.task.base} is made anew, since {why}.")
    return False


async def _make_anew(run: Run, work: Work, project: ProjectFile) -> Record:
    repos, path, check = run.context.repos, Path(work.task.worktree), run.task.merge_check
    run.note(*await check_teardowns.remove(repos, path, run.task))
    record = Record(
        repository=str(work.repository),
        base=work.task.base,
        task_id=run.task.id,
        submitter_path=run.task.submitter_path,
        env_digest=check_worktrees.env_digest(work),
        set_up=project.set_up,
        first_commit=check.commit,
        commit=check.commit,
        sandboxed=run.context.sandboxes.confines(run.task),
        tasks=list(check.tasks),
    )
    record.write(path)
    lock = repos.lock(work.repository)
    run.note(*await check_worktrees.create(repos.git(work), path, check.commit, lock))
    return record


async def _set_up(run: Run, work: Work, project: ProjectFile, record: Record) -> RunReport | None:
    """Run the set-up, and record what it made. Return the run's report if it did not pass."""
    path = Path(work.task.worktree)
    if project.set_up and (report := await side_commands.set_up(run, project.set_up, path)):
        return report
    git = run.context.repos.git(work).at(path)
    # If this fails, as for a submodule that is not checked out, the next check starts anew.
    with contextlib.suppress(ShiftbossError, OSError):
        record.made_by_set_up = sorted(await resetting.untracked(git))
        # The next check's reset would undo such changes.
        record.reusable = not await resetting.has_changes(git)
        record.write(path)
    await run.context.uploader.flush(run.feed)  # Or the check's output could precede the set-up's.
    return None


def _with_result(run: Run, report: RunReport) -> RunReport:
    """Add a `check_result` to a report, unless the run's end says nothing about the tree."""
    if not (report.HasField("exit_code") or report.failure_code in _CAUSED_BY_CODE):
        return report
    passed = report.state == runner_pb2.RUN_STATE_SUCCEEDED
    if not passed and is_full(run.task.worktree):
        report.MergeFrom(failure(encodable(str(disk_full(run.task.worktree)))))
        report.ClearField("exit_code")
        return report
    tree, output = run.task.merge_check.tree, report.last_message
    report.check_result.CopyFrom(
        CheckResult(passed=passed, attempt_count=1, output=output, tree=tree)
    )
    return report


def _work_of(run: Run) -> Work:
    assignment = run.spool.assignment
    return run.context.repos.work_of(
        run.task, assignment.repository, assignment.depot, allowances=assignment.allowances
    )
