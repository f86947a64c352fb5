"""A rewind takes a task's work, and all that is said of it, back to the start of a turn."""

import asyncio
from pathlib import Path

import pytest
from google.protobuf.field_mask_pb2 import FieldMask

from shiftboss.scheduler.v1 import flag_pb2, review_pb2, scheduler_pb2, task_pb2, work_pb2
from shiftboss_cli.render.merges import was_refused
from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.repo_ops import rewinds
from shiftboss_runner.repos.merging import switching
from tests.runner.repo_ops import Reviewer
from tests.runner.reviewers import APPROVE, add_reviewer, reviewed
from tests.runner.rewinding import (
    after_turns,
    answered,
    changed,
    in_one_run,
    review,
    rewind,
    rewound,
    turns,
)
from tests.runner.scripts import begin, prompts
from tests.support.checks import eventually, refused
from tests.support.repositories import (
    add_origin,
    branches,
    commit,
    files_at,
    git,
    make_repository,
    write,
)

slow = pytest.mark.slow
SUCCEEDED, CANCELLED = task_pb2.TASK_STATE_SUCCEEDED, task_pb2.TASK_STATE_CANCELLED
COMMIT = "git add -A && git commit -qm"


@pytest.fixture
def repo(stack):
    return stack.make_repository({"a": "old\n", ".gitignore": "*.local\n"})


async def undone_texts(stack, task, *expected):
    async def probe():
        said = [item for item in await stack.items(task, "assistant") if item.undone]
        return tuple(item.assistant.text for item in said) == expected

    await eventually(probe)


async def test_the_last_turn_goes_as_shown_and_comes_back(stack, reviewer, repo):
    first = await after_turns(stack, "edit a one\nsay First.", check="test ! -e bad")
    last = await answered(stack, first, "edit a two\nedit bad 1\nsay Second.")
    worktree = Path(last.worktree)
    write(worktree, {"mine": "a person's\n"})
    assert last.failure_code == task_pb2.FAILURE_CODE_CHECK_FAILED

    shown = await rewind(reviewer, last, validate_only=True)

    assert [(f.path, f.deleted) for f in shown.effect.files] == [
        *(("a", False), ("bad", True), ("mine", True))
    ]
    assert (shown.undone_turns, shown.state, shown.effect.commit_count) == ([2], SUCCEEDED, 1)
    assert git(worktree, "status", "--porcelain") == "?? mine"

    done = await rewind(reviewer, last, etag=shown.etag, request_id="once")

    assert await rewind(reviewer, last, request_id="once") == done
    assert (done.effect, done.own_turn) == (shown.effect, 3)
    task = await stack.get(last)
    for name in ("state", "changes", "check_result", "last_message", "end_reason", "failure_code"):
        assert getattr(task, name) == getattr(first, name)
    assert (await review(reviewer, task)).ready
    assert (worktree / "a").read_text() == "one" and not git(worktree, "status", "--porcelain")
    assert files_at(repo, done.effect.kept_branch) == {".gitignore", "a", "bad", "mine"}
    assert [turn.undone for turn in await turns(reviewer, task)] == [False, True, False]

    back = await rewind(reviewer, task, done.own_turn)

    task = await stack.get(task)
    assert (back.restored_turns, changed(repo, task)) == ([2], ["a", "bad", "mine"])
    assert not (await review(reviewer, task)).ready
    assert done.effect.kept_branch not in branches(repo)


@slow
async def test_the_agent_is_told_once_and_the_conversation_shows_it(stack, reviewer, repo):
    task = await after_turns(stack, "say One.", "say Two.")

    await rewind(reviewer, task)

    await undone_texts(stack, task, "Two.")
    await answered(stack, task, "say Three.")
    task = await answered(stack, task, "say Four.")
    *_, told, later = prompts(stack, task)
    assert "is undone" in told and "say Two." in told
    assert later == "say Four."

    await rewind(reviewer, task, 3)

    undone = await eventually(lambda: _said(stack, task, "Four."))
    assert "Three." in "".join(undone) and "Two." not in undone


async def _said(stack, task, wanted):
    undone = [item.assistant.text for item in await stack.items(task, "assistant") if item.undone]
    return wanted in undone and undone


