"""A task's code goes to a machine that has never seen it, and its work comes home."""

import asyncio
import random
from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import task_pb2, work_pb2
from shiftboss_runner.sync.local_files import without_credentials
from tests.support import fake_gh
from tests.support.checks import eventually, refused
from tests.support.repositories import (
    add_hook,
    add_origin,
    branches,
    commit,
    files_at,
    git,
    make_repository,
    write,
)

slow = pytest.mark.slow
ON_MINI = {"pinned_machine": "mini"}
WORKTREE = {"checkout": work_pb2.CHECKOUT_WORKTREE}


@pytest.fixture
def repo(stack):
    return stack.make_repository({"README": "hello\n", "app/main": "1\n", ".gitignore": ".env\n"})


@pytest.fixture
async def mini(join, repo):
    return await join("mini")


async def come_home(repo, task):
    def tip():
        return git(repo, "rev-parse", "-q", "--verify", f"refs/heads/{task.branch}", check=False)

    await eventually(lambda: tip() == task.changes.head_commit)


async def test_work_done_elsewhere_is_reviewed_and_merged_at_home(stack, reviewer, repo, mini):
    git(repo, "branch", "shiftboss/1-add-b")
    fields = {"title": "Add b", "directory": str(repo / "app"), **ON_MINI}

    task = await stack.run(
        "edit b 2\nrun git add b; git commit -m B\nedit c 3", "scripted", **fields
    )

    assert (task.state, task.machine) == (task_pb2.TASK_STATE_SUCCEEDED, "mini")
    assert (task.branch, task.unsent_machine) == ("shiftboss/1-add-b-2", "")
    assert task.worktree == str(mini.home.path / "worktrees/project/1")
    assert "+++ b/app/c" in (await reviewer.diff(task)).patch
    await reviewer.merge(task)
    assert (repo / "app/b").read_text() + (repo / "app/c").read_text() == "23"
    assert git(repo, "log", "-1", "--format=%an <%ae> %s", "main^2^") == "Ada <ada@example.com> B"
    await reviewer.torn_down(task)
    await eventually(lambda: branches(mini.mirror) == {"main"})
    assert not Path(task.worktree).exists()
    assert branches(repo) == {"main", "shiftboss/1-add-b"}


async def test_with_one_machine_there_is_no_depot(stack, reviewer, repo):
    await reviewer.merge(await reviewer.done("touch a"))

    assert not (stack.home.path / "depots").exists()


@slow
@pytest.mark.parametrize("folder", [".husky/_", ".git/hooks"])
async def test_hooks_in_a_relative_folder_run_in_a_mirror(stack, reviewer, repo, mini, folder):
    write(repo, {f"{folder}/pre-commit": "#!/bin/sh\necho hooked\n"})
    (repo / folder / "pre-commit").chmod(0o755)
    git(repo, "config", "core.hooksPath", folder)

    task = await reviewer.done("touch a; git add a; git commit -qm A", **ON_MINI)

    assert await stack.output(task) == "hooked\n"
    assert task.changes.file_count == 1


@slow
async def test_a_command_elsewhere_gets_the_work_from_before_an_in_place_link(
    stack, reviewer, repo, mini
):
    first = await reviewer.done("echo one > a")
    in_place = {"directory": str(repo), "checkout": work_pb2.CHECKOUT_IN_PLACE}
    link = await stack.run("true", after=[first.id], **in_place)

    task = await stack.run("cat a", after=[link.id], directory=str(repo), **ON_MINI)

    assert (task.machine, await stack.output(task)) == ("mini", "one\n")


