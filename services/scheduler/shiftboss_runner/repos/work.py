"""A task's work in its repository, and the facts about it that are kept in git."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from shiftboss.internal.runner.v1.repo_ops_pb2 import Depot, Predecessor
from shiftboss.scheduler.v1.sandbox_pb2 import SandboxAllowances
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git import branch_names
from shiftboss_common.git.run import Git
from shiftboss_runner.host import layouts
from shiftboss_runner.host.projects import is_repository, project_directory

HEADS = "refs/heads/"
ORIGIN = "refs/remotes/origin/"


class Conflict(FailedPrecondition):
    """Two branches cannot be merged."""


@dataclass(frozen=True)
class Work:
    task: Task
    repository: Path
    predecessors: Sequence[Predecessor] = ()
    notes: Sequence[str] = ()  # Notes for the user on how the worktree was prepared.
    # Has a key if the task's code is synced between machines.
    depot: Depot = field(default_factory=Depot)
    # The scheduler's path for it, which is on the project's own machine.
    named_repository: str = ""
    inside: str = ""  # In a mirror: the task's directory, relative to the repository's top.
    # In a mirror: the branch names in use on the project's own machine.
    taken_names: Sequence[str] = ()
    allowances: SandboxAllowances = field(default_factory=SandboxAllowances)

    def __post_init__(self) -> None:
        # A project that was registered while its runner was offline may name a subfolder.
        if not self.is_mirrored:
            object.__setattr__(self, "repository", project_directory(str(self.repository)))

    @property
    def is_mirrored(self) -> bool:
        return is_mirrored(self.depot)

    @property
    def has_repository(self) -> bool:
        return is_repository(self.repository)

    @property
    def checkout(self) -> Path:
        """The user's own checkout, which differs from the repository if that is bare."""
        return layouts.checkout(self.repository)

    @property
    def key(self) -> str:
        return branch_names.key_of(self.task)

    @property
    def refs(self) -> str:
        """The prefix of the task's own refs; see `Facts`."""
        return branch_names.refs_of(self.task)

    @property
    def directory(self) -> Path:
        """The directory in the worktree that corresponds to the task's directory."""
        if self.is_mirrored:
            return Path(self.task.worktree, self.inside)
        asked = Path(self.task.directory or self.repository).resolve()
        inside = asked.relative_to(self.repository) if self.repository in asked.parents else ""
        return Path(self.task.worktree, inside)

    def having(self, **fields: str) -> "Work":
        task = Task()
        task.CopyFrom(self.task)
        for name, value in fields.items():
            setattr(task, name, value)
        return replace(self, task=task)


@dataclass(frozen=True)
class Facts:
    """What a task's refs record. Fields are empty until it has a branch, and outlast the branch."""

    root: str  # The commit that the branch began at.
    start: str  # The commit that changes are counted from, which moves on a rebase.
    head: str  # The branch's tip, as last seen.
    made: str  # The branch's name, if Shiftboss chose it. Any other is the user's.

    @classmethod
    async def read(cls, git: Git, work: Work) -> "Facts":
        refs = await git.refs(work.refs)
        found = {name.removeprefix(work.refs): commit for name, commit in refs.items()}
        made = next((n.removeprefix("made/") for n in found if n.startswith("made/")), "")
        return cls(found.get("root", ""), found.get("start", ""), found.get("head", ""), made)


def is_mirrored(depot: Depot) -> bool:
    return bool(depot.key) and not depot.at_home


async def base_tips(git: Git, base: str) -> list[str]:
    """Return the tip of the local base and that of origin's, where they exist."""
    names = (f"{HEADS}{base}", f"{ORIGIN}{base}")
    found = await git.refs(*names)
    return [found[name] for name in names if name in found]
