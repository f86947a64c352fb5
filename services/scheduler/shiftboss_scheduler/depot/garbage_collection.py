"""Deletes the refs of tasks that were archived long ago, and runs `git gc` on the depots."""

import asyncio
from datetime import timedelta
from functools import partial

from shiftboss_common.contracts.task_states import is_archived, is_auxiliary
from shiftboss_common.errors import NotFound
from shiftboss_common.times import from_timestamp
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.depot.repositories import Depot, Repositories, task_prefix
from shiftboss_scheduler.depot.uploads import ASIDE
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.store import tasks

# Long enough for a machine that was disconnected to upload the work that it still has.
KEPT_AFTER_ARCHIVE = timedelta(days=30)
_SWEEP_SECONDS = 6 * 3600
_BUNDLES_BETWEEN_SWEEPS = 200  # Each is a pack, and many packs slow git.


class Sweeper:
    def __init__(self, dispatcher: Dispatcher, repositories: Repositories) -> None:
        self._dispatcher = dispatcher
        self._repositories = repositories
        self._bundles = _BUNDLES_BETWEEN_SWEEPS
        self._due = asyncio.Event()

    def count_upload(self, size_bytes: int) -> None:
        self._bundles += bool(size_bytes)
        if self._bundles >= _BUNDLES_BETWEEN_SWEEPS:
            self._due.set()

    async def run(self) -> None:
        while True:
            # With no depot there is no timer. The first upload triggers a sweep.
            timer = _SWEEP_SECONDS if self._repositories.existing_keys() else None
            await self._dispatcher.clock.wait(self._due, timer)
            self._due.clear()
            self._bundles = 0
            for key in self._repositories.existing_keys():
                await sweep(self._dispatcher, await self._repositories.open(key))


async def sweep(dispatcher: Dispatcher, depot: Depot, *, dry_run: bool = False) -> dict[str, int]:
    """Delete the refs that no task needs any more, and return how many, by task id."""
    counts = {}
    for id in await depot.task_ids():
        async with depot.lock:
            if await dispatcher.read(partial(_is_gone, id=id)):
                own = task_prefix(id)
                # A side branch is kept until the project's machine confirms that it has it.
                names = [n for n in (await depot.refs(own))[own] if not n.startswith(ASIDE)]
                if names:
                    counts[id] = len(names)
                if not dry_run:
                    await depot.write({own + name: "" for name in names})
                    depot.forget_access(id)
    if not dry_run:
        await depot.git("-c", "gc.auto=6700", "-c", "gc.autoDetach=false", "gc", "--auto", "-q")
    return counts


def _is_gone(tx: Transaction, id: str) -> bool:
    """Return whether a task's refs can be deleted: it is torn down, and long archived."""
    try:
        task = tasks.get(tx.db, id)
    except NotFound:
        # The database was restored from before this task, so its refs may be the only copy of its
        # work.
        return False
    if is_auxiliary(task):  # It has no work of its own.
        return is_archived(task)
    if not is_archived(task) or task.HasField("teardown") or task.kept_worktrees:
        return False
    if tx.home_of(task) not in tx.machines:
        # The task's home has left the fleet, so no teardown fetched its work.
        return False
    return tx.now - from_timestamp(task.archive_time) >= KEPT_AFTER_ARCHIVE
