"""`pr` runs the `pre-push` hook on the task's work, and leaves the user's checkout alone."""

from pathlib import Path

import pytest

from shiftboss.scheduler.v1.scheduler_pb2 import ArchiveTaskRequest
from tests.e2e.test_review import Fleet, _with_the_homes_token  # noqa: F401 - A fixture.
from tests.repositories.shapes import Life
from tests.repositories.shapes_hooks import as_user, large_files, link_tools
from tests.support.fake_gh import FakeGh
from tests.support.repositories import add_hook, add_origin, branches, commit, git

SECRET = "sk-0123456789abcdef0123456789"
PRE_COMMIT = """repos:
- repo: local
  hooks:
  - {id: t, name: t, language: system, entry: sh test.sh, stages: [pre-push], always_run: true}
"""


@pytest.fixture(scope="module")
def fleet(shared_boss):
    return Fleet(shared_boss)


@pytest.fixture
def life(fleet, tmp_path):
    files = {"test.sh": "true\n", "notes.txt": "first\n", ".gitignore": "ready\n"}
    checkout = fleet.enter(tmp_path / "it's an app", files)
    FakeGh(fleet.boss.bin, add_origin(checkout, tmp_path / "origin.git"))
    return Life(fleet, tmp_path, checkout, {})


def pushed(life):
    return branches(life.folder / "origin.git") - {"main"}


def test_a_broken_branch_is_refused_in_the_hooks_own_words(fleet, life):
    add_hook(life.checkout, "pre-push", "sh test.sh")
    broken = 'edit test.sh echo "out $API_TOKEN $MODE"; echo err >&2; exit 3'
    task = fleet.succeeded(fleet.queue(broken, env={"API_TOKEN": SECRET, "MODE": "strict"}))

    refusal = " ".join(fleet.boss("pr", task.id, status=1).stderr.split())

    assert "The pre-push hook exited with 3," in refusal
    assert "It said: out " in refusal and " strict err" in refusal and SECRET not in refusal
    assert pushed(life) == set()


@pytest.mark.slow
def test_an_archived_task_gets_a_worktree_with_its_set_up_for_the_hook(fleet, life):
    commit(life.checkout, {".shiftboss.toml": 'set_up = "touch ready"', "test.sh": "false\n"})
    git(life.checkout, "remote", "set-url", "origin", "../origin.git")
    hook = (
        'set -e; read -r _ commit _; test "$commit" = "$(git rev-parse HEAD)"\n'
        "test -e ready; sh test.sh\n"
        f"git init -q --bare {life.folder}/scratch; cd {life.folder}/scratch; git config a.b c"
    )
    add_hook(life.checkout, "pre-push", hook)
    settings = (life.checkout / ".git/config").read_text()
    task = fleet.succeeded(fleet.queue("edit test.sh true"))
    fleet.scheduler.ArchiveTask(ArchiveTaskRequest(id=task.id))
    fleet.torn_down(task.id)

    fleet.boss("pr", task.id)

    assert pushed(life) == {task.branch}
    assert not Path(task.worktree).exists() and fleet.task(task.id).worktree == ""
    assert (life.checkout / ".git/config").read_text() == settings


@pytest.mark.slow
def test_pre_commit_leaves_the_users_unstaged_edit_on_disk(fleet, life):
    link_tools(life, "pre-commit")
    (fleet.boss.bin / "dirname").symlink_to(as_user(life, "command -v dirname"))
    commit(life.checkout, {".pre-commit-config.yaml": PRE_COMMIT})
    as_user(life, "pre-commit install -t pre-push && echo unsaved > notes.txt")
    seen = life.folder / "seen"
    task = fleet.succeeded(fleet.queue(f'edit test.sh cat "{life.checkout}/notes.txt" > {seen}'))

    fleet.boss("pr", task.id)

    assert seen.read_text() == "unsaved\n" and pushed(life) == {task.branch}


@pytest.mark.slow
def test_large_files_are_uploaded(fleet, life):
    large_files(life)
    task = fleet.succeeded(fleet.queue("edit new.bin large"))

    fleet.boss("pr", task.id)

    objects = (life.folder / "origin.git/lfs/objects").rglob("*")
    assert "large" in [path.read_text() for path in objects if path.is_file()]
