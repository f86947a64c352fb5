"""Gives a task its branch: a new one, the one that it had, or one that the user named."""

import itertools
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from shiftboss.internal.runner.v1.repo_ops_pb2 import Predecessor
from shiftboss.scheduler.v1 import work_pb2
from shiftboss_common.contracts.task_states import ENDED, is_merged
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.history import earlier_work, folded_facts, starts
from shiftboss_runner.repos.merging import switching
from shiftboss_runner.repos.work import HEADS, ORIGIN, Facts, Work, base_tips

_SLUG_CHARACTERS = 40
_UNACCENTED = str.maketrans({"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "þ": "th"})


def slug(title: str) -> str:
    letters = unicodedata.normalize("NFKD", title).casefold().translate(_UNACCENTED)
    bare = "".join(c for c in letters if not unicodedata.combining(c) and c not in "'\u2019")
    whole = "-".join(re.findall(r"[a-z0-9]+", bare))
    if len(whole) <= _SLUG_CHARACTERS:
        return whole
    return whole[: _SLUG_CHARACTERS + 1].rpartition("-")[0] or whole[:_SLUG_CHARACTERS]


def free_name(wanted: str, branches: Collection[str]) -> str:
    """Return `wanted`, or a variant that collides with none of `branches`.

    Git stores a branch as a file, so `a` rules out `a/b`, and on some file systems `A` too.
    """
    taken = {name.casefold() for name in branches}
    if wanted.partition("/")[0].casefold() in taken:
        wanted = wanted.replace("/", "-")
    taken |= {name[: m.start()] for name in taken for m in re.finditer("/", name)}
    names = itertools.chain([wanted], (f"{wanted}-{n}" for n in itertools.count(2)))
    return next(name for name in names if name.casefold() not in taken)


async def unused_name(git: Git, wanted: str, taken: Collection[str] = ()) -> str:
    """Return a branch name that is free both here and on origin, where it may be pushed."""
    names = (ref.removeprefix(HEADS).removeprefix(ORIGIN) for ref in await git.refs(HEADS, ORIGIN))
    return free_name(wanted, [*names, *taken])


async def settle_base(git: Git, work: Work, project_base: str) -> str:
    base = work.task.base or project_base or await git.current_branch()
    if not base:
        await git("rev-parse", "--git-dir")  # If the cause is a different one, git raises with it.
        raise FailedPrecondition(
            f"{work.repository} is on no branch (HEAD is detached), so the task has nothing to be"
            " merged into; name a branch with --base, or use --in-place."
        )
    if base == work.task.branch:
        raise FailedPrecondition(
            f"{base} would be both the task's branch and its base; name the branch that it is to"
            " be merged into with --base."
        )
    return base


async def ensure(git: Git, work: Work) -> str:
    """Create the task's branch if it does not exist, and return its name."""
    await folded_facts.unfold(git, work)
    facts = await Facts.read(git, work)
    branch = work.task.branch or facts.made
    if not branch:
        return await _make(git, work)
    changes = work.task.changes
    if not facts.head and changes.head_commit and _is_named_for(work, branch):
        return await revive(git, work, changes.head_commit, changes.start_commit)
    if not facts.head:
        await _take_over(git, work, branch)
    elif not await git.commit_of(f"{HEADS}{branch}"):
        await git.change_refs(f"create {HEADS}{branch} {facts.head}")
    return branch


async def reclaim(git: Git, work: Work, facts: Facts) -> str:
    """Recreate and return the branch of a task that was archived after the restored backup."""
    branch = facts.made or work.task.branch
    if facts.made and await _is_anothers(git, work, branch):
        name = await unused_name(git, branch)
        await git.change_refs(
            f"delete {work.refs}made/{branch}", f"create {work.refs}made/{name} {facts.root}"
        )
        branch = name
    return await ensure(git, work.having(branch=branch))


async def revive(git: Git, work: Work, head: str, start: str) -> str:
    """Return the branch of a task that has no refs here, and create it at `head` if needed.

    The commits `head` and `start` may be missing too.
    """
    branch, start = work.task.branch, await git.commit_of(start)
    head = await git.commit_of(head) or start or await starts.base_tip(git, work)
    branch = branch or _wanted_name(work)
    tips, ours = await base_tips(git, branch), _is_named_for(work, branch)
    if tips and ours:
        related = await git.contains(tips[0], head) or await git.contains(head, tips[0])
        if not related or await _is_anothers(git, work, branch):
            branch, tips = await unused_name(git, branch, work.taken_names), []
    local = await git.commit_of(HEADS + branch)
    # In a new clone, origin has the branch if it was pushed.
    tip = local or (tips[0] if tips and not await git.contains(head, tips[0]) else head)
    orders = _beginning(work, start or head, tip)
    orders += [f"update {work.refs}made/{branch} {start or head}"] if ours else []
    orders += [] if local else [f"create {HEADS}{branch} {tip}"]
    await git.change_refs(*orders)
    return branch


def _is_named_for(work: Work, branch: str) -> bool:
    return bool(re.match(f"shiftboss[/-]{work.task.id}-", branch))


async def _is_anothers(git: Git, work: Work, branch: str) -> bool:
    """Return whether a later task, with the same id in another home, was given the same name."""
    makers = await git.refs(f"refs/shiftboss/{work.task.id}-*/made/{branch}")
    created = (int(ref.split("/")[2].partition("-")[2], 16) for ref in makers)  # As in `Work.key`.
    return any(time > work.task.create_time.ToMicroseconds() for time in created)


def _wanted_name(work: Work) -> str:
    return f"shiftboss/{work.task.id}-{slug(work.task.title) or 'task'}"


async def restart_if_merged(git: Git, work: Work) -> bool:
    """Start a task again if it has no unmerged work of its own, and return whether that was done.

    A merged task's branch and saved worktree move to its base. Those of a command that only ran on
    others' work move to that work as it is now, or a retry would test what has since been mended.
    """
    task, ref = work.task, f"{HEADS}{work.task.branch}"
    is_empty = task.changes.review_state == work_pb2.REVIEW_STATE_NO_CHANGES
    follows = task.default_checkout and is_empty and task.state not in ENDED
    if not (follows or is_merged(task)):
        return False
    facts, tip = await Facts.read(git, work), await git.commit_of(ref)
    if tip not in (task.changes.head_commit, facts.root):
        return False  # The branch has new work that the scheduler does not know about.
    itself = Predecessor(task=task.id, changes=task.changes, pull_request=task.pull_request)
    start = await starts.starting_commit(git, work, work.predecessors if follows else [itself])
    if not (facts.made or await git.contains(start, tip)):
        start = tip  # The user's own branch is never rewritten.
    await switching.make_way(git.at(task.worktree), tip, start)
    if await git.tree_of(tip) != await git.tree_of(start):  # Dependencies may have changed.
        (worktrees.git_folder(Path(task.worktree)) / worktrees.SET_UP).unlink(missing_ok=True)
    await git.at(task.worktree)("read-tree", "-m", "-u", tip, start)
    await git.change_refs(
        f"update {ref} {start} {tip}",
        f"update {work.refs}kept/{tip} {tip}",
        *([] if follows else earlier_work.orders(work, facts.start, tip)),
        *_beginning(work, start, start),
    )
    return True


async def _make(git: Git, work: Work) -> str:
    start = await starts.of_other_attempts(git, work)
    start = start or await starts.starting_commit(git, work, work.predecessors)
    branch = await unused_name(git, _wanted_name(work), work.taken_names)
    # One transaction, so that a crash never leaves the branch without the ref that marks its owner.
    await git.change_refs(
        f"create {work.refs}made/{branch} {start}",
        f"create {HEADS}{branch} {start}",
        *_beginning(work, start, start),
    )
    return branch


async def tip_to_take_over(git: Git, work: Work, branch: str) -> str:
    if not (tips := await base_tips(git, branch)):
        raise FailedPrecondition(
            f"{work.repository} has no branch {branch}; make it, or leave out --branch."
        )
    await worktrees.refuse_if_checked_out(git, work, branch)
    return tips[0]


async def _take_over(git: Git, work: Work, branch: str) -> None:
    ref, base = f"{HEADS}{branch}", await starts.base_tip(git, work)
    tip = await tip_to_take_over(git, work, branch)
    head = await starts.starting_commit(git, work, work.predecessors, onto=tip)
    root = (await git("merge-base", base, head, check=False)).text or head
    order = f"update {ref} {head} {tip}" if await git.commit_of(ref) else f"create {ref} {head}"
    await git.change_refs(order, *_beginning(work, root, head))


def _beginning(work: Work, root: str, head: str) -> list[str]:
    commits = {"root": root, "start": root, "head": head}
    return [f"update {work.refs}{name} {commit}" for name, commit in commits.items()]
