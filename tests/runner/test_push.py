"""Pushes to a real bare repository, and pull requests with a stand-in for `gh`."""

import re
import subprocess
from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import work_pb2
from shiftboss_runner.repo_ops.gh import FIELDS
from tests.support import fake_gh
from tests.support.checks import refused, require_program
from tests.support.repositories import add_hook, add_origin, branches, commit, files_at, git, write

slow = pytest.mark.slow


@pytest.fixture
def repo(stack):
    return stack.make_repository()


@pytest.fixture
def origin(repo, tmp_path):
    return add_origin(repo, tmp_path / "ada" / "app.git")


@pytest.fixture
def gh(stack, origin):
    return fake_gh.FakeGh(stack.bin, origin)


async def test_a_task_that_asks_for_it_gets_a_draft(stack, reviewer, repo, origin, gh):
    git(repo, "tag", "-am", "Private", "private")
    git(repo, "config", "push.followTags", "true")
    prompt = "edit a 1\nsay Added a.\nthink ``` @everyone"
    task = await stack.run(prompt, "scripted", title="--web", check="true", open_pull_request=True)

    task = await reviewer.once(task, lambda t: t.pull_request.url)

    [pull] = gh.pull_requests
    assert (pull["url"], pull["title"], pull["isDraft"]) == (task.pull_request.url, "--web", True)
    assert pull["body"].startswith("Added a.\n\nIts check passed")
    assert pull["body"].endswith(f"````text\n{prompt}\n````\n".replace("@", "@\u200b"))
    assert git(origin, "rev-parse", task.branch) == task.pull_request.pushed_commit
    assert git(origin, "tag") == ""


async def test_what_is_missing_is_named_and_nothing_is_pushed(stack, reviewer, repo, tmp_path):
    task = await reviewer.done("touch own")

    async def refusal(words, *, when_queued=False):
        with refused("FAILED_PRECONDITION", words):
            await reviewer.pr(task)
        if when_queued:
            with refused("INVALID_ARGUMENT", words):
                await stack.submit("true", open_pull_request=True)

    await refusal("no remote named origin", when_queued=True)
    origin = add_origin(repo, tmp_path / "origin")
    await refusal("`gh`, which is not on the task's PATH", when_queued=True)
    fake_gh.FakeGh(stack.bin, origin).log_out()
    await refusal("gh auth login")
    fake_gh.FakeGh(stack.bin, origin)
    add_hook(repo, "pre-push", "echo A secret was found >&2; exit 1")
    await refusal("A secret was found")
    git(origin, "branch", "-m", "main", "trunk")
    await refusal("origin has no branch main")
    assert branches(origin) == {"trunk"}


async def test_a_push_is_never_forced(reviewer, repo, origin, gh):
    task = await reviewer.pr(await reviewer.done("touch own"))
    git(repo, "config", "remote.origin.push", "+refs/heads/*:refs/heads/*")
    git(repo, "switch", "-q", "--detach", task.branch)
    theirs = commit(repo, {"reviewed": "1"})
    git(repo, "push", "-q", "origin", f"HEAD:refs/heads/{task.branch}")
    write(Path(task.worktree), {"more": "1"})

    with refused("FAILED_PRECONDITION", "never forces", f"pull --no-rebase origin {task.branch}"):
        await reviewer.pr(task)

    assert git(origin, "rev-parse", task.branch) == theirs
    git(task.worktree, "pull", "--no-rebase", "origin", task.branch)
    await reviewer.pr(task)
    assert {"reviewed", "more"} < files_at(origin, task.branch) and len(gh.pull_requests) == 1


@slow
async def test_no_change_is_no_pull_request(reviewer, origin, gh):
    with refused("FAILED_PRECONDITION", "changed nothing"):
        await reviewer.pr(await reviewer.done("true"))
    assert branches(origin) == {"main"}


@slow
async def test_one_that_a_person_opened_is_adopted(reviewer, repo, gh):
    task = await reviewer.done("touch own")
    git(repo, "push", "-q", "origin", task.branch)
    flags = ["--base=main", f"--head={task.branch}", "--title=Mine", "--body-file=-"]
    url = subprocess.check_output([gh.program, "pr", "create", *flags], input="", text=True)

    assert (await reviewer.pr(task)).pull_request.url == url.strip()


@slow
async def test_a_fork_names_its_owner(reviewer, repo, origin, gh):
    git(repo, "remote", "add", "upstream", str(origin))
    task = await reviewer.pr(await reviewer.done("touch own"))
    assert f"--head=ada:{task.branch}" in gh.calls[-1]


