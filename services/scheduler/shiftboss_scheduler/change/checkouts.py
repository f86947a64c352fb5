"""Resolves a task's checkout, base and check, from its own fields and its project's defaults."""

from collections.abc import Sequence

from shiftboss.internal.runner.v1.runner_pb2 import Findings
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_ORCHESTRATOR
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import (
    CHECKOUT_IN_PLACE,
    CHECKOUT_UNSPECIFIED,
    CHECKOUT_WORKTREE,
)
from shiftboss.scheduler.v1.workspaces_pb2 import Project
from shiftboss_common.errors import InvalidArgument
from shiftboss_scheduler.decide import following
from shiftboss_scheduler.decide.model import SHELL

_DEFAULT_CHECK_RETRIES = 3


def settle(task: Task, project: Project, findings: Findings | None) -> None:
    """Fill in the task's checkout, base and check.

    Without `findings`, whatever depends on the repository is left for the runner to resolve when
    the task starts.
    """
    if task.agent != SHELL:
        _settle_check(task, project)
    if not task.checkout and (findings or project.repository):
        task.checkout = CHECKOUT_WORKTREE if project.repository else CHECKOUT_IN_PLACE
    wants_default = task.agent != SHELL and not task.HasField("reviewer")
    if wants_default and project.file_reviewer and task.checkout == CHECKOUT_WORKTREE:
        task.reviewer = project.file_reviewer
    if task.open_pull_request:
        settle_following(task, project)
        following.confine(task)
    if task.checkout != CHECKOUT_WORKTREE:
        return
    if findings and not project.repository:
        raise InvalidArgument(
            f"{task.directory} is in no git repository, so the task can have no worktree, branch or"
            " pull request; leave those out, or run `git init` and commit.",
            reason="NO_REPOSITORY",
        )
    current = findings.current_branch if findings else ""
    task.base = task.base or project.base or project.file_base or current
    if findings and not task.base:
        raise InvalidArgument(
            f"{task.directory} is on no branch (HEAD is detached), so the task has nothing to be"
            " merged into; name a branch with --base, or use --in-place.",
            reason="NO_BASE",
        )
    if task.branch and task.branch == task.base:
        raise InvalidArgument(
            f"{task.branch} would be both the task's branch and its base; name the branch that it"
            " is to be merged into with --base.",
            reason="NO_BASE",
        )


def settle_following(task: Task, project: Project) -> None:
    """Apply the project's `follow` to a task that has or wants a pull request."""
    may_follow = task.agent != SHELL and task.creator != ACTOR_ORCHESTRATOR
    if project.follow and may_follow and not task.HasField("follow"):
        task.follow = True


def follow(task: Task, project: Project, sources: Sequence[Task]) -> None:
    """Give a command a worktree if there is work for it to see, and else have it work in place."""
    task.base = next((source.base for source in sources if source.base), "")
    # Without a runner's findings, it is not known yet whether the sources get worktrees either.
    task.checkout = CHECKOUT_WORKTREE if project.repository else CHECKOUT_UNSPECIFIED
    if not sources:
        task.checkout = CHECKOUT_IN_PLACE


def unsettle(task: Task, project: Project, *, moved: bool, new_agent: str) -> None:
    """Clear the defaults that came from a directory or an agent that is about to change."""
    flips = (task.agent == SHELL) != (new_agent == SHELL)
    usual = CHECKOUT_WORKTREE if project.repository and task.agent != SHELL else CHECKOUT_IN_PLACE
    by_default = task.default_checkout or (task.checkout == usual and (flips or new_agent != SHELL))
    if task.default_checkout and task.checkout == CHECKOUT_IN_PLACE:
        task.ClearField("checkout")  # So that it is validated for a worktree too.
    if moved or flips:
        if by_default:
            task.ClearField("checkout")
        if moved or by_default:
            task.base = task.branch = ""
        if flips or task.check == (project.check or project.file_check):
            task.ClearField("check")
            task.ClearField("max_check_retries")
        if task.reviewer == project.file_reviewer != "":
            task.ClearField("reviewer")


def _settle_check(task: Task, project: Project) -> None:
    if not task.HasField("check"):
        task.check = project.check or project.file_check
    if not task.HasField("max_check_retries"):
        given = project.HasField("file_max_check_retries")
        task.max_check_retries = project.file_max_check_retries if given else _DEFAULT_CHECK_RETRIES
