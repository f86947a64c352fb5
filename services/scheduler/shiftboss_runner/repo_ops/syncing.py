"""The repository operations that transfer code to and from the depot."""

from collections.abc import Mapping
from functools import partial

from shiftboss.internal.runner.v1 import depot_pb2
from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOpResult
from shiftboss_common.contracts.task_states import is_archived
from shiftboss_common.git import bundles
from shiftboss_runner.repo_ops import new_work, teardowns
from shiftboss_runner.repos.history import folded_facts
from shiftboss_runner.repos.work import HEADS, Facts, Work
from shiftboss_runner.sync import fetching, sending
from shiftboss_runner.sync.transfers import Transfer, ids_in, with_retries


async def fetch(transfer: Transfer) -> Work:
    """Fetch a task's work. If a run here is using the branch, fetch only the side branches."""
    if transfer.run and transfer.work.is_mirrored:
        return transfer.work
    without_run = Transfer(transfer.repos, transfer.server, transfer.work)
    return await with_retries(partial(fetching.fetch, without_run, with_branch=not transfer.run))


async def send(transfer: Transfer) -> None:
    at_home = not transfer.work.is_mirrored
    if transfer.run:
        await with_retries(partial(sending.send, transfer, with_base=at_home))
        return
    await transfer.repos.save(transfer.work)
    if not at_home:
        await with_retries(partial(sending.send, transfer, depot_pb2.PURPOSE_LAST))
        return
    await folded_facts.unfold(transfer.git, transfer.work)
    with_work = bool(await sending.tip_of(transfer.git, transfer.work))
    if with_work and "tip" in (await with_retries(transfer.list_refs)).task_refs:
        await fetch(transfer)  # What a person committed here must go on top of the depot's work.
        with_work = await sending.has_unsent_work(transfer)
    await with_retries(partial(sending.send, transfer, with_base=True, with_work=with_work))


async def send_spawned(transfer: Transfer, commits: Mapping[str, str]) -> None:
    """Upload, as side branches, the work of tasks that have this mirror as their project."""
    if not (commits and transfer.work.is_mirrored and transfer.work.has_repository):
        return
    # The other commits are in other repositories.
    here = await bundles.object_types(transfer.git, commits.values())
    refs = {f"aside/{id}-task-{task}": id for task, id in commits.items() if id in here}
    if refs:
        await with_retries(partial(_upload, transfer, refs))


async def _upload(transfer: Transfer, refs: Mapping[str, str]) -> None:
    async with transfer.lock:
        with transfer.repos.scratch() as folder:
            view, had = (
                await bundles.scratch_repository(transfer.git, folder),
                ids_in(await transfer.list_refs()),
            )
            bundle = await bundles.pack(view, refs.values(), had)
            await transfer.upload(depot_pb2.Manifest(task_refs=refs), bundle)


async def release(transfer: Transfer, result: RepoOpResult) -> None:
    """Upload a task's unsent work, then remove its worktree and branch from the mirror.

    A worktree that a person still needs stays. Every step can be repeated after a crash.
    """
    git, repos, work = transfer.git, transfer.repos, transfer.work
    if transfer.run or not (work.is_mirrored and work.has_repository):
        return
    await new_work.save_edits(repos, work)
    result.why_kept = await new_work.why_kept(repos, work)
    if (not result.why_kept and await repos.save(work)) or await sending.has_unsent_work(transfer):
        await with_retries(partial(sending.send, transfer, depot_pb2.PURPOSE_LAST))
        if is_archived(work.task) and (found := await new_work.status(repos, work)):
            result.branch_status.CopyFrom(found)
            result.has_new_work = True
            return
    result.why_kept = result.why_kept or await teardowns.clear_worktree(repos, work, [])
    if result.why_kept:
        return
    facts, own = await Facts.read(git, work), await transfer.own_refs()
    doomed = [work.refs + name for name in own if not name.startswith("kept/")]
    if facts.head:
        branch = HEADS + (work.task.branch or facts.made)
        unfinished = {id for name, id in own.items() if name.startswith("unfinished/")}
        sides = await git.refs(f"{branch}-unfinished*")
        doomed += [branch, *(ref for ref, id in sides.items() if id in unfinished)]
    await git.change_refs(*(f"delete {ref}" for ref in doomed))
    await git("-c", "gc.auto=6700", "-c", "gc.autoDetach=false", "gc", "--auto", "-q", check=False)
