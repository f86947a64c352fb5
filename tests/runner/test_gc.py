"""`gc` and teardowns remove what holds no unlanded work, and nothing else."""

from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import storage_pb2, work_pb2
from shiftboss.scheduler.v1.machines_pb2 import DrainMachineRequest
from shiftboss.scheduler.v1.machines_pb2_grpc import MachineServiceStub
from shiftboss.scheduler.v1.scheduler_pb2 import DeleteTaskRequest, SendMessageRequest
from shiftboss.scheduler.v1.storage_pb2_grpc import StorageServiceStub
from shiftboss_common.contracts.task_states import is_merged
from tests.runner.merge_checks import CheckedProject
from tests.support.checks import eventually
from tests.support.occupants import occupant
from tests.support.repositories import branches, commit, git, write

slow = pytest.mark.slow


@pytest.fixture
def gc(stack, host):
    stub = StorageServiceStub(host.link("scheduler").channel)
    return lambda **fields: stub.CollectGarbage(storage_pb2.CollectGarbageRequest(**fields))


def refs(repo):
    return git(repo, "for-each-ref", "--format=%(refname)", "refs/shiftboss/").split()


def names(items):
    return {item.name for item in items}


def reasons(response):
    return {item.name: item.reason for item in response.kept}


def prune(repo):
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "-q", "--prune=now")


async def test_a_task_that_changed_nothing_leaves_nothing(stack, reviewer):
    repo = stack.make_repository()
    task = await reviewer.done("true")

    await reviewer.archive(task)

    assert (branches(repo), refs(repo)) == ({"main"}, [])
    assert (await reviewer.diff(task)).patch == ""
    assert git((await reviewer.unarchive(task)).worktree, "branch", "--show-current") == task.branch


@slow
async def test_a_branch_that_another_task_is_based_on_stays(stack, reviewer, gc):
    repo = stack.make_repository()
    task = await reviewer.done("true")
    other = await reviewer.done("true", base=task.branch)

    await reviewer.archive(task)

    assert reasons(await gc())[task.branch] == "another task builds on it"
    await reviewer.archive(other)
    await gc()
    assert branches(repo) == {"main"} and (await stack.get(other)).base == "main"


@slow
@pytest.mark.parametrize("how", ["queue", "merge", "--squash"])
async def test_one_ref_serves_diff_revert_and_merging_again(stack, reviewer, gc, how):
    repo = stack.make_repository()
    task = await reviewer.done("echo 1 >own; git add own; git commit -qm Own; touch two")
    commit(repo, {"other": "1"})
    if how == "queue":
        await reviewer.merge(task)
    else:
        git(repo, "merge", "--no-commit", "--no-ff" if how == "merge" else how, task.branch)
        git(repo, "commit", "-m", "By hand")
        await reviewer.refresh()
    await reviewer.torn_down(task)

    assert not (await gc(force=True)).removed
    prune(repo)

    assert len(refs(repo)) <= 1 + (how == "queue")
    assert "b/own" in (await reviewer.diff(task)).patch
    await reviewer.revert(task)
    assert not (repo / "own").exists()
    await gc(force=True)
    prune(repo)
    await reviewer.merge(task)
    assert (repo / "own").exists() and (repo / "two").exists()
    await reviewer.torn_down(task)
    assert Path((await reviewer.unarchive(task)).worktree, "own").exists()


@slow
async def test_a_reverted_task_takes_its_work_to_another_machine(stack, reviewer, join, host):
    repo = stack.make_repository()
    task = await stack.run("edit own 1", "scripted")
    await reviewer.torn_down(await reviewer.merge(task))
    await reviewer.revert(task)
    await join("mini")
    machines = MachineServiceStub(host.link("scheduler").channel)
    await machines.DrainMachine(DrainMachineRequest(name=task.machine))

    await stack.scheduler.SendMessage(SendMessageRequest(id=task.id, text="edit more 2"))

    again = await reviewer.once(task, lambda now: now.run_count == 2 and now.HasField("end_time"))
    assert again.machine == "mini"
    await reviewer.merge(task)
    assert (repo / "own").exists() and (repo / "more").exists()


@slow
async def test_only_what_has_landed_goes(stack, reviewer, gc):
    repo = stack.make_repository()
    git(repo, "branch", "mine")
    landed, unlanded, checked_out, waiting = [await reviewer.done(f"touch {n}") for n in "abcd"]
    on_mine = await reviewer.done("true", branch="mine")
    for task in (landed, unlanded, checked_out, on_mine):
        await reviewer.archive(task)
    git(repo, "merge", "--no-edit", landed.branch, checked_out.branch)
    git(repo, "worktree", "add", str(repo.with_name("other")), checked_out.branch)
    foreign = f"refs/shiftboss/{landed.id}-1/"
    git(repo, "update-ref", f"{foreign}head", "main")
    git(repo, "branch", f"shiftboss/{landed.id}-of-another-home")
    before = branches(repo), refs(repo)

    planned = await gc(validate_only=True)
    assert (branches(repo), refs(repo)) == before
    done = await gc()

    assert done.removed == planned.removed and not done.problems
    assert before[0] - branches(repo) == {landed.branch} and f"{foreign}head" in refs(repo)
    assert is_merged(await stack.get(landed))
    why = reasons(done)
    assert why[unlanded.branch] == "it has work that main lacks"
    assert "is checked out in" in why[checked_out.branch]
    assert why[waiting.worktree] == why[waiting.branch] == "its task is not archived"
    assert why[foreign] == "no task of this home has it"
    [worktrees] = [t for t in done.totals if t.kind == storage_pb2.STORED_KIND_WORKTREE]
    assert worktrees.count == 1 and worktrees.size_bytes > 0
    assert not (await gc()).removed


