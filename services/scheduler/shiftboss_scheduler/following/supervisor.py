"""Runs one watcher for each open pull request, so that a slow forge delays only its own."""

import asyncio

from shiftboss.scheduler.v1.review_pb2 import ListReviewsRequest
from shiftboss_common.contracts.following import is_watched
from shiftboss_common.loops import Signal
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.forges.registry import Forges
from shiftboss_scheduler.store import reviews, tasks


async def watch_pull_requests(dispatcher: Dispatcher, forges: Forges) -> None:
    watchers: dict[str, Signal] = {}

    async def watch(id: str) -> None:
        from shiftboss_scheduler.following.watcher import Watcher  # It imports a Markdown parser.

        await Watcher(dispatcher, forges, id).run(watchers[id])
        del watchers[id]

    # A task that is running is picked up by its next change.
    ids = await dispatcher.read(_watched)
    async with asyncio.TaskGroup() as group:
        while True:
            changed = dispatcher.pull_requests_changed.next()
            for id in ids | dispatcher.take_changed_pull_requests():
                if id in watchers:
                    watchers[id].fire()
                else:
                    watchers[id] = Signal()
                    group.create_task(watch(id))
            ids = set()
            await changed.wait()


def _watched(tx: Transaction) -> set[str]:
    awaiting = (tasks.get(tx.db, id) for id in reviews.awaiting(tx.db, ListReviewsRequest()))
    return {task.id for task in awaiting if is_watched(task)}
