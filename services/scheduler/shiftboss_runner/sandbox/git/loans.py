"""The record of a checkout that is lent to a sandbox: a worktree, the user's, or a submodule."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_common.home import write_private
from shiftboss_runner.sandbox.git.untrusted import Folder

SHOWN_IN = Path("/run/shiftboss-git")  # Inside a sandbox.
_RECORD = "loan.json"


@dataclass
class Record:
    top: str
    own: str  # The checkout's git folder.
    common: str  # The one that it shares with other worktrees, which may be the same.
    kept_refs: str  # The prefix for the sandbox's stashes and other branches.
    search_path: str  # Finds the user's git, which may be newer than the runner's.
    in_place: bool = False
    is_for_checks: bool = False  # Nothing is collected from the merge queue's worktree.
    branch: str = ""  # The one ref that the sandbox may move.
    is_branch_fixed: bool = False  # Else it is whichever the user has put the checkout on.
    head_ref: str = ""  # The branch that the real checkout was on after the last sync.
    covered_hooks: str = ""  # In place, a folder of hooks of which the sandbox has a copy.
    # In place, the settings and hooks that git looks for among the files, and did not find.
    absent: list[str] = field(default_factory=list)
    object_format: str = "sha1"
    own_kept_refs: str = ""  # The part of `kept_refs` that this loan writes, once it has any.
    refused_ids: list[str] = field(default_factory=list)  # Of refs that could not be fetched.
    # While the runner moves HEAD and the branch: the commits that they go from and to.
    moving: list[str] = field(default_factory=list)
    refusal: str = ""  # Why the last sync failed, if it did.
    made_refs: dict[str, str] = field(default_factory=dict)  # In place, the sandbox's new ones.
    # The names of its branches that are kept under `kept_refs`, and whether the user was told.
    kept_branches: dict[str, bool] = field(default_factory=dict)
    # Digests of each side's state when the two were last synced, and of their files' times.
    inside: dict[str, str] = field(default_factory=dict)
    outside: dict[str, str] = field(default_factory=dict)
    stamp: str = ""
    notes: list[str] = field(default_factory=list)  # For the user, who has yet to see them.


@dataclass(frozen=True)
class Loan:
    folder: Path  # A sandbox can write only `private` in it.
    record: Record

    @staticmethod
    def folder_for(private: Path, inner_path: str) -> Path:
        return private / "git" / hashlib.sha256(os.fsencode(inner_path)).hexdigest()[:16]

    @classmethod
    def read(cls, folder: Path) -> "Loan | None":
        try:
            return cls(folder, Record(**json.loads((folder / _RECORD).read_bytes())))
        except FileNotFoundError:
            return None

    def write(self) -> None:
        write_private(self.folder / _RECORD, json.dumps(asdict(self.record)).encode())

    @property
    def top(self) -> Path:
        return Path(self.record.top)

    @property
    def own(self) -> Path:
        return Path(self.record.own)

    @property
    def common(self) -> Path:
        return Path(self.record.common)

    @property
    def private(self) -> Folder:
        """The private repository, which a sandbox sees at `common`."""
        return Folder(self.folder / "repository")

    @property
    def shown_at(self) -> Path:
        """Where a sandbox sees what the private repository borrows."""
        return SHOWN_IN / self.folder.name

    @property
    def synced_index(self) -> Path:
        """A copy of the sandbox's index as it was at the last sync."""
        return self.folder / "index"

    def in_own(self, name: str) -> str:
        """Return the path in `private` of one of the checkout's own files, such as its index."""
        return str(self.own.relative_to(self.common) / name)

    def real_git(self) -> Git:
        """Return a `Git` for the real repository. It sees no files, so it starts no filter."""
        (empty := self.folder / "empty").mkdir(exist_ok=True)
        return Git(empty, {"PATH": self.record.search_path}).using(
            GIT_DIR=str(self.own), GIT_WORK_TREE=str(empty)
        )


def folders(private: Path) -> list[Path]:
    """Return the folder of each loan in a task's private folder."""
    return sorted(file.parent for file in private.glob(f"git/*/{_RECORD}"))


def git_folders(top: Path) -> tuple[Path, Path] | None:
    """Return a checkout's own git folder and the common one, if it has a repository."""
    own = top / ".git"
    if own.is_file():
        own = top / _line_in(own).removeprefix("gitdir: ")
    elif not own.exists() and (top / "objects").is_dir():  # A bare repository.
        own = top
    if not (own / "HEAD").is_file():
        return None
    common = own / _line_in(own / "commondir") if (own / "commondir").is_file() else own
    return own.resolve(), common.resolve()


def _line_in(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).rstrip("\r\n")
