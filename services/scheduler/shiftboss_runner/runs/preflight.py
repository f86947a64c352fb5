"""Checks a new task's directory, repository and agent, so that a bad task is refused at once."""

import asyncio
from pathlib import Path

from shiftboss.internal.runner.v1.runner_pb2 import Findings, Inspection
from shiftboss.scheduler.v1 import work_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.text.plain import encodable
from shiftboss_runner.host import accounts, environment, layouts, projects, templates
from shiftboss_runner.host.profiles import SHELL
from shiftboss_runner.repo_ops.pulls import Pulls
from shiftboss_runner.repos.history import branches, starts
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import HEADS, Work
from shiftboss_runner.runs.run import RunContext
from shiftboss_runner.sandbox import files


async def inspect(inspection: Inspection, context: RunContext) -> Findings:
    findings = Findings(id=inspection.id, agent=inspection.agent)
    task = Task(submitter_path=inspection.path, base=inspection.base, branch=inspection.branch)
    task.MergeFrom(
        Task(agent=inspection.agent, access=inspection.access, sandbox=inspection.sandbox)
    )
    if is_sandboxed := context.sandboxes.are_needed(task):
        findings.sandbox_problem = await asyncio.to_thread(context.sandboxes.problem)
        inspection.directory = inspection.directory or str(context.sandboxes.default_directory())
    try:
        # In threads, since a directory on a network disk can hang.
        top = await asyncio.to_thread(_look_at_directory, inspection, context, task, findings)
        if inspection.templates:
            project = Path(findings.project_directory)
            findings.templates.extend(await asyncio.to_thread(templates.of_project, top, project))
        if top and _wants_worktree(inspection):
            work = Work(task, Path(findings.project_directory))
            await _look_at_repository(context.repos, work, top, findings)
            if inspection.open_pull_request:
                await Pulls(context.repos.git(work), context.server).check_possible()
        elif is_sandboxed:
            written = top or Path(findings.directory)
            await asyncio.to_thread(files.check_directory, written, Path.home())
    except ShiftbossError as error:
        findings.directory_problem = encodable(str(error))
    if inspection.agent != SHELL:
        path = environment.search_path(task, context.inherited)
        await asyncio.to_thread(_look_at_agent, inspection, context, path, findings)
    return findings


def _wants_worktree(inspection: Inspection) -> bool:
    if inspection.checkout:
        return inspection.checkout == work_pb2.CHECKOUT_WORKTREE
    return inspection.agent != SHELL


def _look_at_directory(
    inspection: Inspection, context: RunContext, task: Task, findings: Findings
) -> Path | None:
    """Return the top of the checkout that the directory is in, if it is in one."""
    directory = environment.working_directory(inspection.directory)
    top, project = layouts.locate(directory)
    findings.directory = encodable(directory)
    findings.project_directory = encodable(str(project))
    findings.repository = top is not None
    runs_commands = inspection.agent != SHELL or (top and _wants_worktree(inspection))
    file = context.project_file(task, project) if runs_commands else projects.settings(project)
    findings.project_needs.extend(file.needs)
    findings.project_base, findings.project_check = file.base, file.check
    findings.project_reviewer = file.reviewer
    if file.max_check_retries is not None:
        findings.project_max_check_retries = file.max_check_retries
    return top


async def _look_at_repository(repos: Repos, work: Work, top: Path, findings: Findings) -> None:
    git = repos.git(work)
    inside = Path(findings.directory).resolve().relative_to(top)
    if inside.parts and not (await git.at(top)("check-ignore", f"./{inside}", check=False)).code:
        raise FailedPrecondition(
            f"git ignores {findings.directory}, so a worktree would have none of it and keep none"
            " of the task's work; use --in-place."
        )
    # This command fails unless the branch has a commit, so the usual case needs only one process.
    # That matters when a task file names thousands of repositories.
    asked = ("rev-parse", "-q", "--verify", "--symbolic-full-name", "HEAD")
    head = (await git.at(top)(*asked, check=False)).text
    has_commit = head.startswith(HEADS)
    current = head.removeprefix(HEADS) if has_commit else await git.at(top).current_branch()
    findings.current_branch = encodable(current)
    # The project file's base is checked only when the task starts, since the scheduler may override
    # it.
    base = work.task.base or ("" if findings.project_base else current)
    if base and not (has_commit and base == current):
        await starts.base_tip(git, work.having(base=encodable(base)))
    elif not has_commit:
        await git("rev-parse", "--git-dir")  # If git cannot work here, it says why.
    if work.task.branch:
        await branches.tip_to_take_over(git, work, work.task.branch)
    # Resolve symlinks, so that another machine can locate the directory within the project.
    findings.directory = encodable(str(work.repository / inside))


def _look_at_agent(
    inspection: Inspection, context: RunContext, path: str, findings: Findings
) -> None:
    try:
        profile, _ = context.agents.resolve(inspection.agent, path)
    except ShiftbossError as error:
        findings.agent_problem = str(error)
        return
    findings.agent = profile.name
    try:
        profile.check(inspection.access, inspection.plan_only)
        if inspection.limits_cost:
            accounts.check_reports_cost(profile)
    except ShiftbossError as error:
        findings.access_problem = str(error)
