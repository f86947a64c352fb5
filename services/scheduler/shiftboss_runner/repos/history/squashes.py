"""Finds the work of earlier tasks that a branch builds on, and that was squashed into its base.

Git would merge such a branch as if that work were new on both sides, and so keep whatever the
branch has removed from it.
"""

import os
from collections.abc import Mapping, Sequence

from shiftboss_common.git.run import Git
from shiftboss_runner.repos.work import Work

_TASK_TIPS = ("refs/shiftboss/*/head", "refs/shiftboss/*/kept/*", "refs/shiftboss/*/done/*")
_MOST_COMMITS_TRIED = 20


async def with_squashed_parents(git: Git, work: Work, tip: str, head: str) -> str:
    """Return the commit to merge `head` with: the base's `tip`, plus squashed work as parents."""
    squashed: dict[str, str] = {}  # Maps a squashed tip to a commit of the base that has its work.
    # Trust the recorded merge, since a forge may have altered the content.
    for predecessor in work.predecessors:
        theirs, merge = predecessor.changes.head_commit, predecessor.changes.merge_commit
        if merge and await git.commit_of(theirs) and await git.contains(tip, merge):
            squashed[theirs] = merge
    relatives = [c for c in await _relatives(git, work, tip, head) if c not in squashed]
    for theirs in relatives:
        if found := await _squash_of(git, theirs, tip, squashed):
            squashed[theirs] = found
    # A task that only removes part of a sibling's work looks squashed until the sibling is known to
    # be squashed, so check each again.
    for theirs in [c for c in relatives if c in squashed] if len(squashed) > 1 else []:
        others = {c: at for c, at in squashed.items() if not await git.contains(c, theirs)}
        if not await _squash_of(git, theirs, tip, others):
            del squashed[theirs]
    return await _with_parents(git, tip, squashed)


async def commit_with(git: Git, start: str, head: str, tip: str, paths: Sequence[str]) -> str:
    """Return a commit of the base that changed one of the paths, and has all of some work, or "".

    The work is from `start` to `head`. The base may have changed the same lines again since.
    """
    options = ("--literal-pathspecs", "rev-list", "--first-parent", "--reverse")
    touching = (await git(*options, f"{start}..{tip}", "--", *paths)).text.split()
    for commit in touching[:-1][:_MOST_COMMITS_TRIED]:  # The last has the files as `tip` does.
        if await git.applied(start, head, commit) == (await git.tree_of(commit), []):
            return commit
    return ""


async def _relatives(git: Git, work: Work, tip: str, head: str) -> list[str]:
    """Return the tips of other tasks that share unmerged commits with `head`, oldest first."""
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
    """Return `commit` with the squashed tips that it contains as extra parents.

    The new commit is in no ref, so git's garbage collection removes it.
    """
    if not (had := [theirs for theirs, at in squashed.items() if await git.contains(commit, at)]):
        return commit
    tree = await git.tree_of(commit)
    return (
        await git.as_shiftboss()
        .with_fixed_dates()
        .commit(tree, [commit, *had], "With its squashes\n")
    )
