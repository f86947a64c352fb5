"""Merging a task into its base, with real git."""

import asyncio
import shutil
from pathlib import Path

import pytest

from shiftboss.scheduler.v1.work_pb2 import REVIEW_STATE_MERGED, REVIEW_STATE_UNREVIEWED
from tests.support.checks import refused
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


def state_of(repo):
    files = {p: p.read_bytes() for p in repo.iterdir() if p.is_file()}
    return files, git(repo, "status", "--porcelain"), git(repo, "for-each-ref", "refs/heads")


async def test_a_merge_leaves_the_users_changes_be_whatever_their_settings(stack, reviewer):
    repo = stack.make_repository({"staged": "1", "changed": "1"}, identity=False)
    task = await reviewer.done("echo own >own")
    before = commit(repo, {"later": "1"})
    write(Path(task.worktree), {"by-hand": "1"})
    write(repo, {"staged": "2", "changed": "2", "new": "2"})
    git(repo, "add", "staged")
    status = git(repo, "status", "--porcelain")
    for hook in ("pre-commit", "pre-merge-commit", "commit-msg", "reference-transaction"):
        add_hook(repo, hook, "exit 1")
    git(repo, "config", "merge.autoStash", "true")
    git(repo, "config", "branch.main.mergeOptions", "--squash")

    merged = await reviewer.merge_as_shown(task)

    assert merged.changes.merge_commit == git(repo, "rev-parse", "main")
    assert git(repo, "log", "-1", "--format=%P").split() == [before, merged.changes.head_commit]
    assert (repo / "own").exists() and (repo / "by-hand").exists()
    assert git(repo, "status", "--porcelain") == status
    await reviewer.torn_down(task)
    assert branches(repo) == {"main"} and not Path(task.worktree).exists()
    assert "+own" in (await reviewer.diff(task)).patch


@pytest.mark.parametrize(
    "where",
    [
        "nowhere",
        *(pytest.param(w, marks=slow) for w in ("detached", "another worktree", "origin alone")),
    ],
)
async def test_the_base_need_not_be_checked_out(stack, reviewer, tmp_path, where):
    repo = stack.make_repository()
    task = await reviewer.done("touch own")
    git(repo, "switch", "-q", *(["--detach"] if where == "detached" else ["-c", "other"]))
    if where == "another worktree":
        git(repo, "worktree", "add", "-q", str(tmp_path / "là bas"), "main")
    elif where == "origin alone":
        add_origin(repo, tmp_path / "origin")
        git(repo, "branch", "-D", "main")

    await reviewer.merge(task)

    assert git(repo, "rev-parse", "main") == task.changes.head_commit
    assert not (repo / "own").exists()
    assert (tmp_path / "là bas" / "own").exists() == (where == "another worktree")


async def test_what_stands_in_the_way_is_named_and_nothing_changes(stack, reviewer):
    repo = stack.make_repository({"née": "1\n", ".gitignore": "ignored\n"})
    task = await reviewer.done("echo own | sed -e 'w née' -e 'w new' >ignored; git add -f ignored")

    async def refusal(*words):
        before = state_of(repo)
        with refused("FAILED_PRECONDITION", *words):
            await reviewer.merge(task)
        assert state_of(repo) == before

    for name in ("new", "ignored", "née"):
        write(repo, {name: "the user's\n"})
        await refusal("would overwrite what is not committed", f": {name}.")
        (repo / name).unlink()
    commit(repo, {"née": "theirs\n"})
    await refusal("conflicts with main in née")
    git(repo, "branch", "-m", "trunk")
    await refusal("has no branch main any more")
    assert (await stack.get(task)).changes.review_state == REVIEW_STATE_UNREVIEWED


