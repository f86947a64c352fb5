"""What happens in the midst of a landing: the user acts, or the runner stops."""

import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

from shiftboss.scheduler.v1.merge_pb2 import MERGE_STATE_LANDED, MERGE_STYLE_SQUASH
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.repo_ops.merges import landing
from shiftboss_runner.repo_ops.merges.overwrites import UserFiles
from shiftboss_runner.repos import resetting
from tests.support.checks import eventually, refused
from tests.support.repositories import commit, files_at, git, make_repository, write

slow = pytest.mark.slow
MOVING = "--ff-only"
RECORDING = "update-ref -m Shiftboss --stdin"
PLANNING = "status --porcelain -z --no-renames"


def once(stack, words, *, before=":", after=":"):
    """Have the runner's git run commands around its first call that has these words."""
    real, done = shutil.which("git"), stack.bin / "done"
    (stack.bin / "git").unlink()
    (stack.bin / "git").write_text(
        f"""#!/bin/sh
        case "$*" in *"{words}"*) ;; *) exec {real} "$@" ;; esac
        [ -e {done} ] && exec {real} "$@"
        touch {done}; cd {stack.directory}
        ({before}) >&2 </dev/null; {real} "$@"; status=$?; ({after}) >&2 </dev/null; exit $status
        """
    )
    (stack.bin / "git").chmod(0o755)


@pytest.mark.parametrize(
    ("action", "files"),
    [
        pytest.param("git reset -q --hard HEAD^", set(), id="a reset"),
        pytest.param(
            "touch mine; git add mine; git commit -qm Mine",
            {"key", "mine"},
            id="a commit",
            marks=slow,
        ),
        pytest.param("git switch -qc other", {"key"}, id="a switch", marks=slow),
    ],
)
async def test_what_the_user_does_at_the_last_moment_holds(stack, reviewer, action, files):
    repo = stack.make_repository()
    task = await reviewer.done("touch own")
    commit(repo, {"key": "1"})
    once(stack, MOVING, before=action)

    await reviewer.merge(task)

    assert files_at(repo, "main") == {"README", "own", *files}
    assert (repo / "own").exists() == (git(repo, "branch", "--show-current") == "main")
    assert git(repo, "status", "--porcelain") == ""


@slow
async def test_a_base_that_is_not_checked_out_is_compared_and_swapped_too(stack, reviewer):
    repo = stack.make_repository()
    task = await reviewer.done("touch own")
    commit(repo, {"key": "1"})
    git(repo, "switch", "-qc", "other")
    once(stack, "update-ref -m Shiftboss refs/heads/main", before="git branch -f main main^")

    await reviewer.merge(task)

    assert files_at(repo, "main") == {"README", "own"}


@pytest.mark.parametrize(
    ("words", "action", "refusal"),
    [
        (MOVING, "echo mine >a", "UNCOMMITTED_CHANGES"),
        pytest.param(PLANNING, "touch {worktree}/late", "WORK_CHANGED", marks=slow),
    ],
)
async def test_an_entry_that_is_refused_at_the_landing_stops_no_other(
    stack, reviewer, words, action, refusal
):
    repo = stack.make_repository()
    first, second = await reviewer.done("touch a"), await reviewer.done("touch b")
    once(stack, words, before=action.format(worktree=first.worktree))

    first, second = await reviewer.merge_all(first, second)

    assert (first.merge.refusal_code, second.merge.state) == (refusal, MERGE_STATE_LANDED)
    assert files_at(repo, "main") == {"README", "b"}
    await reviewer.refresh()
    assert not (await stack.get(first)).changes.merge_commit


@slow
@pytest.mark.parametrize(
    ("action", "words"),
    [("git bisect start", "git bisect reset"), ("touch .git/index.lock", ".git/index.lock.")],
)
async def test_a_checkout_that_has_become_busy_is_left_alone(stack, reviewer, action, words):
    repo = stack.make_repository()
    task = await reviewer.done("touch own")
    once(stack, PLANNING, after=action)

    [task] = await reviewer.merge_all(task)

    assert task.merge.refusal_code == "CHECKOUT_BUSY" and words in task.merge.reason
    assert files_at(repo, "main") == {"README"}


