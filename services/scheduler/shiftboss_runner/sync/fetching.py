"""Fetches from the depot all that a task needs on this machine."""

from collections.abc import Iterable
from dataclasses import replace

from shiftboss.internal.runner.v1.depot_pb2 import ListRefsResponse
from shiftboss.internal.runner.v1.errands_pb2 import Predecessor
from shiftboss_runner.repos import submodules
from shiftboss_runner.repos.work import Facts, Work
from shiftboss_runner.sync import catching_up, mirrors, sending
from shiftboss_runner.sync.transfers import CannotTravel, Trip, flat


async def fetch(trip: Trip, *, with_branch: bool = True) -> Work:
    """Fetch a task's code, and return the work adapted to this machine. Hold the task's lock."""
    is_mirrored = trip.work.is_mirrored
    # A refresh waits for the project's own machine, so it runs outside the lock, and the refs are
    # listed again inside it.
    if trip.run and is_mirrored and (why := (await trip.list_refs(refresh=True)).travel_problem):
        raise CannotTravel(why)
    async with trip.lock:
        listed = await trip.list_refs()
        if is_mirrored:
            trip = replace(trip, work=await mirrors.refresh(trip, listed))
        refs = listed.task_refs
        await trip.download([refs[n] for n in refs if not (is_mirrored and "aside/" in n)], listed)
    base = listed.home_refs.get(f"heads/{flat(trip.work.task.base)}", "")
    await _bring_links(trip, [refs.get("tip") or base], listed)
    if with_branch:
        await catching_up.take_branch(trip, refs)
    if not is_mirrored:
        await catching_up.take_side_work(trip, refs)
    work = trip.work
    if trip.run and work.predecessors and not (await Facts.read(trip.git, work)).head:
        brought = [await _bring(trip, p, listed) for p in work.predecessors]
        work = replace(work, predecessors=brought)
        await _bring_links(trip, [p.changes.head_commit for p in brought], listed)
    return work


async def _bring_links(trip: Trip, commits: Iterable[str], listed: ListRefsResponse) -> None:
    """Download the submodule commits that earlier tasks made, which only the depot may have."""
    if not (trip.run and trip.work.is_mirrored):
        return
    links = [(await submodules.links_in(trip.git, commit)).values() for commit in commits]
    if wants := set[str]().union(*links):
        async with trip.lock:
            await trip.download(wants, listed)


async def _bring(trip: Trip, predecessor: Predecessor, listed: ListRefsResponse) -> Predecessor:
    """Fetch a predecessor's work. Return it by commit, since its branch may be stale here."""
    changes, is_mirrored = predecessor.changes, trip.work.is_mirrored
    if not is_mirrored and await sending.has_come_home(trip.git, predecessor):
        return predecessor
    tip = listed.task_refs.get(f"after/{changes.head_commit}", changes.head_commit)
    async with trip.lock:
        here = await trip.download([tip, changes.merge_commit], listed)
    if not here:
        if is_mirrored:
            raise CannotTravel(f"The work of task {predecessor.task} has not reached the server.")
        return predecessor
    brought = Predecessor(task=predecessor.task, changes=changes)
    brought.changes.head_commit = tip
    return brought