@pytest.mark.parametrize(
    "command",
    [
        "am",
        *(
            pytest.param(c, marks=slow)
            for c in ("rebase", "merge", "cherry-pick", "revert", "bisect")
        ),
    ],
)
async def test_a_base_that_the_user_is_in_the_middle_of_stays(stack, reviewer, tmp_path, command):
    repo = stack.make_repository()
    git(repo, "switch", "-qc", "other")
    commit(repo, {"README": "other\n"})
    patch = git(repo, "format-patch", "-1", "-o", str(tmp_path))
    git(repo, "switch", "-q", "main")
    task = await reviewer.done("touch own")
    commit(repo, {"README": "first\n"})
    tip = commit(repo, {"README": "main\n"})
    given = {"am": [patch], "bisect": ["start", "main", "main~2"]}.get(command, ["other"])
    git(repo, command, *given, check=False)
    way_out = [command, "reset" if command == "bisect" else "--abort"]

    with refused("FAILED_PRECONDITION", f"`git {command}` is under way", " ".join(way_out)):
        await reviewer.merge(task)

    assert git(repo, "rev-parse", "main") == tip
    assert (await stack.get(task)).merge.refusal_code == "CHECKOUT_BUSY"
    git(repo, *way_out)
    await reviewer.merge(task)
    assert (repo / "own").exists()


@pytest.mark.parametrize(
    ("command", "in_the_way"),
    [
        ("mkdir d; touch d/own", "d"),
        pytest.param("rm -r tracked; touch tracked", "tracked/mine", marks=slow),
    ],
)
async def test_a_file_and_a_folder_of_one_name_do_not_replace_each_other(
    stack, reviewer, command, in_the_way
):
    repo = stack.make_repository({"tracked/file": "1", ".gitignore": "mine\n"})
    blocked, free = await reviewer.done(command), await reviewer.done("touch free")
    write(repo, {in_the_way: "the user's"})

    blocked, free = await reviewer.merge_all(blocked, free)

    assert (
        blocked.merge.refusal_code == "UNCOMMITTED_CHANGES"
        and f": {in_the_way}." in blocked.merge.reason
    )
    assert (repo / in_the_way).read_text() == "the user's" and (repo / "free").exists()
    (repo / in_the_way).unlink()
    assert (await reviewer.merge(blocked)).changes.review_state == REVIEW_STATE_MERGED


async def test_only_the_work_that_was_shown_is_merged(stack, reviewer):
    repo = stack.make_repository()
    task = await reviewer.done("touch own")
    shown = (await reviewer.diff(task)).commit
    assert shown == task.changes.head_commit
    write(Path(task.worktree), {"late": "1"})

    with refused("FAILED_PRECONDITION", "has changed since it ended, in late"):
        await reviewer.merge(task)
    with refused("FAILED_PRECONDITION", "not that of the commit that was reviewed"):
        await reviewer.merge(task, commit=shown)

    assert git(task.worktree, "status", "--porcelain") == "?? late"
    await reviewer.merge_as_shown(task)
    assert files_at(repo, "main") == {"README", "own", "late"}


async def test_a_conflict_is_shown_until_it_is_gone(stack, reviewer):
    repo = stack.make_repository()
    first = await reviewer.done("echo 1 >README; echo 1 >own")
    follower = await reviewer.done("echo 2 >own", after=[first.id])
    commit(repo, {"README": "main\n"})

    await reviewer.refresh()
    assert (await stack.get(first)).changes.conflicting_paths == ["README"]
    assert (await stack.get(follower)).changes.conflicting_paths == []

    commit(repo, {"README": "hello\n"})
    await reviewer.refresh()
    assert (await stack.get(first)).changes.conflicting_paths == []


@slow
async def test_many_merge_at_once(stack, reviewer):
    repo = stack.make_repository()
    tasks = await asyncio.gather(*(reviewer.done(f"touch {n}") for n in range(8)))

    await asyncio.gather(*map(reviewer.merge, tasks))

    await asyncio.gather(*map(reviewer.torn_down, tasks))
    assert files_at(repo, "main") == {"README", *map(str, range(8))}
    assert (branches(repo), git(repo, "status", "--porcelain")) == ({"main"}, "")