@slow
async def test_uncommitted_work_comes_back_unchecked_and_without_what_is_no_work(stack, reviewer):
    settings = 'copy = [".env"]\nset_up = "echo made > generated"\ncheck = "true"\n'
    repo = stack.make_repository({".shiftboss.toml": settings, ".gitignore": "*.local\n"})
    write(repo, {".env": "KEY=a-long-secret-value\n"})
    first = ["edit one 1", f"run git add -f .env && {COMMIT} One", "edit new 1"]
    second = "run git rm -q --cached .env; git reset -q --hard main; rm new; touch two"
    task = await in_one_run(stack, first, second)

    task = await rewound(reviewer, task)

    assert changed(repo, task) == ["new", "one"]
    assert git(repo, "log", "--glob=refs/shiftboss/*/turns/*", "--", ".env", "generated") == ""
    assert all(Path(task.worktree, name).exists() for name in (".env", "generated", "new"))
    found = await review(reviewer, task)
    assert (task.state, found.ready, task.HasField("check_result")) == (CANCELLED, False, False)
    assert flag_pb2.FLAG_KIND_UNCHECKED in [flag.kind for flag in found.flags]


@slow
async def test_work_that_changed_since_it_was_shown_stays(stack, reviewer, repo):
    task = await after_turns(stack, "edit a one")
    shown = await rewind(reviewer, task, validate_only=True)
    write(Path(task.worktree), {"a": "mine"})

    with refused("ABORTED", "has changed since"):
        await rewind(reviewer, task, etag=shown.etag)

    assert Path(task.worktree, "a").read_text() == "mine" and len(await turns(reviewer, task)) == 1


@slow
async def test_files_that_only_the_later_work_ignored_are_never_committed(stack, reviewer, repo):
    hide = "run echo out/ >> .gitignore; mkdir out; touch out/key :odd.local"
    task = await after_turns(stack, "edit one 1", hide)

    done = await rewind(reviewer, task)

    task = await answered(stack, task, "edit three 1")
    assert (done.effect.moved_paths, changed(repo, task)) == (["out/key"], ["one", "three"])
    assert Path(f"{task.worktree}.copies/ignored-1/out/key").exists()
    assert Path(task.worktree, ":odd.local").exists()


@slow
@pytest.mark.parametrize("merger", ["agent", "shiftboss"])
async def test_a_base_that_was_merged_in_goes_with_its_turn(stack, reviewer, repo, merger):
    first = await after_turns(stack, "edit a ours\\n\nlater run true")
    tip = commit(repo, {"a": "theirs\n", "new": "1\n"})
    if merger == "agent":
        task = await answered(stack, first, "run git merge -q --no-edit -X ours main")
    else:
        await reviewer.reviews.SendBackTask(review_pb2.SendBackTaskRequest(id=first.id))
        task = await stack.ended(first)
        assert task.changes.unresolved_paths == ["a"]
    assert task.changes.start_commit == tip

    task = await rewound(reviewer, task)

    changes = task.changes
    assert (changes.start_commit, changed(repo, task)) == (first.changes.start_commit, ["a"])
    assert (changes.conflicting_paths, changes.unresolved_paths) == (["a"], [])

    again = await rewound(reviewer, task, 3)

    assert (again.changes.start_commit, changed(repo, again)) == (tip, ["a"])
    assert again.changes.unresolved_paths == ["a"] * (merger == "shiftboss")


@slow
async def test_a_half_done_merge_comes_back_as_a_conflict(stack, reviewer, repo):
    move_base = f"run cd {repo} && echo theirs > a && touch new && {COMMIT} Theirs"
    first = ["edit a ours\\n", f"run {COMMIT} Ours", move_base, "run git merge main"]
    task = await in_one_run(stack, first, f"edit a both\nrun {COMMIT} Merged")

    task = await rewound(reviewer, task)

    assert (changed(repo, task), task.changes.unresolved_paths) == (["a"], ["a"])


