"""The git commands with which an agent or a person updates a branch from a conflicting base."""

import shlex

from shiftboss.scheduler.v1.task_pb2 import Task


def is_published(task: Task) -> bool:
    """Return whether the task's branch has been pushed.

    Such a branch is merged with its base, since a rebase would need a force push.
    """
    return bool(task.pull_request.pushed_commit or task.pull_request.url)


def git_steps(task: Task) -> tuple[str, str]:
    """Return the command that starts the update, and the one that continues after a conflict."""
    base = shlex.quote(task.base)
    if is_published(task):
        return f"git merge --no-edit {base}", "git commit --no-edit"
    return f"git rebase {base}", "GIT_EDITOR=true git rebase --continue"
