"""A sandboxed task's turns are recorded from its private repository, which follows a rewind."""

from pathlib import Path

import pytest

from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_ON as ON
from tests.runner.repo_ops import Reviewer
from tests.runner.rewinding import after_turns, answered, changed, in_one_run, rewound
from tests.support.repositories import git


@pytest.mark.slow
async def test_its_commits_come_back_and_none_of_its_programs_run(stack, host, tmp_path):
    repo, ran = stack.make_repository({".gitignore": "*.local\n"}), tmp_path / "ran"
    traps = f"git config filter.own.clean 'touch {ran}; cat'; echo '* filter=own' > .gitattributes"
    first = ["run touch one && git add one && git commit -qm One", f"run {traps}; echo 1 > new"]
    second = "run git reset -q --hard main; rm new; touch two"
    task = await in_one_run(stack, first, second, sandbox=ON)

    task = await rewound(Reviewer(stack, host), task)

    assert task.sandboxed and changed(repo, task) == [".gitattributes", "new", "one"]
    task = await answered(stack, task, "run git log --format=%s > log; git status -s >> log")
    assert git(repo, "show", f"{task.branch}:log").splitlines()[1::2] == ["One", "?? log"]
    assert not ran.exists()


@pytest.mark.slow
async def test_no_link_of_its_own_is_followed(stack, host, tmp_path):
    stack.make_repository({"folder/file": "tracked\n"})
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").write_text("mine")
    links = f"ln -s {outside} folder; ln -s {outside} more; printf 'folder\\nmore' > .gitignore"
    task = await after_turns(stack, f"run git rm -qr folder; {links}", sandbox=ON)

    task = await rewound(Reviewer(stack, host), task)

    assert {path.name: path.read_text() for path in outside.iterdir()} == {"file": "mine"}
    assert Path(task.worktree, "folder/file").read_text() == "tracked\n"
    assert not Path(task.worktree, "more").is_symlink()