@slow
async def test_uncommitted_work_in_a_submodule_comes_back(stack, reviewer, repo, tmp_path):
    library = make_repository(tmp_path / "library")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "lib")
    git(repo, "commit", "-qm", "Add a library")
    task = await in_one_run(stack, ["edit lib/own one"], "edit lib/own two\nedit lib/more 1")

    task = await answered(stack, await rewound(reviewer, task), "say Fine.")

    inner = Path(task.worktree, "lib")
    assert (inner / "own").read_text() == "one" and not (inner / "more").exists()


@slow
async def test_a_verdict_and_denials_go_back_with_their_work(unstarted, host):
    add_reviewer(unstarted, "second", APPROVE)
    await unstarted.start()
    stack, reviewer = unstarted, Reviewer(unstarted, host)
    stack.make_repository()
    script = ("edit one 1", "ask rm -rf /nowhere")
    options = {"reviewer": "second", "unattended": True, "access": task_pb2.ACCESS_EDIT}
    first = await reviewed(reviewer, await begin(stack, *script, **options))
    await stack.send(first, "edit two 1")
    last = await reviewed(reviewer, first)
    assert first.denials and not last.denials and last.agent_review != first.agent_review

    task = await rewound(reviewer, last)

    assert (task.agent_review, task.denials) == (first.agent_review, first.denials)


@slow
async def test_what_others_have_is_never_undone(stack, reviewer, repo, tmp_path):
    add_origin(repo, tmp_path / "origin")
    task = await after_turns(stack, "edit one 1")
    early = await reviewer.done("touch early", after=[task.id])
    task = await answered(stack, task, "edit two 1")
    git(repo, "push", "-q", "origin", task.branch)
    task = await answered(stack, task, "edit three 1")
    late = await reviewer.done("touch late", after=[task.id])

    with refused("FAILED_PRECONDITION", f"Task {late.id} builds on", f"archive {late.id}`"):
        await rewind(reviewer, task)
    await reviewer.archive(late)
    assert changed(repo, await rewound(reviewer, task)) == ["one", "two"]
    with refused("FAILED_PRECONDITION", "is pushed"):
        await rewind(reviewer, task)

    await reviewer.merge(early)
    with refused("FAILED_PRECONDITION", "is merged", "shiftboss revert"):
        await rewind(reviewer, task)
    await reviewer.torn_down(task)
    task = await answered(stack, task, "edit four 1")
    with refused("FAILED_PRECONDITION", "was merged after turn 2"):
        await rewind(reviewer, task, 2)
    assert changed(repo, await rewound(reviewer, task)) == []
    assert {"one", "two", "early"} <= files_at(repo, "main")


@slow
async def test_work_that_was_merged_by_hand_is_refused(stack, reviewer, repo):
    task = await after_turns(stack, "edit one 1", "edit two 1")
    git(repo, "merge", "-q", f"{task.branch}^")

    with refused("FAILED_PRECONDITION", "main has work of task"):
        await rewind(reviewer, task, 1)


@slow
async def test_only_a_finished_agent_in_a_worktree_is_rewound(stack, reviewer, repo, tmp_path):
    in_place = await after_turns(stack, "edit a mine", checkout=work_pb2.CHECKOUT_IN_PLACE)
    running = await stack.running(await begin(stack, f"wait {tmp_path}/never"))

    with refused("FAILED_PRECONDITION", "works in place"):
        await rewind(reviewer, in_place)
    with refused("FAILED_PRECONDITION", "is a command"):
        await rewind(reviewer, await stack.run("true"))
    with refused("FAILED_PRECONDITION", "is running", "shiftboss cancel"):
        await rewind(reviewer, running)
    await stack.cancel(running)
    with refused("NOT_FOUND", "has no turn 2"):
        await rewind(reviewer, running, 2)
    assert (repo / "a").read_text() == "mine"


@slow
async def test_a_retry_that_a_rewind_holds_up_changes_no_option(stack, reviewer, repo, monkeypatch):
    task = await after_turns(stack, "edit one 1", check="false", max_check_retries=0)
    moved = asyncio.Event()

    async def never(*_):
        moved.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(switching, "_check_out", never)
    call = reviewer.reviews.RewindTask(review_pb2.RewindTaskRequest(id=task.id))
    await moved.wait()
    call.cancel()

    retry = {"options": {"max_retries": 3}}
    request = scheduler_pb2.BatchControlTasksRequest(ids=[task.id], retry=retry)
    [outcome] = (await stack.scheduler.BatchControlTasks(request)).outcomes

    assert "is being rewound" in outcome.refusal
    assert (outcome.task.max_retries, outcome.task.agent_conversation_id) == (
        0,
        task.agent_conversation_id,
    )


