"""Finds the branches and refs of an archived task that hold no unlanded work."""

import contextlib
import re
from dataclasses import dataclass, field

from shiftboss.internal.runner.v1.repo_ops_pb2 import BranchStatus
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.repo_ops import earlier_diffs
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.history import checkpoints, folded_facts
from shiftboss_runner.repos.work import HEADS, Facts, Work, base_tips

# Not "-task-N": such a branch holds the work of another task, which this one queued.
SIDE_BRANCH = re.compile(r".*-(unfinished|undone|earlier|from-[\w-]+)(-\d+)?")
SIDE_REFS = ("unfinished/", "aside/")
_FACTS = ("root", "start", "head", "made/", folded_facts.PREFIX, earlier_diffs.SEEN)
_TURNS = (checkpoints.PREFIX, checkpoints.REWINDS)


@dataclass
class Plan:
    branches: dict[str, str] = field(default_factory=dict)  # To delete, each with its tip.
    kept: dict[str, str] = field(default_factory=dict)  # The other branches, each with the reason.
    refs: dict[str, str] = field(default_factory=dict)  # To delete, each with its commit.
    pins: dict[str, str] = field(default_factory=dict)  # Refs to write instead.

    async def apply(self, git: Git) -> None:
        """Make all the changes, or none of them if one of the branches has moved meanwhile."""
        doomed = {HEADS + name: tip for name, tip in self.branches.items()} | self.refs
        if doomed:
            await git.change_refs(
                *(f"update {ref} {commit}" for ref, commit in self.pins.items()),
                *(f"delete {ref} {commit}" for ref, commit in doomed.items()),
            )


async def plan(git: Git, work: Work, found: BranchStatus, *, is_base: bool) -> Plan:
    """Plan for a task without a worktree. `is_base` says that another task needs its branch."""
    planned, facts = Plan(), await Facts.read(git, work)
    own = {ref.removeprefix(work.refs): id for ref, id in (await git.refs(work.refs)).items()}
    tips = await base_tips(git, work.task.base)
    places = {branch: path for path, branch in (await worktrees.checkouts(git)).items()}
    unlanded = f"it has work that {work.task.base} lacks"

    def decide(branch: str, tip: str, why: str) -> None:
        if why := why or (f"it is checked out in {places[branch]}" if branch in places else ""):
            planned.kept[branch] = why
        else:
            planned.branches[branch] = tip

    for name, commit in own.items():
        if name.startswith(SIDE_REFS):
            landed = await _is_in(git, tips, commit)
            for ref in await git.refs(f"--points-at={commit}", HEADS):
                branch = ref.removeprefix(HEADS)
                if branch.startswith(found.branch) and SIDE_BRANCH.fullmatch(branch):
                    decide(branch, commit, "" if landed else unlanded)
            # Without its ref, a fetch from the depot would make the branch again.
            if landed and "synced" not in own and not planned.kept:
                planned.refs[work.refs + name] = commit
    if not facts.made or found.branch != facts.made:
        return planned
    tip = await _own_tip(git, work, facts)
    head = tip or facts.head
    if not await _is_spent(git, work, found, head, tips):
        if tip:
            planned.kept[facts.made] = unlanded
        return planned
    if tip:
        needed = is_base and not found.changes.merge_commit
        decide(facts.made, tip, "another task builds on it" if needed else "")
    if facts.made not in planned.kept:
        await _shrink(git, work, own, facts, head, planned)
        # A task that a rewind has left without work may be unarchived, and the rewind taken back.
        was_rewound = any(name.startswith(checkpoints.REWINDS) for name in own)
        if not was_rewound or found.changes.merge_commit or work.task.changes.merge_commit:
            planned.refs |= {work.refs + n: id for n, id in own.items() if n.startswith(_TURNS)}
    return planned


async def _own_tip(git: Git, work: Work, facts: Facts) -> str:
    """Return the tip of the task's branch, or "" if that is gone."""
    tip = await git.commit_of(HEADS + facts.made)
    # After a merged branch is deleted, a task of another home may have reused its name.
    shared = len(await git.refs(f"refs/shiftboss/{work.task.id}-*/made/{facts.made}")) > 1
    return "" if shared and tip != facts.head else tip


async def _is_spent(git: Git, work: Work, found: BranchStatus, head: str, tips: list[str]) -> bool:
    changes, known = found.changes, work.task.changes
    if changes.merge_commit or (known.merge_commit and changes.start_commit == changes.head_commit):
        # A branch that began anew after the merge, and has nothing of its own, is at its start.
        return head in (changes.head_commit, (await Facts.read(git, work)).start)
    if changes.file_count:
        return False
    if await _is_in(git, tips, head):
        return True
    # It may have only its predecessor's commits, whose work was squashed in.
    with contextlib.suppress(FailedPrecondition):  # No history in common.
        if tips and changes.start_commit == head:
            return await git.merged_tree(tips[0], head) == (await git.tree_of(tips[0]), [])
    return False


async def _shrink(
    git: Git, work: Work, own: dict[str, str], facts: Facts, head: str, planned: Plan
) -> None:
    """Fold the task's facts into one ref, or drop them if it never had any work."""
    if not (await git.contains(head, facts.start) and await git.contains(facts.start, facts.root)):
        planned.pins[f"{work.refs}head"] = head  # One ref would not keep these commits reachable.
        return
    planned.refs |= {work.refs + name: id for name, id in own.items() if name.startswith(_FACTS)}
    is_empty = facts.start == head and not any(name.startswith("kept/") for name in own)
    if not (is_empty and await _is_in(git, await base_tips(git, work.task.base), head)):
        folded = folded_facts.ref_for(work, facts.start, facts.made)
        planned.refs.pop(folded, "")
        planned.pins[folded] = head


async def _is_in(git: Git, tips: list[str], commit: str) -> bool:
    return any([await git.contains(tip, commit) for tip in tips])
