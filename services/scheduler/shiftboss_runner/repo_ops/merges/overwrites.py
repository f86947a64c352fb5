"""Finds the user's uncommitted, untracked and ignored files that an entry would overwrite."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import files_named
from shiftboss_runner.repos.equipping.submodules import LINK_MODE
from shiftboss_runner.repos.saving import letter_case


@dataclass
class UserFiles:
    """Follows a checkout of the base through a series of entries."""

    checkout: Git
    modified: set[str]
    key: letter_case.Key
    replaced: set[str] = field(default_factory=set)  # The keys of what the entries so far change.

    @classmethod
    async def read(cls, checkout: Git) -> "UserFiles":
        options = ("--porcelain", "-z", "--no-renames", "-uno", "--ignore-submodules=all")
        modified = {line[3:] for line in (await checkout("status", *options)).fields}
        return cls(checkout, modified, await letter_case.key_for(checkout))

    async def admit(self, task: Task, before: str, after: str) -> None:
        """Raise if going from one tree to the next would overwrite a file of the user's."""
        fields = (await self.checkout("diff-tree", "-r", "-z", before, after)).fields
        changes = dict(zip(fields[1::2], fields[::2], strict=True))
        at_risk = self.modified & changes.keys()
        deleted = {self.key(path) for path, change in changes.items() if change.endswith("D")}
        tracked = self.replaced | deleted
        for path, change in changes.items():
            if change.endswith("A") and change.split(" ")[1] != LINK_MODE:
                in_the_way = self._in_the_way_of(path)
                at_risk.update(other for other in in_the_way if self.key(other) not in tracked)
        if at_risk:
            subject = f"The revert of task {task.id}" if task.merge.revert else f"Task {task.id}"
            raise FailedPrecondition(
                f"{subject} would overwrite what is not committed in {self.checkout.directory}:"
                f" {files_named(sorted(at_risk))}. It did not land; commit, stash or move that"
                " first.",
                reason="UNCOMMITTED_CHANGES",
            )
        self.replaced.update(map(self.key, changes))

    def _in_the_way_of(self, path: str) -> Iterator[str]:
        """Yield the files that have to go for a new file to be written."""
        top = self.checkout.directory
        for part in (*reversed(PurePosixPath(path).parents[:-1]), PurePosixPath(path)):
            if not os.path.lexists(top / part):
                return
            if (top / part).is_symlink() or not (top / part).is_dir():
                yield str(part)
                return
        for folder, _, names in os.walk(top / path):
            yield from (str(Path(folder, name).relative_to(top)) for name in names)
