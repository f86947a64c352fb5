"""Finds the tasks under a branch whose work a base has taken without their commits.

Git would merge such a branch as if that work were new on both sides, and so keep whatever the
branch has removed from it.
"""

import os
from collections.abc import Mapping

from shiftboss_common.git.run import Git
from shiftboss_runner.repos.work import Work

_TASK_TIPS = ("refs/shiftboss/*/head", "refs/shiftboss/*/kept/*")
_MOST_COMMITS_TRIED = 20


async def seen_from(git: Git, work: Work, tip: str, head: str) -> str:
    """Return what to merge `head` with: a base's `tip`, with the squashed work as its parents."""
    squashed: dict[str, str] = {}  # Each with a commit of the base that has its work.
    for predecessor in work.predecessors:  # A forge may have changed it on the way.
        theirs, merge = predecessor.changes.head_commit, predecessor.changes.merge_commit
        if merge and await git.commit_of(theirs) and await git.contains(tip, merge):
            squashed[theirs] = merge
    relatives = [c for c in await _relatives(git, work, tip, head) if c not in squashed]
    for theirs in relatives:
        if found := await _squash_of(git, theirs, tip, squashed):
            squashed[theirs] = found
    # One that only removes from a sibling's work passes for squashed until that is known to be.
    for theirs in [c for c in relatives if c in squashed] if len(squashed) > 1 else []:
        others = {c: at for c, at in squashed.items() if not await git.contains(c, theirs)}
        if not await _squash_of(git, theirs, tip, others):
            del squashed[theirs]
    return await _with_parents(git, tip, squashed)


async def _relatives(git: Git, work: Work, tip: str, head: str) -> list[str]:
    """Return the tips of the other tasks that share unmerged commits with it, oldest first."""
    listed = await git("rev-list", "--parents", f"{tip}..{head}")
    parents = {commit: rest for commit, *rest in map(str.split, listed.text.splitlines())}
    if not (firsts := [c for c in parents if parents.keys().isdisjoint(parents[c])]):
        return []
    refs = await git.refs(*(f"--contains={c}" for c in firsts), f"--no-merged={tip}", *_TASK_TIPS)
    if not (tips := {commit for name, commit in refs.items() if not name.startswith(work.refs)}):
        return []
    ordered = await git("rev-list", "--topo-order", "--reverse", *sorted(tips), f"^{tip}")
    return [commit for commit in ordered.text.split() if commit in tips]


async def _squash_of(git: Git, theirs: str, tip: str, squashed: Mapping[str, str]) -> str:
    """Return a commit of the base to which `theirs` has nothing to add, or ""."""
    fork = (await git("merge-base", tip, theirs, check=False)).text
    if fork in ("", tip):
        return ""
    if not (paths := (await git("diff-tree", "-r", "--name-only", "-z", fork, theirs)).fields):
        return ""
    # The base may have changed the same lines again since, so its tip alone cannot tell.
    lines = [f"{fork}..{tip}", "--", *(path for path in paths if "\n" not in path), ""]
    options = ("--literal-pathspecs", "rev-list", "--first-parent", "--reverse", "--stdin")
    touching = (await git(*options, input=os.fsencode("\n".join(lines)))).text.split()
    for commit in dict.fromkeys([*touching[:_MOST_COMMITS_TRIED], *touching[-1:]]):
        seen = await _with_parents(git, commit, squashed)
        if await git.merged_tree(seen, theirs) == (await git.tree_of(commit), []):
            return commit
    return ""


async def _with_parents(git: Git, commit: str, squashed: Mapping[str, str]) -> str:
    """Whatever this makes is in no ref, so git collects it by itself."""
    if not (had := [theirs for theirs, at in squashed.items() if await git.contains(commit, at)]):
        return commit
    tree = await git.tree_of(commit)
    return await git.as_shiftboss().timeless().commit(tree, [commit, *had], "With its squashes\n")