async def test_a_mirror_is_like_home_but_for_secrets(stack, reviewer, repo, mini):
    git(repo, "remote", "add", "origin", "https://ada:s3cret@example.com/app.git")
    git(repo, "tag", "-am", "One", "v1")
    add_hook(repo, "pre-commit", "echo hooked")
    project = 'copy = [".env"]\nset_up = "echo set up"\n'
    files = {
        ".env": "s3cret\n",
        "app/.claude/settings.local.json": "{}",
        ".shiftboss.toml": project,
    }
    write(repo, files | {".git/info/exclude": "*.log\n"})
    look = "git remote get-url origin; git describe; cat .claude/* ../.env 2>/dev/null"
    command = f"{look}; touch a a.log; git add a; git commit -qm A"
    fields = {"directory": str(repo / "app"), **ON_MINI}

    task = await reviewer.done(command, **fields)

    assert await stack.output(task) == "set up\nhttps://example.com/app.git\nv1\nhooked\n"
    assert task.changes.file_count == 1
    [depot] = stack.home.path.glob("depots/*.git")
    assert "s3cret" not in git(depot, "log", "--all", "--patch")

    write(repo, {".shiftboss.toml": f"{project}copies_travel = true\n"})
    task = await reviewer.done(look, **fields)

    assert (await stack.output(task)).endswith("{}s3cret\n")
    assert not task.changes.file_count
    assert "s3cret" not in git(repo, "log", "--all", "--patch")

    write(repo, {".shiftboss.toml": project})
    await reviewer.done("true", **ON_MINI)

    assert not (mini.mirror / ".env").exists()


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://token@host/a.git?key=1", "https://host/a.git"),
        ("https://ada:p@ss@host:8443/a.git", "https://host:8443/a.git"),
        ("https://ada:p/ss@host/a.git", ""),
        ("ssh://git:pass@host/a.git", "ssh://git@host/a.git"),
        ("git@host:ada/a.git", "git@host:ada/a.git"),
        ("ada:pass@host:a.git", ""),
        ("ext::helper --key 1", ""),
        ("codecommit::eu://key@a", ""),
        ("/srv/a.git", "/srv/a.git"),
        ("file:///srv/a.git", "file:///srv/a.git"),
    ],
)
def test_no_credential_is_left_in_a_url(url, expected):
    assert without_credentials(url) == expected


async def test_only_what_is_missing_travels(stack, reviewer, repo, mini):
    (repo / "big").write_bytes(random.Random(1).randbytes(5 << 20))  # More than one message holds.
    git(repo, "add", "big")
    git(repo, "commit", "-qm", "Big")
    await reviewer.done("touch a", **ON_MINI)
    assert mini.wire.received_bytes > 5 << 20
    commit(repo, {"new": "new\n"})

    task = await reviewer.done("cat new; wc -c <big; touch b", **ON_MINI)

    assert (await stack.output(task)).split() == ["new", str(5 << 20)]
    assert mini.wire.received_bytes < 6 << 20
    assert mini.wire.sent_bytes < 1 << 20
    [depot] = stack.home.path.glob("depots/*.git")
    for objects in (depot / "objects", repo / ".git/objects"):
        assert sum(path.stat().st_size for path in objects.rglob("*") if path.is_file()) < 6 << 20


async def test_a_task_runs_while_its_home_sleeps_and_takes_the_tip_if_it_is_awake(
    stack, reviewer, repo, mini
):
    await mini.crash()
    first = await stack.submit("cat README", **WORKTREE, **ON_MINI)
    await reviewer.once(first, lambda now: not now.unsent_machine)
    commit(repo, {"README": "later\n"})
    await mini.start()
    assert await stack.output(await stack.ended(first)) == "later\n"

    await mini.crash()
    second = await stack.submit("cat README; touch a", **WORKTREE, **ON_MINI)
    await reviewer.once(second, lambda now: not now.unsent_machine)
    await stack.stop("runner")
    commit(repo, {"README": "too late\n"})
    await mini.start()

    second = await stack.ended(second)
    assert await stack.output(second) == "later\n"
    assert "b/a" in (await reviewer.diff(second)).patch
    await stack.start("runner")
    await come_home(repo, second)


@slow
async def test_a_chain_passes_its_work_from_machine_to_machine(stack, reviewer, repo, mini, join):
    await join("attic")
    before = []
    for name in ("laptop", "mini", "attic", "laptop"):
        fields = {"pinned_machine": name, "after": [task.id for task in before[-1:]], **WORKTREE}
        before.append(await stack.submit(f"echo {name} >>trail", **fields))

    last = await stack.ended(before[-1])

    assert last.state == task_pb2.TASK_STATE_SUCCEEDED, last.end_reason
    await reviewer.merge(last)
    assert (repo / "trail").read_text().split() == ["laptop", "mini", "attic", "laptop"]


