"""A home with a space in its path, like the default one on macOS."""

import contextlib
import shutil
from pathlib import Path

import pytest

from tests.support.checks import require_program, wait_until
from tests.support.instance import Instance
from tests.support.repositories import ISOLATED, git, make_repository

MAKEFILE = "all:\n\tcat $(CURDIR)/Makefile >$(CURDIR)/built\n"


@contextlib.contextmanager
def on_a_mac(folder):
    with contextlib.closing(Instance(folder)) as boss:
        boss.environment |= ISOLATED
        (boss.bin / "make").symlink_to(require_program("make"))
        move_home(boss, folder / "user/Library/Application Support/shiftboss")
        yield boss
    assert "Traceback" not in boss.logs(), boss.logs()


def move_home(boss, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    boss.home = boss.home.rename(path)
    boss.environment["SHIFTBOSS_HOME"] = str(path)


def built(boss):
    boss("wait", id := boss.shell("make", "--worktree"))
    return id, Path(boss.task(id)["worktree"])


@pytest.mark.slow
def test_a_makefile_works_in_a_new_worktree(tmp_path):
    with on_a_mac(tmp_path) as boss:
        repo = make_repository(boss.work, {"Makefile": MAKEFILE})

        id, worktree = built(boss.up())

        assert worktree.parents[2] == tmp_path / "user"
        assert worktree.parents[1].stat().st_mode & 0o777 == 0o700
        boss("merge", id)
        assert (repo / "built").read_text() == MAKEFILE
        wait_until(lambda: not list(worktree.parent.iterdir()))


@pytest.mark.slow
@pytest.mark.parametrize("restored_to", ["plain", "with space"])
def test_existing_worktrees_stay_and_a_backup_has_both_kinds(tmp_path, restored_to):
    file = tmp_path / "backup.tar.gz"
    with on_a_mac(tmp_path) as boss:
        repo, spaced = make_repository(boss.work, {"Makefile": MAKEFILE}), boss.home
        move_home(boss, tmp_path / "before")  # There it keeps them inside, as 0.1.0 always did.
        early = boss.up().shell("echo ran >>early; test -e once || ! touch once", "--worktree")
        boss.wait_for(early, state="TASK_STATE_FAILED")
        boss("down")
        move_home(boss, spaced)

        late, worktree = built(boss.up())
        boss("retry", early)
        boss("wait", early)

        assert boss.task(early)["worktree"] == str(spaced / "worktrees/work" / early)
        findings = boss("doctor", "--json", status=None).stdout
        assert f"new ones go to {worktree.parents[1]}" in findings
        (worktree / "draft").write_text("mine")
        boss("backup", file)
        boss("down")
        shutil.rmtree(spaced)
        boss.home = tmp_path / restored_to
        boss.environment["SHIFTBOSS_HOME"] = str(boss.home)
        assert boss.json("restore", file)["unknownWorktrees"] == []
        boss.up()("resume", "--all")

        for id in (early, late):
            path = Path(boss.task(id)["worktree"])
            assert path.is_dir() and " " not in str(path) and path != worktree
            assert path.is_relative_to(boss.home) == (restored_to == "plain")
            boss("merge", id, "--yes")  # The draft was written after its task had ended.
        assert [(repo / name).read_text() for name in ("early", "draft")] == ["ran\nran\n", "mine"]
        wait_until(lambda: len(git(repo, "worktree", "list").splitlines()) == 1)
