"""A send-back lands nothing that the base has dropped, or that was rejected."""

import pytest

from shiftboss.scheduler.v1.merge_pb2 import MERGE_STATE_LANDED, MERGE_STYLE_SQUASH
from shiftboss_runner.repos.merging import updating
from tests.support.repositories import commit, files_at, git, write

slow = pytest.mark.slow
CONFIG = "key\n1\n2\n3\nold\n"
EDIT = "run printf 'key\\n1\\n2\\n3\\nnew\\n' >cfg"
DROP = ("reset", "-q", "--hard", "HEAD^")


def assert_held_back(repo, task):
    assert task.merge.refusal_code == "RESOLUTION_NEEDS_REVIEW", task.merge
    assert "conflicts in cfg" in task.merge.reason
    assert "cfg" not in files_at(repo, "main")


@pytest.mark.parametrize(
    "removal", [DROP, pytest.param(("revert", "--no-edit", "HEAD"), marks=slow)]
)
async def test_a_file_that_the_base_removed_is_not_kept_unseen(stack, reviewer, removal):
    repo = stack.make_repository()
    commit(repo, {"cfg": CONFIG})
    task = await stack.run(EDIT, "scripted")
    git(repo, *removal)

    [task] = await reviewer.merge_all(task, send_back=True)

    assert_held_back(repo, task)


@slow
async def test_an_agent_that_lets_the_file_go_needs_no_review(stack, reviewer):
    repo = stack.make_repository()
    commit(repo, {"cfg": CONFIG})
    task = await stack.run(f"{EDIT}\nedit own 1\nlater run rm cfg", "scripted")
    git(repo, *DROP)

    await reviewer.merge_all(task, send_back=True)

    assert files_at(repo, "main") == {"README", "own"}


@slow
async def test_a_rejected_predecessors_file_is_not_kept_unseen(stack, reviewer):
    repo = stack.make_repository()
    rejected = await reviewer.done(f"printf '{CONFIG}' >cfg")
    task = await stack.run(EDIT, "scripted", after=[rejected.id])
    await reviewer.archive(rejected)

    [task] = await reviewer.merge_all(task, send_back=True)

    assert_held_back(repo, task)


@slow
async def test_a_squashed_predecessors_file_is_the_bases_own(stack, reviewer):
    repo = stack.make_repository()
    first = await reviewer.done(f"printf '{CONFIG}' >cfg")
    task = await stack.run(f"{EDIT}\nlater edit cfg both", "scripted", after=[first.id])
    await reviewer.merge(first, options={"style": MERGE_STYLE_SQUASH})
    commit(repo, {"cfg": CONFIG.replace("old", "theirs")})

    [task] = await reviewer.merge_all(task, send_back=True)

    assert task.merge.state == MERGE_STATE_LANDED, task.merge
    assert (repo / "cfg").read_text() == "both"


@slow
async def test_mending_a_check_brings_no_dropped_file_back(stack, reviewer, monkeypatch):
    repo = stack.make_repository({"README": "", ".gitignore": ".shiftboss.toml"})
    clean = git(repo, "rev-parse", "main")
    commit(repo, {"cfg": CONFIG})
    task = await stack.run(f"{EDIT}\nedit bad 1\nlater run rm bad", "scripted")
    write(repo, {".shiftboss.toml": 'check = "test ! -e bad"'})
    update = updating.update

    async def after_a_reset(*args):
        git(repo, "reset", "-q", "--hard", clean)
        return await update(*args)

    monkeypatch.setattr(updating, "update", after_a_reset)

    [task] = await reviewer.merge_all(task, send_back=True)

    assert_held_back(repo, task)


@slow
@pytest.mark.parametrize("lands", [True, False], ids=["keeps its own test", "drops its own test"])
async def test_a_resolution_may_lose_only_the_tests_that_the_base_removed(stack, reviewer, lands):
    old, own = "def test_old():\n    assert old()\n", "def test_own():\n    assert own() == 2\n"
    repo = stack.make_repository()
    commit(repo, {"test_a.py": f"import a\n{old}"})
    work, resolved = f"import a\n{old}{own}", f"import a\n{own * lands}"
    lines = (f"edit test_a.py {work}", "edit a.py 1", f"later edit test_a.py {resolved}")
    task = await stack.run("\n".join(line.replace("\n", r"\n") for line in lines), "scripted")
    commit(repo, {"test_a.py": "import a\n"})

    [task] = await reviewer.merge_all(task, send_back=True)

    assert ("a.py" in files_at(repo, "main")) == lands, task.merge
    assert ("weakened its own tests in test_a.py" in task.merge.reason) != lands


@slow
@pytest.mark.parametrize("lands", [True, False], ids=["leaves it alone", "changes it again"])
async def test_a_repair_may_not_change_a_flagged_file_unseen(stack, reviewer, lands):
    repo, ci = stack.make_repository(), ".github/workflows/ci.yml"
    commit(repo, {".shiftboss.toml": 'check = "! cat a b"\n', ci: "on: push\n"})
    repair = f"later run rm a\nlater edit {'other' if lands else ci} nothing"
    task = await stack.run(f"edit a 1\nedit {ci} on: pull_request\n{repair}", "scripted")
    commit(repo, {"b": "1"})

    [task] = await reviewer.merge_all(task, send_back=True)

    assert git(repo, "show", f"main:{ci}") == ("on: pull_request" if lands else "on: push")
    assert (f"changed {ci} again" in task.merge.reason) != lands, task.merge
