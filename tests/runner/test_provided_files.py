"""What is copied into a worktree or made by set-up leaves it by no route."""

from pathlib import Path

import pytest

from tests.support import fake_gh
from tests.support.checks import eventually
from tests.support.repositories import add_origin, commit, files_at, git, write

FORCED = "touch own; git add -Af; git commit -qm Own"


@pytest.fixture
def repo(stack):
    repo = stack.make_repository()
    write(repo, {".shiftboss.toml": 'set_up = "echo s3cret > .env"\n', ".mcp.json": "s3cret"})
    return repo


def objects(repository):
    return git(repository, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()


@pytest.mark.slow
async def test_not_by_a_pull_request(stack, reviewer, repo, tmp_path):
    origin = add_origin(repo, tmp_path / "ada" / "app.git")
    fake_gh.FakeGh(stack.bin, origin)
    task = await reviewer.done(f"{FORCED}; git rm -q --cached .env; git commit -qm Oops")

    await reviewer.pr(task)

    assert files_at(origin, task.branch) == {"README", "own"}
    assert "s3cret" not in git(origin, "log", "--all", "--patch")


async def test_not_by_a_persons_commits_after_the_run(reviewer, repo):
    task = await reviewer.done("touch own")
    commit(Path(task.worktree), {".env": "s3cret\n", "own": "better"})
    git(task.worktree, "rm", "-q", "--cached", ".env")
    git(task.worktree, "commit", "-qm", "Oops")

    await reviewer.merge(task)

    assert (repo / "own").read_text() == "better"
    assert "s3cret" not in git(repo, "log", "main", "--patch")


@pytest.mark.slow
async def test_not_by_the_depot_even_during_the_run(stack, reviewer, repo, join, tmp_path):
    await join("mini")
    script = f"run {FORCED}\nwait {tmp_path}/go\nedit later x"
    task = await stack.submit(script, "scripted", pinned_machine="mini")
    [depot] = await eventually(lambda: list(stack.home.path.glob("depots/*.git")))
    await eventually(lambda: "Own" in git(depot, "log", "--all", "--format=%s", check=False))
    (tmp_path / "go").touch()
    task = await stack.ended(task)

    await reviewer.merge(task)

    assert files_at(repo, "main") == {"README", "own", "later"}
    write(tmp_path, {"secret": "s3cret\n"})
    assert git(repo, "hash-object", tmp_path / "secret") not in objects(depot)
