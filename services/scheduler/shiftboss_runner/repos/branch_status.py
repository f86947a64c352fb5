"""Computes a task's branch status: what it changed, and from which commit that is counted."""

from shiftboss.internal.runner.v1.repo_ops_pb2 import BranchStatus
from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import encodable
from shiftboss_common.text.units import KIB
from shiftboss_runner.repos.work import HEADS, Facts, Work, base_tips

_MAX_PATHS = 1000
_MAX_PATH_BYTES = 100 * KIB


async def compute(git: Git, work: Work, worktree: str) -> BranchStatus:
    found = BranchStatus(base=work.task.base, branch=work.task.branch, worktree=worktree)
    found.notes.extend(work.notes)
    start, head = await span(git, work)
    found.changes.start_commit, found.changes.head_commit = start, head
    if start != head:
        await count(git, found, start, head)
    return found


async def count(git: Git, found: BranchStatus, start: str, end: str) -> None:
    """Fill in the size and the paths of what differs between two commits or trees."""
    changes = found.changes
    options = ("-r", "--numstat", "--find-renames", "-z")
    fields, room = iter((await git("diff-tree", *options, start, end)).fields), _MAX_PATH_BYTES
    for field in fields:
        added, removed, path = field.split("\t", 2)
        changes.file_count += 1
        if added != "-":  # Else it is binary.
            changes.added_lines += int(added)
            changes.removed_lines += int(removed)
        for name in map(encodable, [path] if path else [next(fields), next(fields)]):
            room -= len(name.encode())
            if room >= 0 and len(found.paths) < _MAX_PATHS:
                found.paths.append(name)


async def span(git: Git, work: Work, *, just_saved: bool = False) -> tuple[str, str]:
    """Return the start and head commits of the task's changes, and record them in its refs."""
    facts, task = await Facts.read(git, work), work.task
    head = await git.commit_of(f"{HEADS}{task.branch}") or facts.head
    if not facts.head:
        return (task.changes.start_commit, task.changes.head_commit) if not head else (head, head)
    if head == facts.head:
        return facts.start, head
    bases = await base_tips(git, task.base)
    shared = (await git("merge-base", head, *bases, check=False)).text if bases else ""
    if shared != head:
        start = await _start(git, facts.root, shared, head)
    elif just_saved and facts.start == facts.head:
        start = head  # The branch has no commits of its own, and only caught up with the base.
    else:
        # The branch was merged, so the merge base is no guide to its start.
        return facts.start, head
    await git.change_refs(f"update {work.refs}start {start}", f"update {work.refs}head {head}")
    return start, head


async def _start(git: Git, root: str, shared: str, head: str) -> str:
    """Return the commit to count changes from. `shared` is the merge base of branch and base."""
    if not shared or shared == root:
        return root
    if await git.contains(shared, root) or not await git.contains(head, root):
        return shared
    if await git.contains(root, shared):
        return root
    # The branch began at its predecessors' work, and has merged a newer base. Exclude both.
    tree, conflicts = await git.merged_tree(root, shared)
    if conflicts:
        return shared
    fixed = git.as_shiftboss().with_fixed_dates()
    return await fixed.commit(tree, [root, shared], "What a task's changes are counted from\n")
