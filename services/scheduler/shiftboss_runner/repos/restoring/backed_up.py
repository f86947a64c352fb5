"""What a backup records about a worktree, in a file beside it.

A worktree's HEAD and index are in its repository, which no backup holds. So without this record,
restored files could not be told from a change that undoes all later commits. The file stays until
`recovery` has reconciled the worktree with its repository.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_common.home import write_private

SUFFIX = ".backup"


@dataclass(frozen=True)
class Record:
    head: str = ""  # The commit that the files were checked out from, if that is known.
    merging: str = ""  # MERGE_HEAD.
    start: str = ""  # The commit that the task's changes were counted from.
    copied: list[str] | None = None  # None if they are not known.
    # False if the files must not be treated as uncommitted work, as when some were being removed.
    current: bool = True

    @classmethod
    def read(cls, worktree: Path) -> "Record | None":
        try:
            return cls(**json.loads(file_of(worktree).read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            return cls()

    def to_json(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    def write(self, worktree: Path) -> None:
        write_private(file_of(worktree), self.to_json())

    async def matches(self, git: Git) -> bool:
        """Return whether the worktree's HEAD and MERGE_HEAD are unchanged since the backup."""
        return self.current and bool(self.head) and await heads(git) == (self.head, self.merging)


def file_of(worktree: Path) -> Path:
    return worktree.with_name(worktree.name + SUFFIX)


async def heads(git: Git) -> tuple[str, str]:
    return await git.commit_of("HEAD"), await git.commit_of("MERGE_HEAD")