@slow
async def test_a_rewind_outlasts_restarts_and_nothing_goes_on_meanwhile(
    stack, reviewer, repo, monkeypatch
):
    first = await after_turns(stack, "edit one 1", check="true")
    task = await answered(stack, first, "edit two 1")
    moved = asyncio.Event()

    async def never(*_):
        moved.set()
        await asyncio.Event().wait()

    with monkeypatch.context() as patched:
        patched.setattr(switching, "_check_out", never)
        call = reviewer.reviews.RewindTask(review_pb2.RewindTaskRequest(id=task.id))
        await moved.wait()
        call.cancel()
        await stack.stop("runner")
    await stack.restart("scheduler")

    async def is_held():
        return (await review(reviewer, task)).hold == "is being rewound"

    await eventually(is_held)
    with refused("FAILED_PRECONDITION", "is being rewound"):
        await stack.send(task, "say Hello.")
    with refused("FAILED_PRECONDITION", "is being rewound"):
        await reviewer.merge(task)
    await stack.start("runner")

    task = await reviewer.once(task, lambda now: not now.rewind.pending)
    assert (task.changes, len(await turns(reviewer, task))) == (first.changes, 3)
    assert not Path(task.worktree, "two").exists()


@slow
async def test_a_rewind_that_fails_leaves_no_trace(stack, reviewer, repo, monkeypatch):
    before = await after_turns(stack, "edit one 1")

    async def fail(*_):
        raise FailedPrecondition("The disk is gone.")

    monkeypatch.setattr(rewinds, "_move", fail)
    with refused("FAILED_PRECONDITION", "The disk is gone."):
        await rewind(reviewer, before)

    task = await stack.get(before)
    assert (task.state, task.changes, task.rewind.pending) == (SUCCEEDED, before.changes, False)
    assert len(await turns(reviewer, task)) == 1


@slow
@pytest.mark.parametrize("edited", [False, True])
async def test_another_machine_goes_on_from_the_rewound_work(stack, reviewer, repo, join, edited):
    await join("mini")
    hide = "run echo key >> .gitignore; touch key two"
    task = await in_one_run(stack, ["edit one 1"], hide, pinned_machine="mini")
    if edited:
        write(Path(task.worktree), {"mine": "1"})

    task = await rewound(reviewer, task)

    assert changed(repo, task) == ["one"]
    await eventually(lambda: not Path(task.worktree, "two").exists())
    task = await answered(stack, task, "edit three 1")
    await eventually(lambda: git(repo, "rev-parse", task.branch) == task.changes.head_commit)
    assert changed(repo, task) == ["one", "three"]
    assert "two" in files_at(repo, f"{task.branch}-undone")
    assert not edited or "mine" in files_at(repo, f"{task.branch}-from-mini")


@slow
async def test_the_later_work_outlasts_a_merge_and_goes_with_a_deletion(stack, reviewer, repo):
    task = await after_turns(stack, "edit one 1", "edit two 1")
    kept = (await rewind(reviewer, task)).effect.kept_branch

    await reviewer.merge(task)
    await reviewer.torn_down(task)

    assert "two" in files_at(repo, kept) - files_at(repo, "main")
    assert git(repo, "for-each-ref", "refs/shiftboss/*/turns/*", "refs/shiftboss/*/rewinds/*") == ""

    await stack.scheduler.DeleteTask(scheduler_pb2.DeleteTaskRequest(id=task.id))

    await eventually(lambda: git(repo, "for-each-ref", "--format=%(refname)") == "refs/heads/main")


@slow
async def test_a_turn_that_was_cancelled_is_not_taken_up_again(stack, reviewer, repo):
    task = await after_turns(stack, "edit one 1")
    await stack.send(task, "say Begun.\nedit two 1\nwait never")
    await eventually(Path(task.worktree, "two").exists)
    await stack.cancel(task)
    await stack.ended(task)

    task = await answered(stack, await rewound(reviewer, task), "say Next.")

    _, _, told = prompts(stack, task)
    assert "is undone" in told and "interrupted" not in told and told.endswith("say Next.")
    assert changed(repo, task) == ["one"]


