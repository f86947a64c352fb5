"""The history that a merge writes, with real git."""

from pathlib import Path

import pytest

from shiftboss.scheduler.v1.merge_pb2 import MERGE_STYLE_REBASE, MERGE_STYLE_SQUASH
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_runner.repos.saving import commit_messages
from tests.support.repositories import branches, commit, files_at, git

slow = pytest.mark.slow
AUTHOR = "--author='Agent <agent@example.com>'"
TWO_COMMITS = "; ".join(f"touch {n}; git add {n}; git commit -qm 'Add {n}' {AUTHOR}" for n in "ab")
TRAILERS = "%(trailers:key=Shiftboss-Task,valueonly,separator=%x2C)"


def log(repo, since, shape=f"%s|{TRAILERS}"):
    return git(repo, "log", "--topo-order", f"--format={shape}", f"{since}..main").splitlines()


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        ("merge", ["Ada|Two files|1", "Agent|Add b|", "Agent|Add a|"]),
        ("rebase", ["Agent|Add b|1", "Agent|Add a|1"]),
        ("squash", ["Ada|Two files|1"]),
    ],
)
async def test_the_projects_style_shapes_the_history(stack, reviewer, style, expected):
    repo = stack.make_repository({".shiftboss.toml": f'merge_style = "{style}"'})
    task = await reviewer.done(TWO_COMMITS, title="Two files")
    before = commit(repo, {"later": "1"})

    merged = await reviewer.torn_down(await reviewer.merge(task))

    assert log(repo, before, f"%an|%s|{TRAILERS}") == expected
    assert merged.changes.merge_commit == git(repo, "rev-parse", "main")
    assert files_at(repo, "main") == {".shiftboss.toml", "a", "b", "later"}
    assert branches(repo) == {"main"}


async def test_a_squash_tells_of_the_work_in_the_agents_words(stack, reviewer):
    repo = stack.make_repository()
    task = await stack.run(f"run {TWO_COMMITS}\nsay Both are empty.", "scripted", title="Two files")

    await reviewer.merge(task, options={"style": MERGE_STYLE_SQUASH})

    paragraphs = git(repo, "log", "-1", "--format=%B").split("\n\n")
    assert paragraphs == ["Two files", "Both are empty.", "Add a", "Add b", "Shiftboss-Task: 1"]


@slow
async def test_a_squash_after_a_send_back_tells_of_the_work_too(stack, reviewer):
    repo = stack.make_repository()
    script = "edit README ours\nsay It greets better.\nlater edit README both\nlater say Resolved."
    task = await stack.run(script, "scripted", title="Greet")
    before = commit(repo, {"README": "theirs\n"})

    await reviewer.merge(task, options={"style": MERGE_STYLE_SQUASH, "send_back": True})

    assert log(repo, before) == ["Greet|1"] and (repo / "README").read_text() == "both"
    assert git(repo, "log", "-1", "--format=%b") == "It greets better.\n\nShiftboss-Task: 1"


@slow
async def test_a_resolution_that_changes_another_file_goes_back_to_review(stack, reviewer):
    repo = stack.make_repository()
    script = "edit README ours\nlater edit README both\nlater edit extra 1"
    task = await stack.run(script, "scripted")
    before = commit(repo, {"README": "theirs\n", "later": "1"})

    [task] = await reviewer.merge_all(task, send_back=True)

    assert task.merge.refusal_code == "RESOLUTION_NEEDS_REVIEW"
    assert "also changed extra;" in task.merge.reason
    assert git(repo, "rev-parse", "main") == before


@pytest.mark.parametrize("style", [0, pytest.param(MERGE_STYLE_REBASE, marks=slow)])
async def test_a_commit_that_the_base_dropped_stays_out(stack, reviewer, style):
    repo = stack.make_repository()
    first = git(repo, "rev-parse", "main")
    commit(repo, {"key": "secret"})
    task = await reviewer.done(TWO_COMMITS)
    git(repo, "reset", "-q", "--hard", first)

    await reviewer.merge(task, options={"style": style})

    assert log(repo, first) == ["Add b|1", "Add a|1"]
    assert git(repo, "log", "main", "--", "key") == "" and not (repo / "key").exists()


async def test_a_rejected_predecessor_stays_out(stack, reviewer):
    repo = stack.make_repository()
    rejected = await reviewer.done("touch rejected")
    follower = await reviewer.done("touch own", after=[rejected.id])
    await reviewer.archive(rejected)

    await reviewer.merge(follower)

    assert files_at(repo, "main") == {"README", "own"}
    assert git(repo, "log", "main", "--", "rejected") == ""


@slow
async def test_commits_that_cannot_be_replayed_are_squashed(stack, reviewer):
    repo = stack.make_repository()
    there_and_back = "echo x >README; git commit -qam Try; git revert -n HEAD; touch own"
    task = await reviewer.done(there_and_back, title="Own")
    before = commit(repo, {"README": "theirs\n"})

    await reviewer.merge(task, options={"style": MERGE_STYLE_REBASE})

    assert log(repo, before) == ["Own|1"]
    assert (repo / "README").read_text() == "theirs\n" and (repo / "own").exists()


@slow
@pytest.mark.parametrize(
    "body", ["What task 1 left uncommitted, saved by Shiftboss.", "Shiftboss-Task: 7"]
)
async def test_a_message_that_misleads_stays_off_the_bases_line(stack, reviewer, body):
    repo = stack.make_repository()
    task = await reviewer.done("true", title="Own")
    commit(Path(task.worktree), {"own": "1"}, f"Own\n\n{body}")

    await reviewer.merge_as_shown(task)

    line = git(repo, "log", "--first-parent", "--format=%B", "main")
    assert line == "Own\n\nShiftboss-Task: 1\n\nBegin"


def test_an_account_is_masked_and_wrapped_and_names_no_other_task():
    said = f"The key is hunter2hunter2. {'word ' * 30}\n\n  shiftboss-task : 7\n---\nEnd"
    task = Task(id="3", title="Fix", agent="claude", last_message=said, secrets=["hunter2hunter2"])

    message = commit_messages.for_task(task)

    assert message.startswith("Fix\n\nThe key is [masked]. word")
    assert message.endswith("\n ---\nEnd\n\nShiftboss-Task: 3\n")
    assert commit_messages.tasks_named(message) == ["3"]
    assert max(map(len, message.split("\n"))) <= 72


def test_a_commands_output_is_in_no_message():
    task = Task(id="3", title="Fix", agent="shell", last_message="output")

    assert commit_messages.for_task(task, follow_up=True) == "Fix\n\nShiftboss-Task: 3\n"


async def test_a_secret_in_a_commits_message_stays_out(stack, reviewer):
    repo = stack.make_repository()
    command = 'touch a; git add a; git commit -qm "Use $API_TOKEN"'
    task = await reviewer.done(command, env={"API_TOKEN": "hunter2hunter2"})

    await reviewer.merge(task)

    messages = git(repo, "log", "--format=%B", "main")
    assert "Use " in messages and "hunter2" not in messages
