"""Fetches from the depot all that a task needs on this machine."""

from collections.abc import Iterable
from dataclasses import replace

from shiftboss.internal.runner.v1.depot_pb2 import ListRefsResponse
from shiftboss.internal.runner.v1.repo_ops_pb2 import Predecessor
from shiftboss_runner.repos.equipping import submodules
from shiftboss_runner.repos.saving import pod_files
from shiftboss_runner.repos.work import Facts, Work
from shiftboss_runner.sync import catching_up, mirrors, sending
from shiftboss_runner.sync.transfers import CannotTravel, Transfer, flat


async def fetch(transfer: Transfer, *, with_branch: bool = True) -> Work:
    """Fetch a task's code, and return the work adapted to this machine. Hold the task's lock."""
    is_mirrored = transfer.work.is_mirrored
    # A refresh waits for the project's own machine, so it runs outside the lock, and the refs are
    # listed again inside it.
    if (
        transfer.run
        and is_mirrored
        and (why := (await transfer.list_refs(refresh=True)).travel_problem)
    ):
        raise CannotTravel(why)
    async with transfer.lock:
        listed = await transfer.list_refs()
        if is_mirrored:
            transfer = replace(transfer, work=await mirrors.refresh(transfer, listed))
        refs = listed.task_refs
        for_home = ("aside/", pod_files.PREFIX)
        await transfer.download(
            [refs[n] for n in refs if not (is_mirrored and n.startswith(for_home))], listed
        )
    base = listed.home_refs.get(f"heads/{flat(transfer.work.task.base)}", "")
    used = [refs.get("tip") or refs.get(sending.CHECK) or base]
    await _bring_links(transfer, used + [base] * transfer.work.task.update_from_base, listed)
    if with_branch:
        await catching_up.take_branch(transfer, refs)
    if not is_mirrored:
        await catching_up.take_side_work(transfer, refs)
    work = transfer.work
    if transfer.run and work.predecessors and await _starts_anew(transfer):
        brought = [await _bring(transfer, p, listed) for p in work.predecessors]
        work = replace(work, predecessors=brought)
        await _bring_links(transfer, [p.changes.head_commit for p in brought], listed)
    return work


async def _starts_anew(transfer: Transfer) -> bool:
    work = transfer.work
    return work.task.default_checkout or not (await Facts.read(transfer.git, work)).head


async def _bring_links(
    transfer: Transfer, commits: Iterable[str], listed: ListRefsResponse
) -> None:
    """Download the submodule commits that earlier tasks made, which only the depot may have."""
    if not (transfer.run and transfer.work.is_mirrored):
        return
    links = [(await submodules.links_in(transfer.git, commit)).values() for commit in commits]
    if wants := set[str]().union(*links):
        async with transfer.lock:
            await transfer.download(wants, listed)


async def _bring(
    transfer: Transfer, predecessor: Predecessor, listed: ListRefsResponse
) -> Predecessor:
    """Fetch a predecessor's work. Return it by commit, since its branch may be stale here."""
    changes, is_mirrored = predecessor.changes, transfer.work.is_mirrored
    if not is_mirrored and await sending.has_arrived(transfer.git, predecessor):
        return predecessor
    tip = listed.task_refs.get(f"after/{changes.head_commit}", changes.head_commit)
    async with transfer.lock:
        here = await transfer.download([tip, changes.merge_commit], listed)
    if not here:
        if is_mirrored:
            raise CannotTravel(f"The work of task {predecessor.task} has not reached the server.")
        return predecessor
    brought = Predecessor(task=predecessor.task, changes=changes)
    brought.changes.head_commit = tip
    return brought
