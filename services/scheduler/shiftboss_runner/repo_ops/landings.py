"""The record of a task's landings and reverts, which one of its refs holds.

A landing is recorded before the base moves, and counts only while the base contains it. So neither
a crash nor a `git reset` leaves the record wrong.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from shiftboss_common.git.run import Git
from shiftboss_runner.repos.work import Work

_REF = "landed"


@dataclass(frozen=True)
class Landing:
    revert: bool
    queued_at: int  # Identifies the entry of the queue.
    start: str  # The task's work is from `start` to `head`.
    head: str
    before: str  # The base went from `before` to `after`.
    after: str


async def read(git: Git, work: Work) -> list[Landing]:
    """Return the task's landings, latest first."""
    return await _listed(git, work.refs + _REF)


async def between(git: Git, old: str, new: str) -> list[Landing]:
    """Return the landings of any task that a branch has gained between two tips, oldest first."""
    found = await _listed(git, f"--contains={old}", f"refs/shiftboss/*/{_REF}")
    by_commit = {landing.after: landing for landing in found if landing.before != landing.after}
    gained = await git("rev-list", "--topo-order", "--reverse", f"{old}..{new}")
    return [by_commit[commit] for commit in gained.text.split() if commit in by_commit]


async def _listed(git: Git, *selection: str) -> list[Landing]:
    listed = await git("for-each-ref", "--format=%(contents:body)", *selection)
    return [Landing(**json.loads(line)) for line in listed.text.splitlines() if line]


async def latest_in(git: Git, landings: Sequence[Landing], tip: str) -> Landing | None:
    for landing in landings:
        if await git.contains(tip, landing.after):
            return landing
        # After `git pull --rebase`, the base may have the landing itself and a copy of its revert.
        if landing.revert and await has_effect_of(git, landing, tip):
            return replace(landing, after=tip)
    return None


async def since_revert(git: Git, landings: Sequence[Landing], tip: str) -> list[Landing]:
    """Return the merges that followed the latest revert in effect, latest first."""
    merges = []
    for landing in landings:
        if not landing.revert:
            merges.append(landing)
        elif await latest_in(git, [landing], tip):
            break
    return merges


async def has_effect_of(git: Git, landing: Landing, tip: str) -> bool:
    return await git.applied(landing.before, landing.after, tip) == (await git.tree_of(tip), [])


async def ref_update(git: Git, work: Work, landings: Sequence[Landing]) -> str:
    """Return the `update-ref` command that records these landings."""
    lines = "".join(f"{json.dumps(asdict(landing))}\n" for landing in landings)
    # As parents, the commits are safe from git's garbage collection.
    parents = list(dict.fromkeys(c for one in landings for c in (one.after, one.head, one.start)))
    message = f"The landings of task {work.task.id}\n\n{lines}"
    record = await git.as_shiftboss().commit(f"{parents[0]}^{{tree}}", parents, message)
    return f"update {work.refs}{_REF} {record}"