@slow
async def test_a_side_branch_goes_once_it_has_landed(stack, reviewer, gc):
    repo = stack.make_repository()
    task = await reviewer.done("touch own")
    side = git(repo, "commit-tree", "-p", "main", "-m", "Side", "main^{tree}")
    git(repo, "branch", name := f"{task.branch}-unfinished", side)
    git(repo, "update-ref", f"{refs(repo)[0].removesuffix('head')}unfinished/{side}", side)
    await reviewer.torn_down(await reviewer.merge(task))

    assert reasons(await gc())[name] == "it has work that main lacks"
    git(repo, "merge", "--no-edit", name)
    assert name in names((await gc()).removed) and branches(repo) == {"main"}


@slow
async def test_only_a_deleted_tasks_folder_goes_and_only_by_force(stack, reviewer, gc):
    stack.make_repository()
    deleted, archived = await reviewer.done("true"), await reviewer.done("true")
    await stack.scheduler.DeleteTask(DeleteTaskRequest(id=deleted.id))
    await reviewer.archive(archived)
    top = Path(deleted.worktree).parent
    await eventually(lambda: not Path(deleted.worktree).exists())
    write(top, {f"{id}.kept-1/file": "1" for id in (deleted.id, archived.id, 99)})
    doomed = top / f"{deleted.id}.kept-1"

    assert "--yes" in reasons(await gc())[str(doomed)]
    with occupant(cwd=doomed):
        assert "is using it" in reasons(await gc(force=True))[str(doomed)]
    [removed] = (await gc(force=True)).removed

    assert removed.irreversible and removed.name == str(doomed)
    assert {path.name for path in top.iterdir()} == {f"{archived.id}.kept-1", "99.kept-1"}


async def test_an_archived_tasks_kept_files_go_only_by_force(stack, reviewer, gc):
    stack.make_repository()
    archived, other = await reviewer.done("true"), await reviewer.done("touch a")
    await reviewer.torn_down(await reviewer.archive(archived))
    kept = {f"{archived.worktree}.{name}" for name in ("files", "copies")}
    for folder in (*kept, f"{other.worktree}.files"):
        write(Path(folder), {"file": "1"})

    why = reasons(await gc())
    assert all("--yes" in why[folder] for folder in kept)
    removed = (await gc(force=True)).removed

    assert {item.name for item in removed if item.irreversible} == kept
    assert not any(Path(folder).exists() for folder in kept)
    assert Path(f"{other.worktree}.files/file").exists()


@slow
async def test_a_check_worktree_goes_only_when_idle(stack, reviewer, gc, tmp_path):
    project = CheckedProject(stack, reviewer, tmp_path / "journal")
    project.configure(f"touch made.cache; until [ -e {tmp_path}/go ]; do sleep 0.05; done")
    await project.queue(task := await reviewer.done("touch a"))
    await eventually(lambda: any((tree / "made.cache").exists() for tree in project.worktrees()))
    [tree] = (path for path in project.worktrees() if not path.suffix)

    assert reasons(await gc(force=True))[str(tree)] == "a check is running in it"
    (tmp_path / "go").touch()
    await reviewer.torn_down(await project.landed(task))
    with occupant(cwd=tree):
        assert "is using it" in reasons(await gc(force=True))[str(tree)]
    write(tree, {"notes": "1"})
    assert "notes in it has changed" in reasons(await gc(force=True))[str(tree)]
    (tree / "notes").unlink()

    assert str(tree) in names((await gc()).removed) and not tree.exists()
    await project.land("touch b")


@slow
async def test_mirrors_are_measured_and_an_absent_machine_is_named(stack, reviewer, gc, join):
    stack.make_repository()
    mini = await join("mini")
    task = await stack.run("touch a", checkout=work_pb2.CHECKOUT_WORKTREE, pinned_machine="mini")

    done = await gc(force=True)

    kinds = {total.kind for total in done.totals}
    assert {storage_pb2.STORED_KIND_MIRROR, storage_pb2.STORED_KIND_DEPOT} < kinds
    assert reasons(done)[task.worktree] == "its task is not archived" and not done.removed
    await mini.crash()
    [problem] = (await gc()).problems
    assert problem.startswith("mini is away")


async def test_a_task_stops_naming_the_files_that_were_removed(stack, reviewer, gc):
    stack.make_repository({".gitignore": "*.out\n"})
    task = await reviewer.archive(await reviewer.done("touch a.out"))
    await gc()
    assert Path((await stack.get(task)).changes.kept_folder, "a.out").exists()

    await gc(force=True)

    changes = (await stack.get(task)).changes
    assert (changes.kept_folder, changes.ignored_paths) == ("", [])


@slow
async def test_a_mirror_and_a_depot_keep_unlanded_work(stack, reviewer, gc, join):
    repo = stack.make_repository({".gitignore": "*.out\n"})
    mini = await join("mini")
    done = await reviewer.done("touch a a.out", pinned_machine="mini")
    waiting = await reviewer.done("touch b", pinned_machine="mini")
    await reviewer.torn_down(await reviewer.merge(done))
    await eventually(lambda: done.branch not in branches(mini.mirror))

    response = await gc(force=True)

    assert not response.problems
    kinds = {item.kind for item in response.totals}
    assert {storage_pb2.STORED_KIND_MIRROR, storage_pb2.STORED_KIND_DEPOT} <= kinds
    assert f"{done.worktree}.files" in names(response.removed)
    assert not (await stack.get(done)).changes.kept_folder
    assert reasons(response)[waiting.worktree] == "its task is not archived"
    [depot] = stack.home.path.glob("depots/*.git")
    assert git(depot, "for-each-ref", "--points-at", waiting.changes.head_commit)
    await reviewer.merge(waiting)
    assert (repo / "b").exists()
