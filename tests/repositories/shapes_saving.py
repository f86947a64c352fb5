"""Shapes that try what is committed of a task's worktree, and what is not."""

from pathlib import Path

from tests.repositories.shapes import Shape
from tests.support.repositories import git

PACKAGES = "mkdir -p node_modules/a; for n in $(seq 300); do touch node_modules/a/$n.js; done"
VENV = "mkdir -p env/lib; touch env/pyvenv.cfg; for n in $(seq 300); do touch env/lib/$n.py; done"


def untouched_and_ignored_by_the_agents_git(life):
    assert (life.worktree / ".env").read_text() == "SECRET=1\n"
    assert (life.worktree / "lock").read_text() == "rewritten\n"
    assert git(life.checkout, "show", f"{life.task.branch}:seen.txt") == "M lock\n?? seen.txt"
    assert not life.task.changes.ignored_paths and life.task.changes.left_out_paths == ["lock"]
    assert not git(life.checkout, "config", "core.excludesFile", check=False)


def output_is_named(life):
    assert life.task.changes.left_out_paths == ["coverage.xml", "env/", "node_modules/"]
    assert life.task.changes.ignored_paths == ["out/report.md"]
    assert (life.worktree / "node_modules/a/300.js").exists()


def output_is_kept_and_the_check_ran_once(life):
    kept = Path(life.task.changes.kept_folder)
    assert (kept / "out/report.md").read_text() == "findings\n"
    assert not (kept / "out/check.log").exists()
    assert "node_modules/" in life.diff and "out/report.md" in life.diff
    assert str(kept) in life.merge and "after it ended" not in life.merge
    assert not life.fleet.task(life.task.id).merge.check_task


SHAPES = [
    Shape(
        "plain",
        files={"old.txt": "old\n"},
        settings={"check": "test -f new.txt"},
        script=["edit new.txt new\\n", "run rm old.txt"],
        lands={"new.txt": "new\n", "old.txt": None},
        slow=True,
    ),
    Shape(
        "secrets-that-the-agent-commits",
        files={"lock": "first\n", ".gitignore": "node_modules/\n"},
        untracked={".mcp.json": "token\n", "CLAUDE.local.md": "mine\n"},
        settings={"set_up": "echo SECRET=1 > .env; echo rewritten > lock; ln -s .. node_modules"},
        tools=["ln"],
        script=[
            "run git status --porcelain > seen.txt",
            "run git add -A && git commit -qm One",
            "run echo x > fix.txt && git add -Af && git commit -qm Two",
            "run git rm -q --cached .mcp.json && git commit -qm Three",
        ],
        after_run=untouched_and_ignored_by_the_agents_git,
        lands={"fix.txt": "x\n", "seen.txt": "M lock\n?? seen.txt\n"},
    ),
    Shape(
        "packages-and-ignored-files",
        files={".gitignore": "out/\n"},
        settings={"check": "echo 1 > coverage.xml; echo 1 > out/check.log"},
        tools=["mkdir"],
        script=[
            "edit fix.txt x",
            f"run {PACKAGES}; {VENV}; mkdir out; echo findings > out/report.md",
        ],
        after_run=output_is_named,
        lands={"fix.txt": "x"},
        after_merge=output_is_kept_and_the_check_ran_once,
    ),
    Shape(
        "sparse-checkout",
        files={"in/a": "a\n", "out/b": "b\n", "out/c": "c\n"},
        arrange=lambda life: git(life.checkout, "sparse-checkout", "set", "in"),
        tools=["mkdir"],
        script=["run test ! -e out/c && mkdir out", "edit out/b edited", "edit out/new new"],
        lands={"out/b": "edited", "out/new": "new"},
        slow=True,
    ),
    Shape(
        "safecrlf",
        files={".gitattributes": "* text=auto\n"},
        arrange=lambda life: git(life.checkout, "config", "core.safecrlf", "true"),
        script=["run printf 'a\\r\\n' > dos.txt"],
        lands={"dos.txt": "a\n"},
        slow=True,
    ),
]