@slow
async def test_a_follower_gets_what_a_person_added_at_home(stack, reviewer, repo, mini):
    first = await reviewer.done("touch a", pinned_machine="laptop")
    commit(Path(first.worktree), {"mine": "mine\n"})

    second = await reviewer.done("cat a mine", after=[first.id], **ON_MINI)

    assert (await stack.output(second), second.changes.file_count) == ("mine\n", 0)


async def test_a_commit_at_home_goes_with_the_next_run(stack, repo, mini):
    task = await stack.run("edit a 1", "scripted", **ON_MINI)
    await come_home(repo, task)
    git(repo, "switch", "-q", task.branch)
    commit(repo, {"mine": "mine\n"})

    await stack.send(task, "run cat mine >copy")
    task = await stack.ended(task)

    await come_home(repo, task)
    assert (repo / "copy").read_text() == "mine\n"
    assert not git(repo, "status", "--porcelain")


@slow
@pytest.mark.parametrize("path", ["mine", "a"], ids=["merged", "set aside"])
async def test_a_commit_at_home_beside_a_run_is_kept(stack, reviewer, repo, mini, tmp_path, path):
    task = await stack.run("edit first 1", "scripted", **ON_MINI)
    await come_home(repo, task)
    await stack.send(task, f"wait {tmp_path}/go\nedit a theirs")
    await stack.running(task)
    git(repo, "switch", "-q", task.branch)
    mine = commit(repo, {path: "mine\n"})
    git(repo, "switch", "-q", "main")
    (tmp_path / "go").touch()

    task = await stack.ended(task)
    await reviewer.merge(task, commit=(await reviewer.diff(task)).commit)

    assert (repo / "a").read_text() == "theirs"
    holder = "main" if path == "mine" else f"{task.branch}-from-laptop"
    await eventually(lambda: holder in branches(repo))
    assert git(repo, "merge-base", holder, mine) == mine


@slow
async def test_a_users_own_branch_is_worked_on_elsewhere(stack, reviewer, repo, mini):
    git(repo, "switch", "-qc", "ada/topic")
    commit(repo, {"topic": "1\n"})
    git(repo, "switch", "-q", "main")

    task = await reviewer.done(
        "touch a; git add a; git commit -q --amend -m Both", branch="ada/topic", **ON_MINI
    )

    await come_home(repo, task)
    assert git(repo, "log", "--format=%s", "main..ada/topic") == "Both"
    assert branches(repo) == {"main", "ada/topic"}


@slow
async def test_work_from_elsewhere_is_pushed_archived_and_brought_back(
    stack, reviewer, repo, mini, tmp_path
):
    origin = add_origin(repo, tmp_path / "ada" / "app.git")
    fake_gh.FakeGh(stack.bin, origin)
    write(repo, {".shiftboss.toml": f'teardown = "echo $PWD >>{tmp_path}/torn"'})
    task = await stack.run("edit a 1", "scripted", **ON_MINI)

    assert (await reviewer.pr(task)).pull_request.url
    assert "a" in files_at(origin, task.branch)

    await reviewer.archive(task)
    await eventually(lambda: branches(mini.mirror) == {"main"})
    assert (tmp_path / "torn").read_text() == f"{task.worktree}\n"
    assert "b/a" in (await reviewer.diff(task)).patch

    await reviewer.unarchive(task)
    await stack.send(task, "run cat a >b")
    task = await stack.ended(task)

    assert task.machine == "mini"
    await come_home(repo, task)
    assert git(repo, "show", f"{task.branch}:b") == "1"
    assert (stack.home.path / "worktrees/project/1/b").read_text() == "1"