@pytest.mark.parametrize(
    ("words", "when"),
    [(MOVING, "after"), *(pytest.param(w, "before", marks=slow) for w in (RECORDING, MOVING))],
)
async def test_each_task_lands_once_though_the_runner_stops(stack, reviewer, tmp_path, words, when):
    repo = stack.make_repository()
    first = await reviewer.done("echo 1 >file", title="First")
    second = await reviewer.done("echo 2 >file", title="Second", after=[first.id])
    once(stack, words, **{when: f"touch {tmp_path}/reached; sleep 600"})
    await reviewer.merge(second, no_wait=True, options={"style": MERGE_STYLE_SQUASH})
    await eventually((tmp_path / "reached").exists)

    await stack.stop("runner")
    commit(repo, {"mine": "1"}, "Mine")
    await stack.start("runner")

    for task, subject in ((first, "First"), (second, "Second")):
        landed = (await reviewer.out_of_queue(task)).changes.merge_commit
        assert git(repo, "log", "-1", "--format=%s", landed) == subject
    subjects = git(repo, "log", "--format=%s", "main").split()
    assert sorted(subjects) == ["Begin", "First", "Mine", "Second"]
    assert git(repo, "status", "--porcelain") == ""


@slow
async def test_a_chain_costs_the_same_number_of_processes_for_each_task(stack, reviewer, tmp_path):
    repo, calls = stack.make_repository(), tmp_path / "calls"
    (stack.bin / "git").unlink()
    write(stack.bin, {"git": f'#!/bin/sh\necho >>{calls}\nexec {shutil.which("git")} "$@"\n'})
    (stack.bin / "git").chmod(0o755)
    counts = {}
    for length in (3, 12):
        chain = []
        for n in range(length):
            after = [task.id for task in chain[-1:]]
            chain.append(await reviewer.done(f"touch {length}-{n}", after=after))
        commit(repo, {f"later-{length}": "1"})
        calls.write_text("")

        await reviewer.merge(chain[-1])

        for task in chain:
            await reviewer.torn_down(task)
        counts[length] = len(calls.read_text())
    assert len(files_at(repo, "main")) == 18
    assert counts[12] <= 4 * counts[3], counts


async def test_history_that_was_rewritten_in_the_queue_does_not_land(stack, reviewer):
    repo = stack.make_repository()
    leak = "touch key own; git add .; git commit -qm One; git rm -q key; git commit -qm Two"
    task = await reviewer.done(leak)
    squash = f"cd {task.worktree}; git reset -q --soft HEAD~2; git commit -qm Clean"
    once(stack, PLANNING, after=squash)

    await reviewer.merge(task)

    assert files_at(repo, "main") == {"README", "own"}
    assert git(repo, "log", "--full-history", "main", "--", "key") == ""


async def test_a_landing_reports_no_paths(stack, reviewer, monkeypatch):
    stack.make_repository()
    steps, report = [], landing._report

    async def noted(item):
        await report(item)
        steps.append(item.step)

    monkeypatch.setattr(landing, "_report", noted)

    await reviewer.revert(await reviewer.merge(await reviewer.done("touch own")))

    statuses = [step.branch_status for step in steps]
    assert [(one.changes.file_count, list(one.paths)) for one in statuses] == [(1, [])] * 2


async def test_what_the_queue_landed_on_a_tasks_branch_is_not_late(stack, reviewer):
    stack.make_repository()
    first = await reviewer.done("touch a")
    await reviewer.merge(await reviewer.done("touch b", base=first.branch))
    commit(Path(first.worktree), {"by-hand": "1"})

    with refused("FAILED_PRECONDITION", "since it ended, in by-hand;"):
        await reviewer.merge(first)


@pytest.mark.parametrize("ignores_case", [True, False])
async def test_a_rename_of_only_the_case_overwrites_and_deletes_nothing(tmp_path, ignores_case):
    repo = make_repository(tmp_path / "repo", {"Src/file": "1"})
    old, checkout = git(repo, "rev-parse", "HEAD"), Git(repo, {})
    git(repo, "mv", "Src", "src")
    git(repo, "commit", "-qm", "Rename")
    git(repo, "config", "core.ignoreCase", str(ignores_case))
    # As where case is ignored, the other name leads to a file too.
    write(repo, {"Src/file": "1", "Src/built": "1"})
    files = await UserFiles.read(checkout)

    with nullcontext() if ignores_case else pytest.raises(FailedPrecondition, match="Src/file"):
        await files.admit(Task(id="1"), "HEAD", old)
    await resetting.switch(checkout, old, "HEAD")

    assert (repo / "Src/built").exists() == ignores_case
