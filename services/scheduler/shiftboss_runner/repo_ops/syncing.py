"""The repository operations that transfer code to and from the depot."""

from collections.abc import Mapping
from functools import partial

from shiftboss.internal.runner.v1 import depot_pb2
from shiftboss_common.git import bundles
from shiftboss_runner.repo_ops import teardowns
from shiftboss_runner.repos.work import HEADS, Facts, Work
from shiftboss_runner.sync import fetching, sending
from shiftboss_runner.sync.transfers import Trip, ids_in, persist


async def fetch(trip: Trip) -> Work:
    """Fetch a task's work. If a run here is using the branch, fetch only the side branches."""
    if trip.run and trip.work.is_mirrored:
        return trip.work
    errand = Trip(trip.repos, trip.server, trip.work)
    return await persist(partial(fetching.fetch, errand, with_branch=not trip.run))


async def send(trip: Trip) -> None:
    at_home = not trip.work.is_mirrored
    if trip.run:
        await persist(partial(sending.send, trip, with_base=at_home))
        return
    await trip.repos.save(trip.work)
    if not at_home:
        await persist(partial(sending.send, trip, depot_pb2.PURPOSE_LAST))
        return
    with_work = bool(await sending.tip_of(trip.git, trip.work))
    if with_work and "tip" in (await persist(trip.list_refs)).task_refs:
        await fetch(trip)  # What a person committed here must go on top of the depot's work.
        with_work = await sending.has_unsent_work(trip)
    await persist(partial(sending.send, trip, with_base=True, with_work=with_work))


async def send_spawned(trip: Trip, commits: Mapping[str, str]) -> None:
    """Upload, as side branches, the work of tasks that have this mirror as their project."""
    if not (commits and trip.work.is_mirrored and trip.work.has_repository):
        return
    # The other commits are in other repositories.
    here = await bundles.kinds(trip.git, commits.values())
    refs = {f"aside/{id}-task-{task}": id for task, id in commits.items() if id in here}
    if refs:
        await persist(partial(_upload, trip, refs))


async def _upload(trip: Trip, refs: Mapping[str, str]) -> None:
    async with trip.lock:
        with trip.repos.scratch() as folder:
            view, had = await bundles.view_of(trip.git, folder), ids_in(await trip.list_refs())
            bundle = await bundles.pack(view, refs.values(), had)
            await trip.upload(depot_pb2.Manifest(task_refs=refs), bundle)


async def release(trip: Trip) -> None:
    """Upload a task's unsent work, then remove its worktree and branch from the mirror.

    Every step can be repeated after a crash.
    """
    git, work = trip.git, trip.work
    if trip.run or not (work.is_mirrored and work.has_repository):
        return
    if await trip.repos.save(work) or await sending.has_unsent_work(trip):
        await persist(partial(sending.send, trip, depot_pb2.PURPOSE_LAST))
    await teardowns.clear_worktree(trip.repos, work)
    facts, own = await Facts.read(git, work), await trip.own_refs()
    doomed = [work.refs + name for name in own if not name.startswith("kept/")]
    if facts.head:
        branch = HEADS + (work.task.branch or facts.made)
        unfinished = {id for name, id in own.items() if name.startswith("unfinished/")}
        sides = await git.refs(f"{branch}-unfinished*")
        doomed += [branch, *(ref for ref, id in sides.items() if id in unfinished)]
    await git.change_refs(*(f"delete {ref}" for ref in doomed))
    await git("-c", "gc.auto=6700", "-c", "gc.autoDetach=false", "gc", "--auto", "-q", check=False)
