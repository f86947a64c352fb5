"""Worktrees that a person goes on using, and what is left of a task afterwards."""

from pathlib import Path

from tests.repositories.shapes import Life, Shape
from tests.support.occupants import occupant
from tests.support.repositories import branches, git, write


def archive_while_in_use(life: Life) -> None:
    boss, id = life.fleet.boss, life.task.id
    with occupant(cwd=life.worktree) as server:
        boss("archive", id)
        life.fleet.until(id, lambda task: task.kept_worktrees)
        named = f"stays, since cat (process {server.pid}) is using it."
        for shown in (boss("show", id).stdout, boss("ps").stdout):
            assert named in " ".join(shown.split()) and "failed" not in shown
        assert named in boss("archive", id).stderr
        boss("unarchive", id)


def go_on_after_a_merge_by_hand(life: Life) -> None:
    fleet = life.fleet
    other = fleet.succeeded(fleet.queue("edit first 1"))
    git(life.checkout, "merge", "-q", other.branch)
    write(tree := Path(other.worktree), {"more": "2\n", "mine.db": "3"})

    assert "1 file +1" in fleet.boss("review", "--project", ".").stdout
    fleet.boss("merge", other.id, "--yes")

    fleet.until(other.id, lambda task: task.kept_worktrees)
    assert (life.checkout / "more").exists() and (tree / "mine.db").exists()
    assert "mine.db in it has changed" in " ".join(fleet.boss("show", other.id).stdout.split())


def collect_a_branch_that_was_merged_later(life: Life) -> None:
    fleet = life.fleet
    other = fleet.succeeded(fleet.queue("edit later 1"))
    fleet.boss("archive", other.id)
    fleet.torn_down(other.id)
    assert "it has work that main lacks" in fleet.boss("gc", "--project", ".").stdout
    git(life.checkout, "merge", "-q", other.branch)

    planned = fleet.boss("gc", "--dry-run", "--project", ".").stdout
    assert other.branch in planned.partition("Would remove:")[2]
    assert other.branch in [item["name"] for item in fleet.boss.json("gc")["removed"]]
    assert branches(life.checkout) == {"main"}


SHAPES = [
    Shape(
        "a server runs in the worktree",
        ["edit own 1"],
        {"own": "1"},
        after_run=archive_while_in_use,
        slow=True,
    ),
    Shape(
        "edited after a merge by hand",
        ["edit own 1"],
        {"own": "1"},
        files={".gitignore": "*.db\n"},
        after_merge=go_on_after_a_merge_by_hand,
        slow=True,
    ),
    Shape(
        "branches that have landed",
        ["edit own 1"],
        {"own": "1"},
        after_merge=collect_a_branch_that_was_merged_later,
        slow=True,
    ),
]
