"""A row of the table: a kind of repository, a task in it, and what must come of the task."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shiftboss.scheduler.v1.task_pb2 import Task
from tests.e2e.test_review import Fleet


@dataclass
class Life:
    """What a row's functions are given."""

    fleet: Fleet
    folder: Path  # Scratch space, which holds the checkout.
    checkout: Path  # Where the task is queued and `main` is checked out. `arrange` may change it.
    fields: dict[str, object]  # The task's fields, such as `env`. `arrange` may add to them.
    task: Task = field(default_factory=Task)  # As it was when it ended.
    diff: str = ""  # All that `shiftboss diff` printed.
    merge: str = ""  # All that `shiftboss merge` printed.

    @property
    def worktree(self) -> Path:
        return Path(self.task.worktree)


def nothing(_: Life) -> None:
    pass


@dataclass(frozen=True)
class Shape:
    name: str
    script: Sequence[str]  # For the scripted agent.
    # Every path that the task changes on main, with its text, or None if the task deletes it.
    # No commit that lands may touch another path.
    lands: Mapping[str, str | None]
    files: Mapping[str, str] = field(default_factory=dict)  # Committed, beside a README.
    untracked: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, object] = field(default_factory=dict)  # Committed as .shiftboss.toml.
    fields: Mapping[str, object] = field(default_factory=dict)
    tools: Collection[str] = ()  # Programs of this machine to put on the tasks' PATH.
    arrange: Callable[[Life], object] = nothing  # Before the task is queued.
    after_run: Callable[[Life], object] = nothing  # Once it has succeeded, before `diff`.
    after_merge: Callable[[Life], object] = nothing  # Once its worktree is torn down.
    slow: bool = False