@slow
async def test_merging_the_end_of_a_chain_merges_all_of_it(stack, reviewer):
    repo = stack.make_repository()
    chain = [await reviewer.done("touch 0")]
    for n in (1, 2):
        chain.append(await reviewer.done(f"touch {n}", after=[chain[-1].id]))

    await reviewer.merge(chain[-1])

    for task in chain:
        assert (await stack.get(task)).changes.review_state == REVIEW_STATE_MERGED
    assert files_at(repo, "main") == {"README", "0", "1", "2"}


@pytest.mark.parametrize("how", ["--squash", pytest.param("--no-ff", marks=slow)])
async def test_a_merge_by_hand_is_noticed(stack, reviewer, how):
    repo = stack.make_repository()
    task, idle = await reviewer.done("touch own"), await reviewer.done("true")
    git(repo, "merge", "--no-commit", how, task.branch)
    git(repo, "commit", "-qm", "By hand")

    assert await reviewer.refresh() == []

    assert (await reviewer.torn_down(task)).changes.merge_commit == git(repo, "rev-parse", "main")
    assert branches(repo) == {"main", idle.branch}


@slow
async def test_work_is_merged_though_its_worktree_and_branch_were_deleted(stack, reviewer):
    repo = stack.make_repository()
    task = await reviewer.done("touch own")
    shutil.rmtree(task.worktree)
    git(repo, "update-ref", "-d", f"refs/heads/{task.branch}")

    assert "b/own" in (await reviewer.diff(task)).patch
    await reviewer.merge(task)

    await reviewer.torn_down(task)
    assert (repo / "own").exists() and git(repo, "worktree", "list").count("\n") == 0


@slow
async def test_a_spawned_task_outlives_the_branch_that_was_its_base(stack, reviewer):
    repo = stack.make_repository()
    parent = await reviewer.done("touch parent")
    fields = {"directory": parent.worktree, "parent_task": parent.id, "detached": True}
    child = await reviewer.done("touch child", **fields)
    assert child.base == parent.branch
    await reviewer.torn_down(await reviewer.merge(parent))

    assert (await reviewer.merge(child)).base == "main"

    assert files_at(repo, "main") == {"README", "parent", "child"}


async def test_tasks_whose_base_was_a_merged_tasks_branch_take_its_base(stack, reviewer):
    repo = stack.make_repository()
    first = await reviewer.done("touch first")
    early, late = [await reviewer.done(f"touch {n}", base=first.branch) for n in ("early", "late")]
    for task in (early, first):
        await reviewer.torn_down(await reviewer.merge_as_shown(task))

    assert (await reviewer.merge(late)).base == "main"

    assert files_at(repo, "main") == {"README", "first", "early", "late"}
    assert Path((await reviewer.unarchive(early)).worktree, "late").is_file()


@slow
async def test_a_base_of_the_users_own_stays_when_a_task_on_it_is_merged(stack, reviewer):
    repo = stack.make_repository()
    git(repo, "branch", "release")
    on_it = await reviewer.done("touch first", branch="release")
    for_it = await reviewer.done("touch second", base="release")
    await reviewer.torn_down(await reviewer.merge(on_it))

    await reviewer.merge(for_it)

    assert files_at(repo, "release") - files_at(repo, "main") == {"second"}


async def test_a_task_that_undoes_the_one_before_it_does_not_pass_for_merged(stack, reviewer):
    repo = stack.make_repository()
    first = await reviewer.done("touch debugging")
    undoing = await reviewer.done("rm debugging", after=[first.id])

    assert await reviewer.refresh() == []

    assert (await stack.get(undoing)).changes.review_state == REVIEW_STATE_UNREVIEWED
    await reviewer.merge(undoing)
    assert (await stack.get(first)).changes.review_state == REVIEW_STATE_MERGED
    assert files_at(repo, "main") == {"README"}


def squash(repo, task):
    git(repo, "merge", "--squash", task.branch)
    git(repo, "commit", "-qm", "Squashed")