@slow
async def test_a_new_conversation_gets_only_the_messages_that_stand(stack, reviewer, repo):
    task = await after_turns(stack, "say One.", "say Two.", "say Three.", "say Four.")
    await rewind(reviewer, task, 3)
    await rewind(reviewer, task, 4)
    (stack.user_home / ".scripted-agent" / task.agent_conversation_id).unlink()

    task = await answered(stack, task, "say Five.")

    [told] = prompts(stack, task)
    assert "> say Two.\n\n> say Three.\n\n" in told and "> say Four." not in told


@slow
async def test_a_check_that_came_with_the_message_has_not_passed_before_it(stack, reviewer, repo):
    task = await after_turns(stack, "edit one 1", check="true")
    options, mask = task_pb2.Task(check="test -e two"), FieldMask(paths=["check"])
    await stack.send(task, "edit two 1", options=options, update_mask=mask)
    assert (await stack.ended(task)).check_result.passed

    task = await rewound(reviewer, task)

    assert (task.state, task.HasField("check_result")) == (CANCELLED, False)


@slow
async def test_a_plan_is_approved_anew_once_its_turn_is_undone(stack, reviewer, repo):
    task = await stack.asking(await begin(stack, "say A plan.", plan_only=True))
    await stack.approve(task)
    await stack.ended(task)

    await stack.send(await rewound(reviewer, task), "say Another plan.")

    assert "Another plan." in (await stack.asking(task)).pending_approval.detail


@slow
async def test_the_merge_queue_holds_its_task_and_a_refusal_goes_with_its_work(
    stack, reviewer, repo, tmp_path
):
    task = await after_turns(stack, "edit one 1", "edit bad 1")
    gate = tmp_path / "gate"
    check = f"until test -e {gate}; do sleep 0.02; done; test ! -e bad"
    commit(repo, {".shiftboss.toml": f'check = "{check}"\n'})
    await reviewer.reviews.MergeTask(review_pb2.MergeTaskRequest(id=task.id, no_wait=True))

    with refused("FAILED_PRECONDITION", "is in the merge queue"):
        await rewind(reviewer, task)
    gate.touch()
    assert was_refused(await reviewer.out_of_queue(task))

    assert not was_refused(await rewound(reviewer, task))
    assert was_refused(await rewound(reviewer, task, 3))


@slow
async def test_a_rewind_of_all_the_work_is_taken_back_after_an_archive(stack, reviewer, repo):
    task = await after_turns(stack, "edit one 1")
    done = await rewind(reviewer, task)
    await reviewer.archive(task)

    assert "one" in files_at(repo, done.effect.kept_branch)
    with refused("FAILED_PRECONDITION", "shiftboss unarchive"):
        await rewind(reviewer, task, done.own_turn)
    await reviewer.unarchive(task)

    task = await rewound(reviewer, task, done.own_turn)

    assert (task.state, changed(repo, task)) == (SUCCEEDED, ["one"])


@slow
async def test_an_ignored_file_in_the_place_of_an_earlier_one_is_kept(stack, reviewer, repo):
    hide = "run git rm -q --cached a; echo a >> .gitignore; echo mine > a"
    task = await after_turns(stack, "edit one 1", hide)

    await rewind(reviewer, task)

    [kept] = Path(f"{task.worktree}.copies").glob("*/a")
    assert (kept.read_text(), Path(task.worktree, "a").read_text()) == ("mine\n", "old\n")


@slow
async def test_a_message_that_was_never_taken_is_withdrawn_first(stack, reviewer, repo):
    task = await stack.running(await begin(stack, "edit one 1", "wait go.local", "stop refusal"))
    await stack.send(task, "say Later.")
    Path(task.worktree, "go.local").touch()
    assert (await stack.ended(task)).queued_message_count == 1

    with refused("FAILED_PRECONDITION", "A message still waits"):
        await rewind(reviewer, task)
