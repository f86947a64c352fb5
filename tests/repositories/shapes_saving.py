"""Shapes that try what is committed of a task's worktree, and what is not."""

from tests.repositories.shapes import Shape

SHAPES = [
    Shape(
        "plain",
        files={"old.txt": "old\n"},
        settings={"check": "test -f new.txt"},
        script=["edit new.txt new\\n", "run rm old.txt"],
        lands={"new.txt": "new\n", "old.txt": None},
    ),
]