@pytest.mark.parametrize("more", ["true", pytest.param("touch own", marks=slow)])
async def test_a_deletion_outlasts_the_squash_of_the_task_before(stack, reviewer, more):
    repo = stack.make_repository()
    first = await reviewer.done("echo 1 >debugging; echo 2 >feature")
    follower = await reviewer.done(f"rm debugging; {more}", after=[first.id])
    squash(repo, first)

    await reviewer.refresh()
    assert (await stack.get(follower)).changes.review_state == REVIEW_STATE_UNREVIEWED
    await reviewer.merge(follower)

    assert files_at(repo, "main") - {"own"} == {"README", "feature"}


@slow
async def test_a_squash_counts_down_a_chain_and_after_the_base_has_gone_on(stack, reviewer):
    repo = stack.make_repository()
    first = await reviewer.done(
        "echo 1 >debugging; echo 2 >feature; echo 3 >edited; echo 4 >README"
    )
    second = await reviewer.done("rm debugging; echo hello >README", after=[first.id])
    third = await reviewer.done("echo third >edited", after=[second.id])
    commit(Path(first.worktree), {"late": "1"})
    await reviewer.refresh()
    squash(repo, first)
    commit(repo, {"feature": "better\n"})

    await reviewer.merge(third)

    files = {name: (repo / name).read_text() for name in files_at(repo, "main")}
    assert files == {"README": "hello\n", "feature": "better\n", "edited": "third\n", "late": "1"}


@slow
async def test_deleting_what_the_base_changed_after_the_squash_is_a_conflict(stack, reviewer):
    repo = stack.make_repository()
    first = await reviewer.done("echo 1 >debugging")
    follower = await reviewer.done("rm debugging; touch own", after=[first.id])
    squash(repo, first)
    commit(repo, {"debugging": "needed\n"})

    with refused("FAILED_PRECONDITION", "conflicts with main in debugging"):
        await reviewer.merge(follower)


@slow
@pytest.mark.parametrize("order", [1, -1])
async def test_a_task_after_a_squashed_one_and_its_undoer_starts_undone(stack, reviewer, order):
    repo = stack.make_repository()
    first = await reviewer.done("echo 1 >debugging; echo 2 >feature")
    second = await reviewer.done("rm debugging; touch own", after=[first.id])
    squash(repo, first)
    await reviewer.refresh()

    third = await reviewer.done("true", after=[first.id, second.id][::order])

    assert files_at(repo, third.branch) == {"README", "feature", "own"}


def add_submodule(repo, source, path):
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(source), path)
    git(repo, "commit", "-qm", f"Add {path}")


@slow
async def test_a_merge_moves_the_checkouts_submodules_along(stack, reviewer, tmp_path):
    repo, library = stack.make_repository(), make_repository(tmp_path / "library")
    add_submodule(repo, library, "lib")
    add_submodule(repo / "lib", library, "deep")
    git(repo, "commit", "-qam", "Move lib")
    add_submodule(repo, library, "upstream")
    newer = commit(library, {"newer": "1"})
    stack.environment["GIT_ALLOW_PROTOCOL"] = "file"
    task = await reviewer.done("touch lib/own lib/deep/own; git -C upstream pull -q origin main")

    await reviewer.merge(task)

    assert (repo / "lib/own").exists() and (repo / "lib/deep/own").exists()
    assert git(repo / "upstream", "rev-parse", "HEAD") == newer
    assert git(repo, "status", "--porcelain") == ""


@slow
@pytest.mark.parametrize("change", [write, commit])
async def test_a_submodule_with_the_users_own_work_stays(stack, reviewer, tmp_path, change):
    repo = stack.make_repository()
    add_submodule(repo, make_repository(tmp_path / "library"), "lib")
    task = await reviewer.done("echo task >lib/README")
    change(repo / "lib", {"README": "mine"})
    before = git(repo / "lib", "rev-parse", "HEAD")

    assert (await reviewer.merge(task)).changes.review_state == REVIEW_STATE_MERGED

    assert git(repo / "lib", "rev-parse", "HEAD") == before
    assert (repo / "lib/README").read_text() == "mine"
