"""A followed branch meets its target as the forge has it, and other people's pushes."""

from shiftboss.scheduler.v1.machines_pb2 import DrainMachineRequest
from shiftboss.scheduler.v1.machines_pb2_grpc import MachineServiceStub
from tests.following.followers import number, on_both, slow
from tests.support.repositories import commit, files_at, git, write
from tests.support.stack import MACHINE

RESOLVES = "edit code first\nlater edit code both"


def check_merged(stack, task, head, first, tip):
    assert git(stack.directory, "show", f"{head}:code") == "both"
    assert git(stack.directory, "rev-list", "--parents", "-1", head).split()[1:] == [first, tip]
    assert "theirs" in files_at(stack.directory, head)
    assert (task.changes.head_commit, task.changes.file_count) == (head, 1)


@slow
@on_both
async def test_a_conflict_with_the_forges_target_is_merged_and_resolved(stack, follower, hosted):
    task = await follower.opened(RESOLVES)
    first, local = task.changes.head_commit, git(stack.directory, "rev-parse", "main")

    tip = hosted.commit("main", {"code": "other\n", "theirs": "x\n"})
    task = await follower.after_round(task)

    check_merged(stack, task, follower.head(task), first, tip)
    assert git(stack.directory, "rev-parse", "main") == local
    await follower.refresh()
    assert not (await stack.get(task)).changes.conflicting_paths
    hosted.merge(number(task))
    await follower.torn_down(task)


@slow
async def test_a_forks_branch_merges_upstream_and_keeps_what_it_published(stack, follower, hosted):
    git(stack.directory, "remote", "rename", "origin", "upstream")
    git(stack.directory, "remote", "add", "origin", hosted.fork("acme").push_url)
    commit(stack.directory, {"unpushed": "x\n"})
    task = await follower.opened(RESOLVES)
    first = task.changes.head_commit

    tip = hosted.commit("main", {"code": "other\n", "theirs": "x\n"})
    task = await follower.after_round(task)

    check_merged(stack, task, follower.head(task), first, tip)
    assert "unpushed" in files_at(stack.directory, follower.head(task))


@slow
async def test_a_stack_takes_in_the_fix_below_it(stack, follower):
    lower = await follower.opened("edit code low")
    upper = await follower.opened(RESOLVES, follow=True, after=[lower.id])
    first = upper.changes.head_commit

    follower.comment(lower, "edit code other\nedit theirs x")
    upper = await follower.after_round(upper)

    check_merged(stack, upper, follower.head(upper), first, follower.head(lower))


@slow
async def test_the_target_reaches_another_machine(stack, host, follower, hosted, other_machine):
    machines = MachineServiceStub(host.link("scheduler").channel)
    await machines.DrainMachine(DrainMachineRequest(name=MACHINE))
    task = await follower.opened(RESOLVES)
    first = task.changes.head_commit

    tip = hosted.commit("main", {"code": "other\n", "theirs": "x\n"})
    task = await follower.after_round(task)

    assert task.machine == "attic"
    check_merged(stack, task, follower.head(task), first, tip)


@slow
async def test_someone_elses_commit_is_neither_run_nor_overwritten(stack, follower, hosted):
    task = await follower.opened()
    theirs = hosted.commit(task.branch, {"theirs": "x\n"})
    follower.comment(task, "edit code second")

    task = await follower.held(task, "someone else has pushed to")

    assert (task.run_count, follower.head(task)) == (1, theirs)
    assert "theirs" not in files_at(stack.directory, task.branch)
    git(task.worktree, "pull", "-q", "--no-rebase", "origin", task.branch)
    await follower.pr(task)
    task = await follower.after_round(task)
    assert git(stack.directory, "rev-parse", f"{follower.head(task)}^") == theirs


@slow
async def test_a_merge_of_the_target_is_taken_in_unless_it_adds_something(
    stack, follower, hosted, tmp_path
):
    task = await follower.opened()
    git(tmp_path, "clone", "-q", "-b", task.branch, hosted.push_url, "clone")
    clone = tmp_path / "clone"

    def update_branch(name, **smuggled):
        hosted.commit("main", {name: "x\n"})
        git(clone, "pull", "-q", "--ff-only")
        git(clone, "merge", "-q", "--no-commit", "origin/main")
        write(clone, smuggled)
        git(clone, "commit", "-qam", "Update the branch")
        git(clone, "push", "-q")
        return git(clone, "rev-parse", "HEAD")

    merge = update_branch("theirs")
    follower.comment(task, "edit code second")
    task = await follower.after_round(task)
    assert git(stack.directory, "rev-parse", f"{follower.head(task)}^") == merge
    assert task.changes.file_count == 1

    follower.comment(task, f"wait {tmp_path / 'go'}\nedit fix x")
    await stack.running(task)
    update_branch("meanwhile")
    (tmp_path / "go").touch()
    task = await follower.after_round(task, 2)
    assert {"fix", "meanwhile"} <= files_at(stack.directory, follower.head(task))
    assert task.changes.file_count == 2

    update_branch("more", code="smuggled\n")
    await follower.held(task, "someone else has pushed to")
    assert git(stack.directory, "show", f"{task.branch}:code") == "second"
