"""Removes a deleted task's worktree, branches and refs. Each step can be repeated after a crash."""

import asyncio
import contextlib
import re
from collections.abc import Callable

from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE
from shiftboss_common.disks import delete_folder
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.git.branch_names import prefixes_for
from shiftboss_common.git.pruning import Pruner, prune, redact_branch_names
from shiftboss_common.git.run import Git
from shiftboss_runner.host import projects
from shiftboss_runner.repo_ops import check_teardowns, teardowns
from shiftboss_runner.repo_ops.spent_refs import SIDE_BRANCH
from shiftboss_runner.repos.equipping import submodules
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import HEADS, Facts, Work
from shiftboss_runner.sync import mirrors
from shiftboss_runner.sync.transfers import Transfer

_CHECKED_OUT = re.compile("(?:checked out|used by worktree) at '(.*)'")


async def delete(repos: Repos, work: Work) -> list[str]:
    """Delete a task's work. Return notes on what was kept, which quote none of the task's text."""
    for folder in repos.left_by_sandboxes(work):
        await asyncio.to_thread(delete_folder, folder)
    if work.task.checkout == CHECKOUT_IN_PLACE:
        return []
    with contextlib.suppress(ShiftbossError):  # A restored worktree must be relinked to git first.
        work = await repos.recover(work)
    git, path = repos.git(work), repos.worktree_path(work)
    kept = await _run_teardown(repos, work)
    if work.has_repository:
        await teardowns.remove_worktree(git, path, repos.lock(work.repository))
        async with repos.lock(work.repository):
            for branch in await _branches(git, work):
                kept += await _delete_branch(git, branch)
        # Last, since the refs identify the task's branches.
        await _delete_refs(git, work.refs)
    elif not work.is_mirrored and path.exists():
        kept.append(f"{work.repository} is no git repository any more, so no branch was deleted.")
    for project in (top / path.parent.name for top in repos.worktree_folders()):
        for folder in (project / path.name, *project.glob(f"{path.name}.*")):
            await asyncio.to_thread(delete_folder, folder)
    await check_teardowns.remove_work_of(repos, work.task.id)
    return kept


async def prune_mirror(
    transfer: Transfer, pruner: Pruner, has_runs: Callable[[Work], bool]
) -> None:
    """Prune a deleted task's commits from a mirror. The user's own repository is never pruned."""
    if not (transfer.work.is_mirrored and transfer.work.has_repository):
        return
    # A run that begins from here on waits for this lock, since it fetches first.
    async with pruner.alone(), transfer.lock:
        if has_runs(transfer.work):
            raise FailedPrecondition(
                "Its commits can be pruned only while no task of its project runs there.",
                reason="MIRROR_IN_USE",
            )
        await redact_branch_names(transfer.git, f"{mirrors.APPLIED}settings", transfer.work.task.id)
        await prune(transfer.git)


async def _run_teardown(repos: Repos, work: Work) -> list[str]:
    """Run the project's teardown command. A failure returns a note, and the deletion goes on."""
    if not (work.has_repository and repos.has_worktree(work)):
        return []
    try:
        project = projects.settings(work.repository)
        # With other values than the task's, it could remove something of the user's.
        if project.teardown and set(work.task.env_names) - set(work.task.env):
            return ["The teardown was not run, since the task's --env values are gone."]
        failed = 0
        if project.teardown:
            failed, _ = await teardowns.run_teardown_command(repos, work)
    except ShiftbossError:
        failed = True
    left = "The teardown command in .shiftboss.toml failed, so what the set-up made may be left."
    return [left] if failed else []


async def _branches(git: Git, work: Work) -> list[str]:
    """Return the branches that Shiftboss made for the task. One that the user named is theirs."""
    facts, own = await Facts.read(git, work), await git.refs(work.refs)
    asides = (f"{work.refs}unfinished/", f"{work.refs}aside/")
    side_tips = {commit for ref, commit in own.items() if ref.startswith(asides)}
    heads = {ref.removeprefix(HEADS): commit for ref, commit in (await git.refs(HEADS)).items()}
    # After a merged branch is deleted, a task of another home may have reused its name.
    shared = len(await git.refs(f"refs/shiftboss/{work.task.id}-*/made/{facts.made}")) > 1
    made = "" if shared and heads.get(facts.made) != facts.head else facts.made
    # A mirror may also have the branch as a copy from home, for a task that was based on it.
    copies = prefixes_for(work.task.id) if work.is_mirrored else ()
    return [
        name
        for name, commit in heads.items()
        if name == made
        or name.startswith(copies)
        or (commit in side_tips and SIDE_BRANCH.fullmatch(name))
    ]


async def _delete_branch(git: Git, branch: str) -> list[str]:
    """Delete a branch, or return a note if it is checked out.

    `git branch -D` also removes its reflog and settings, and refuses a branch that is being
    rebased.
    """
    done = await git("branch", "-q", "-D", "--", branch, check=False)
    if found := _CHECKED_OUT.search(done.stderr):
        return [
            f"Its branch is checked out in {found[1]}, so it was kept; switch to another there, and"
            " remove it with `git branch -D`."
        ]
    if done.code:
        raise FailedPrecondition(f"git cannot delete its branch: {done.error_message}")
    return []


async def _delete_refs(git: Git, prefix: str) -> None:
    """Delete the refs under a prefix, here and in the checkouts of submodules."""
    for path in await submodules.links(git):
        if ((inner := git.at(path)).directory / ".git").exists():
            await _delete_refs(inner, prefix)
    if refs := await git.refs(prefix):
        await git.change_refs(*(f"delete {ref}" for ref in refs))
