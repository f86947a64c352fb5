"""Where new worktrees go, by the paths of the home and of the user's own folder."""

import shutil
from dataclasses import replace

import pytest

from shiftboss_common import worktree_folders
from shiftboss_common.home import Home
from shiftboss_runner.agents.policy import Policy, Ruling
from shiftboss_runner.agents.requests import Request
from shiftboss_runner.checkup.worktrees import check_worktrees
from shiftboss_runner.host.profiles import Profile


@pytest.fixture
def home_at(tmp_path, monkeypatch):
    """Makes a home in the user's folder, which is the first part of its path."""
    monkeypatch.setattr(worktree_folders, "SHARED", tmp_path / "Shared")
    (tmp_path / "Shared").mkdir()

    def home_at(path):
        monkeypatch.setenv("HOME", str(tmp_path / path.split("/")[0]))
        (home := Home(tmp_path / path)).create()
        return home

    return home_at


@pytest.mark.parametrize(
    ("path", "parent"),
    [
        ("ada/shiftboss", "ada/shiftboss"),
        ("zoë/shiftboss", "zoë/shiftboss"),
        ("ada/Application Support/shiftboss", "ada"),
        ("ada/R&D/shiftboss", "ada"),
        ("Ada L/Application Support/shiftboss", "Shared"),
    ],
)
def test_the_folder_is_private_and_needs_no_quoting(home_at, tmp_path, path, parent):
    folder = worktree_folders.prepare(home := home_at(path))

    assert folder.parent == tmp_path / parent and folder.stat().st_mode & 0o777 == 0o700
    assert worktree_folders.prepare(home) == worktree_folders.current(home) == folder


def test_a_home_keeps_its_folder_when_it_moves_and_the_next_gets_another(home_at, tmp_path):
    first = worktree_folders.prepare(home := home_at("ada/a b"))
    moved = Home(home.path.rename(tmp_path / "moved"))

    assert worktree_folders.prepare(home_at("ada/a b")) != first == worktree_folders.prepare(moved)


def test_a_folder_that_was_deleted_is_made_again(home_at):
    shutil.rmtree(folder := worktree_folders.prepare(home := home_at("ada/a b")))

    assert worktree_folders.prepare(home) == folder and folder.is_dir()


def test_with_no_durable_place_they_stay_inside_and_doctors_way_out_works(home_at, tmp_path):
    worktree_folders.SHARED.rmdir()
    home = home_at("Ada L/shiftboss")

    assert worktree_folders.prepare(home) == home.path / "worktrees"
    [finding] = check_worktrees(home)
    assert finding.fix.endswith(f"'{home.path}/worktrees-outside'`")

    (tmp_path / "mine").mkdir()
    (home.path / "worktrees-outside").symlink_to(tmp_path / "mine")
    assert worktree_folders.prepare(home) == tmp_path / "mine"


def test_only_its_own_task_may_edit_a_worktree_outside_the_home(home_at, tmp_path):
    worktree = worktree_folders.prepare(home := home_at("ada/a b")) / "app/1"
    policy = Policy(replace(Profile("robot", ()), shiftboss_home=home.path), "edit")
    edit = {"kind": "edit", "locations": [{"path": str(worktree / "main.py")}]}

    assert policy.rule(Request(edit, worktree)) == Ruling.GRANT
    assert policy.rule(Request(edit, tmp_path / "ada")) == Ruling.ASK