@slow
async def test_a_merged_task_goes_on_elsewhere_from_its_base(stack, reviewer, repo, mini):
    task = await stack.run("edit a 1", "scripted", **ON_MINI)
    commit(repo, {"other": "2\n"})
    await reviewer.merge(task)
    await reviewer.torn_down(task)

    await stack.send(task, "run cat a other >b")
    task = await stack.ended(task)

    assert task.changes.file_count == 1
    await reviewer.merge(task)
    assert (repo / "b").read_text() == "12\n"


@slow
async def test_half_a_rebase_comes_home_too(stack, reviewer, repo, mini):
    command = (
        "echo 1 >README; git commit -qam One; git switch -qc other HEAD^; echo 2 >README;"
        " git commit -qam Two; git switch -q -; git rebase other; true"
    )

    task = await stack.run(command, **WORKTREE, **ON_MINI)

    assert task.state == task_pb2.TASK_STATE_FAILED
    await eventually(lambda: f"{task.branch}-unfinished" in branches(repo))


@slow
async def test_a_branch_of_the_same_name_at_home_is_never_moved(
    stack, reviewer, repo, mini, tmp_path
):
    task = await stack.submit(f"wait {tmp_path}/go\nedit a 1", "scripted", **ON_MINI)
    task = await stack.running(task)
    git(repo, "branch", task.branch)
    (tmp_path / "go").touch()
    await stack.ended(task)

    with refused("FAILED_PRECONDITION", "git branch -m"):
        await reviewer.merge(task)
    git(repo, "branch", "-m", task.branch, "mine")
    await reviewer.merge(task)

    assert "a" in files_at(repo, "main") - files_at(repo, "mine")


@slow
async def test_many_tasks_share_one_new_mirror(stack, reviewer, repo, mini):
    jobs = (reviewer.done(f"touch file{n}", **ON_MINI) for n in range(8))

    for task in await asyncio.gather(*jobs):
        await reviewer.merge(task)

    assert len(list(repo.glob("file?"))) == 8


def _shallow(repo):
    commit(repo, {"more": "1\n"})
    (repo / ".git/shallow").write_text(git(repo, "rev-parse", "HEAD") + "\n")


def _filtered(repo):
    commit(repo, {"app/.gitattributes": "*.key filter=crypt\n"})
    git(repo, "config", "filter.crypt.clean", "cat")


def _with_submodule(repo):
    inner = make_repository(repo.parent / "inner")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(inner), "inner")
    git(repo, "commit", "-qm", "Add a submodule")
    inner.rename(repo.parent / "gone")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (_shallow, "git fetch --unshallow"),
        pytest.param(
            lambda r: git(r, "config", "remote.a.promisor", "true"), "partial", marks=slow
        ),
        pytest.param(
            lambda r: commit(r, {".gitattributes": "*.a filter=lfs\n"}), "LFS", marks=slow
        ),
        pytest.param(_filtered, "filter crypt", marks=slow),
        pytest.param(
            lambda r: write(r, {".git/info/attributes": "*.a filter=lfs\n"}), "LFS", marks=slow
        ),
        pytest.param(_with_submodule, "submodule inner", marks=slow),
    ],
)
async def test_what_cannot_travel_stays_home_and_says_why(
    stack, reviewer, repo, mini, spoil, words
):
    spoil(repo)
    await stack.stop("runner")
    stack.settings["max_running"] = 0
    await stack.start("runner")
    task = await stack.submit("touch a", **WORKTREE)

    assert words in (await reviewer.once(task, lambda now: now.travel_problem)).travel_problem

    stack.settings["max_running"] = 1
    await stack.restart("runner")
    task = await stack.ended(task)
    assert (task.state, task.machine) == (task_pb2.TASK_STATE_SUCCEEDED, "laptop")
    assert "a" in files_at(repo, task.branch)


@slow
async def test_a_submodule_is_cloned_from_its_url(stack, reviewer, repo, join):
    _with_submodule(repo)
    (repo.parent / "gone").rename(repo.parent / "inner")
    stack.environment["GIT_ALLOW_PROTOCOL"] = "file"
    await join("mini")

    task = await reviewer.done("cat inner/README", **ON_MINI)

    assert await stack.output(task) == "hello\n"
