"""Says what a merge of a task would take, and holds it to the commit that was reviewed."""

from shiftboss.internal.runner.v1.repo_ops_pb2 import BranchStatus, RepoOpResult
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import encodable
from shiftboss_runner.repo_ops import diffs, landings, merge_status
from shiftboss_runner.repos.history import branch_status
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.merging import conflict_search, conflicts
from shiftboss_runner.repos.work import HEADS, Work


async def preview(repos: Repos, work: Work, reviewed: str) -> RepoOpResult:
    git = repos.git(work)
    # A person may have committed in the worktree since it was saved.
    cleaned = await repos.clean_branch(work)
    status, tree = await _look(repos, work)
    status.notes.extend(cleaned)
    if reviewed:
        if not await _has_tree(git, reviewed, tree, status.changes.head_commit):
            raise _changed(work)
        if tree != await git.tree_of(status.changes.head_commit):
            notes = await repos.save(work)
            status = await merge_status.local(repos, work)
            status.notes.extend([*cleaned, *notes])
            if await git.tree_of(status.changes.head_commit) != tree:
                raise _changed(work)
    start, head = status.changes.start_commit, status.changes.head_commit
    commit, size, late = await diffs.commit_for(git, head, tree), status, []
    if commit != head:
        await branch_status.count(git, size := BranchStatus(), start, tree)
        late = await git.changed_paths(head, tree)
    ended = work.task.changes.run_head_commit
    if ended != head and not status.changes.merge_commit:
        # A person may have committed markers since the run's own search.
        await repos.unresolved(work)
        await conflict_search.record_committed(git, work, start, head)
        unresolved = (await conflicts.unresolved(git, work, head))[: merge_status.MOST_PATHS]
        status.changes.unresolved_paths[:] = map(encodable, unresolved)
        if await git.commit_of(ended):
            late += await _paths_since(git, ended, start, head)
    paths = map(encodable, sorted(set(late))[: merge_status.MOST_PATHS])
    return RepoOpResult(branch_status=status, commit=commit, size=size.changes, late_paths=paths)


async def _paths_since(git: Git, ended: str, start: str, head: str) -> set[str]:
    """Return the paths that joined the work after its run ended, other than through the queue."""
    shown = set(await git.changed_paths(start, ended))
    for landing in await landings.between(git, ended, head):
        landed = set(await git.changed_paths(landing.before, landing.after))
        shown |= landed.difference(await git.changed_paths(start, landing.before))
    return set(await git.changed_paths(start, head)) - shown


async def _look(repos: Repos, work: Work) -> tuple[BranchStatus, str]:
    """Return the branch status, and the tree of all of the work."""
    git, status = repos.git(work), await merge_status.local(repos, work)
    head, tree = status.changes.head_commit, await repos.snapshot(work)
    tip = tree and await git.commit_of(HEADS + status.branch)
    if tip not in ("", head):  # The status is of the work from before the branch began anew.
        if tree != await git.tree_of(tip):
            return await repos.branch_status(work), tree
        tree = ""
    return status, tree or await git.tree_of(head)


async def _has_tree(git: Git, reviewed: str, tree: str, head: str) -> bool:
    if commit := await git.commit_of(reviewed):
        return await git.tree_of(commit) == tree
    # The diff may have been made on another machine, before the last of the work was committed.
    for parent in filter(None, (head, await git.commit_of(f"{head}^"))):
        if (await diffs.commit_for(git, parent, tree)).startswith(reviewed):
            return True
    return False


def _changed(work: Work) -> FailedPrecondition:
    id = work.task.id
    return FailedPrecondition(
        f"The work of task {id} is not that of the commit that was reviewed; read"
        f" `shiftboss diff {id}`, and merge it again.",
        reason="WORK_CHANGED",
    )
