"""Records a task's work as it is at one moment, so that a rewind can return to it.

A checkpoint is a commit whose parents are the work and the facts that go with it, and whose message
says which is which. So one ref keeps them all, and takes them to other machines.
"""

import json
import re
from dataclasses import asdict, astuple, dataclass

from shiftboss.internal.runner.v1.rewinds_pb2 import Checkpoint
from shiftboss_common.git.run import Git
from shiftboss_runner.repos.work import Work

PREFIX = "turns/"
# Marks each rewind that has moved the branch. It points at the checkpoint of the work that it left.
REWINDS = "rewinds/"
_ID = re.compile("[0-9a-f]{40,64}")
_SUBJECT = "The start of a turn"


@dataclass(frozen=True)
class Contents:
    commit: str  # All of the work.
    root: str
    start: str
    head: str  # The tip that `start` was worked out for.
    conflicts: str  # The commit that stores the record of conflicts, or "".


async def write(git: Git, work: Work, head: str, commit: str) -> Checkpoint:
    """Record `commit`, which is `head` or a child of it, with the task's present facts."""
    refs = await git.refs(*(work.refs + name for name in ("root", "start", "conflicts")))
    root, start = refs.get(f"{work.refs}root", head), refs.get(f"{work.refs}start", head)
    contents = Contents(commit, root, start, head, refs.get(f"{work.refs}conflicts", ""))
    parents = dict.fromkeys(filter(None, (commit, root, start, contents.conflicts)))
    message = f"{_SUBJECT}\n\n{json.dumps(asdict(contents))}\n"
    fixed = git.as_shiftboss().with_fixed_dates()
    id = await fixed.commit(f"{commit}^{{tree}}", list(parents), message)
    await git.change_refs(f"update {work.refs}{PREFIX}{id} {id}")
    return Checkpoint(id=id, commit=commit)


async def read(git: Git, work: Work, id: str) -> Contents | None:
    """Return a checkpoint of the task's, or None if this repository lacks it."""
    if not id or await git.commit_of(f"{work.refs}{PREFIX}{id}") != id:
        return None
    stored = (await git("cat-file", "commit", id)).text
    contents = Contents(**json.loads(stored.rpartition("\n\n")[2]))
    # It may come from another machine, and its values go into git's commands.
    return contents if all(map(_ID.fullmatch, filter(None, astuple(contents)))) else None
