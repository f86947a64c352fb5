"""What is resolved, or refused, when a task is queued in a repository."""

import grpc
import pytest

from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE, CHECKOUT_WORKTREE
from tests.fuzz.misfits import TEXTS
from tests.support.checks import refused
from tests.support.logs import capture_logs
from tests.support.repositories import commit, git, write

LATER = {"earliest_start_time": {"seconds": 4_000_000_000}}


async def test_the_checkout_base_and_check_are_settled_at_once(stack, tmp_path):
    assert (await stack.submit("hi", "scripted", **LATER)).checkout == CHECKOUT_IN_PLACE
    repo = stack.make_repository({"web/a": "a"})
    assert (await stack.submit("true", **LATER)).checkout == CHECKOUT_IN_PLACE

    git(repo, "worktree", "add", "-qb", "côté", str(tmp_path / "linked"))
    task = await stack.submit("hi", "scripted", directory=str(tmp_path / "linked/web"), **LATER)
    assert (task.checkout, task.base) == (CHECKOUT_WORKTREE, "côté")
    assert task.directory == str(repo / "web")

    write(repo, {".shiftboss.toml": 'base = "next"\ncheck = "make"\nmax_check_retries = 0'})
    task = await stack.submit("hi", "scripted", **LATER)
    assert (task.base, task.check, task.max_check_retries) == ("next", "make", 0)


async def test_what_cannot_work_is_refused_at_once(stack):
    async def refusal(words, **fields):
        with refused("INVALID_ARGUMENT", words):
            await stack.submit("true", checkout=CHECKOUT_WORKTREE, **fields)

    await refusal("in no git repository")
    repo = stack.make_repository({})
    await refusal("has no commit")
    commit(repo, {".gitignore": "build\n"})
    git(repo, "branch", "other")
    (repo / "build").mkdir()
    await refusal("git ignores", directory=str(repo / "build"))
    await refusal("has no branch nope to start from", base="nope")
    await refusal("has no branch nope; make it", branch="nope")
    await refusal("main is checked out in", base="other", branch="main")
    await refusal("branch", branch="-f")
    git(repo, "switch", "-q", "--detach")
    await refusal("HEAD is detached")
    assert (await stack.submit("true", base="main", **LATER)).base == "main"


@pytest.mark.slow
async def test_a_bare_repositorys_worktree_is_worked_from_and_merged(stack, reviewer, tmp_path):
    bare, checkout = tmp_path / "app.git", tmp_path / "main"
    git(stack.make_repository(), "clone", "-q", "--bare", ".", str(bare))
    git(bare, "worktree", "add", "-q", str(checkout), "main")

    task = await reviewer.done("touch own", directory=str(checkout))

    await reviewer.torn_down(await reviewer.merge(task))
    assert (checkout / "own").exists()


@pytest.mark.slow
@pytest.mark.parametrize("field", ["directory", "base", "branch", "submitter_path"])
async def test_any_name_is_taken_or_refused_with_its_cause(stack, field):
    repo = stack.make_repository({"web/a": "a"})
    (repo / "loop").symlink_to("loop")
    within = f"{repo}/" if field in ("directory", "submitter_path") else ""
    texts = (*TEXTS, "loop", "web/a", ".git", ".git/refs", "web/..", "main@{1}", "refs/heads")
    with capture_logs() as logs:
        for text in texts:
            try:
                await stack.submit("hi", "scripted", **{field: within + text}, **LATER)
            except grpc.RpcError as error:
                assert error.code().name == "INVALID_ARGUMENT", (text[:80], error.details())

    assert [entry for entry in logs if entry["log_level"] == "error"] == []
