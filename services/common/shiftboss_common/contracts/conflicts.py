"""How a task's branch takes in a base that it conflicts with, be it by an agent or by hand."""

import shlex

from shiftboss.scheduler.v1.task_pb2 import Task


def is_published(task: Task) -> bool:
    """A rebased branch could be pushed again only by force."""
    return bool(task.pull_request.pushed_commit or task.pull_request.url)


def git_steps(task: Task) -> tuple[str, str]:
    """Return the command that brings the base in, and the one that goes on after a conflict."""
    base = shlex.quote(task.base)
    if is_published(task):
        return f"git merge --no-edit {base}", "git commit --no-edit"
    return f"git rebase {base}", "GIT_EDITOR=true git rebase --continue"