@slow
async def test_an_organisations_fork_gets_its_own_and_not_a_strangers(reviewer, repo, origin, gh):
    git(repo, "remote", "add", "upstream", str(origin))
    gh.add_organisation("ada")
    task = await reviewer.done("touch own")
    git(repo, "push", "-q", "origin", task.branch)
    flags = ["--base=main", f"--head=stranger:{task.branch}", "--title=Theirs", "--body-file=-"]
    subprocess.check_output([gh.program, "pr", "create", *flags], input="", text=True)

    task = await reviewer.pr(task)

    _, ours = gh.pull_requests
    assert (ours["url"], ours["isDraft"]) == (task.pull_request.url, True)
    assert ours["headRepositoryOwner"] == {"login": "ada"}


@slow
async def test_only_an_open_pull_request_that_holds_the_others_is_stacked_on(reviewer, gh):
    async def opened(name, *after):
        return await reviewer.pr(await reviewer.done(f"touch {name}", after=[t.id for t in after]))

    a, b = await opened("a"), await opened("b")
    c = await opened("c", a)
    assert (await opened("d", a, c)).pull_request.target_branch == c.branch
    assert (await opened("e", a, b)).pull_request.target_branch == "main"
    gh.merge(2)
    assert (await opened("f", b)).pull_request.target_branch == "main"


@slow
@pytest.mark.parametrize("squash", [False, True])
async def test_a_task_goes_on_after_its_merge_in_a_new_one(stack, reviewer, repo, gh, squash):
    task = await reviewer.pr(await stack.run("edit one 1", "scripted"))
    merge = gh.merge(1, squash)
    await reviewer.refresh()
    assert (await reviewer.torn_down(task)).changes.merge_commit == merge
    assert branches(repo) == {"main"}

    await stack.send(task, "edit two 2")
    again = await reviewer.pr(await stack.ended(task))

    assert again.pull_request.url == gh.pull_requests[1]["url"]
    assert git(repo, "diff", "--name-only", f"origin/main...{again.branch}") == "two"
    assert again.changes.file_count == 1


@slow
async def test_work_that_missed_the_merge_is_still_unreviewed(stack, reviewer, repo, gh):
    task = await reviewer.pr(await reviewer.done("touch own"))
    gh.merge(1, squash=True)
    commit(Path(task.worktree), {"late": "1"})

    await reviewer.refresh()

    assert (await stack.get(task)).changes.review_state == work_pb2.REVIEW_STATE_UNREVIEWED
    await reviewer.archive(task)
    assert "late" in files_at(repo, task.branch)
    assert (await reviewer.pr(task)).pull_request.url == gh.pull_requests[1]["url"]


@slow
async def test_a_survey_without_gh_says_so_and_what_git_knows(stack, reviewer, gh):
    task = await reviewer.pr(await reviewer.done("touch own"))
    commit(Path(task.worktree), {"more": "1"})
    gh.program.write_text("#!/bin/sh\necho '<html>'\n")

    [problem] = await reviewer.refresh()

    assert "<html>" in problem and (await stack.get(task)).changes.file_count == 2


@slow
@pytest.mark.parametrize("command", fake_gh.FLAGS)
def test_the_stand_in_knows_only_what_the_real_gh_documents(command, tmp_path):
    def real(*arguments):
        # With no log-in and an empty home, `gh` has no server to call.
        env = {"HOME": str(tmp_path), "GH_NO_UPDATE_NOTIFIER": "1"}
        words = [require_program("gh"), *arguments]
        return subprocess.run(words, env=env, cwd=tmp_path, capture_output=True, text=True)

    manual = real(*command.split(), "--help").stdout
    documented = dict(re.findall(r"^ +(?:-\w, )?(--[\w-]+)( \S+)?  ", manual, re.MULTILINE))
    for flag, takes_value in fake_gh.FLAGS[command].items():
        assert bool(documented[flag]) == takes_value, flag
    if "--json" in fake_gh.FLAGS[command]:
        known = real(*command.split(), "--json").stderr.split()
        used = {"url"} if command == "repo view" else set(fake_gh.JSON_FIELDS)
        assert set(FIELDS.split(",")) <= set(fake_gh.JSON_FIELDS) and used <= set(known)
    assert re.search(r"authentication[^.]*\b4\b", real("help", "exit-codes").stdout)
