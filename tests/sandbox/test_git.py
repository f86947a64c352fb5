"""Git works in a sandbox, and the task's commits reach the project's repository."""

import pytest

from shiftboss.scheduler.v1 import sandbox_pb2, task_pb2, work_pb2
from tests.support import repositories
from tests.support.repositories import commit, git

ON = sandbox_pb2.SANDBOX_MODE_ON
WORKTREE = work_pb2.CHECKOUT_WORKTREE


async def succeeded(stack, script, **fields):
    task = await stack.run(f"set -e\n{script}", sandbox=ON, **fields)
    assert task.state == task_pb2.TASK_STATE_SUCCEEDED, (task.end_reason, await stack.output(task))
    return task


def subjects(project, revisions):
    return git(project, "log", "--format=%s", revisions).splitlines()


async def notes(stack, task):
    return "\n".join(await stack.texts(task, "note"))


EVERYDAY = """
echo one > one; git add -A; git commit -qm One
echo more >> one; git stash -q; git rebase -q other; git stash pop -q; git commit -qam Two
echo aside > README; git stash -q
git branch spare HEAD^; git gc -q
echo staged > staged.log; git add --force staged.log
"""


@pytest.mark.parametrize("checkout", [WORKTREE, work_pb2.CHECKOUT_IN_PLACE])
async def test_everyday_commands_work_and_nothing_is_lost(stack, checkout):
    project = stack.make_repository({"README": "hello\n", ".gitignore": "*.log\n"})
    git(project, "switch", "-qc", "other")
    commit(project, {"other": "other\n"}, "Other")
    git(project, "switch", "-q", "main")

    task = await succeeded(stack, EVERYDAY, checkout=checkout)

    if checkout == WORKTREE:
        assert subjects(project, f"{task.branch}^") == ["Two", "One", "Other", "Begin"]
        assert "staged.log" in repositories.files_at(project, task.branch)
        assert repositories.branches(project) == {"main", "other", task.branch}
        kept = git(project, "for-each-ref", "--format=%(refname)", "refs/shiftboss/*/sandbox/**")
        spare, stash = kept.split()
        assert spare.removesuffix("spare") in await notes(stack, task)
    else:
        assert subjects(project, "main") == ["Two", "One", "Other", "Begin"]
        assert git(project, "status", "--porcelain") == "A  staged.log"
        spare, stash = "refs/heads/spare", "stash@{0}"
    assert subjects(project, spare)[0] == "One"
    assert git(project, "show", f"{stash}:README") == "aside"
    git(project, "fsck", "--strict")
