"""Deletes tasks, and retries the clean-up of each place that held their data until it succeeds."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial

from sqlalchemy import Connection

from shiftboss.internal.runner.v1.errands_pb2 import Errand
from shiftboss.scheduler.v1.scheduler_pb2 import TaskDeletion
from shiftboss_common.db import compaction, upgrade_copies
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.logs import log
from shiftboss_common.loops import Signal, in_background, shielded
from shiftboss_scheduler.change import deletion
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.depot.repositories import Repositories
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.fleet.registry import own_name
from shiftboss_scheduler.notify import outbox
from shiftboss_scheduler.orchestration import forgetting
from shiftboss_scheduler.store import cleanups, runs, tasks
from shiftboss_scheduler.store.cleanups import Cleanup, Place

_STOP_WAIT_SECONDS = 10
_CLEANUP_WAIT_SECONDS = 20
_RETRY_SECONDS = 60


class Deleter:
    def __init__(self, dispatcher: Dispatcher, repositories: Repositories) -> None:
        self._dispatcher = dispatcher
        self._database = dispatcher.database
        self._clock = dispatcher.clock
        self._repositories = repositories
        self._changed = Signal()
        # The error and time of each last failure. Not stored, since git's errors can quote the
        # task.
        self._failures: dict[Cleanup, tuple[str, float]] = {}
        # The `env` of deleted tasks, for their teardowns. Not stored, since it holds secrets.
        self._envs: dict[int, dict[str, str]] = {}

    async def delete(self, id: str) -> None:
        # A caller that disconnects must not leave the task cancelled but not deleted.
        await shielded(self._stop_and_delete(id))

        def is_settled(tx: Transaction) -> bool:
            return all(map(self._obstacle, cleanups.pending(tx.db, int(id))))

        await self._wait_until(is_settled, self._changed, _CLEANUP_WAIT_SECONDS)

    async def describe(self, id: str) -> TaskDeletion:
        def read(tx: Transaction) -> TaskDeletion:
            if not tasks.was_deleted(tx.db, id):
                tasks.get(tx.db, id)  # NOT_FOUND for an id that was never given out.
                raise FailedPrecondition(
                    f"Task {id} is not deleted; `shiftboss delete {id}` does that.",
                    reason="TASK_NOT_DELETED",
                )
            pending = map(self._description, cleanups.pending(tx.db, int(id)))
            return TaskDeletion(pending=pending, kept=cleanups.kept(tx.db, int(id)))

        return await self._dispatcher.read(read)

    async def run(self, places: Collection[Place]) -> None:
        """Run the pending clean-ups.

        Each machine and depot has its own worker, so that a slow one delays no other.
        """
        busy: set[tuple[Place, str]] = set()

        async def notice_machines() -> None:
            while True:
                await self._dispatcher.fleet.changed.next().wait()
                self._changed.fire()

        async def work_off(due: Sequence[Cleanup]) -> None:
            await self._clean(due)
            busy.remove((due[0].place, due[0].name))
            self._changed.fire()

        async with in_background(notice_machines), asyncio.TaskGroup() as group:
            while True:
                # Copy `busy` before the read, which may still list what a worker is about to
                # finish.
                woken, skipped = self._changed.next(), set(busy)
                batches = defaultdict[tuple[Place, str], list[Cleanup]](list)
                for cleanup in await self._database.read(cleanups.pending):
                    if cleanup.place in places and self._is_due(cleanup):
                        batches[cleanup.place, cleanup.name].append(cleanup)
                for key in batches.keys() - skipped:
                    busy.add(key)
                    group.create_task(work_off(batches[key]))
                await self._clock.wait(woken, _RETRY_SECONDS if self._failures else None)

    async def _stop_and_delete(self, id: str) -> None:
        def has_stopped(tx: Transaction) -> bool:
            run = runs.of_task(tx.db, id)
            return not (run and self._dispatcher.fleet.connection_to(run.machine))

        def delete(tx: Transaction) -> None:
            task = tasks.with_inputs(tx.db, tasks.get(tx.db, id))
            deletion.delete(tx, id)
            self._envs[int(id)] = dict(task.env)
            outbox.forget_task(tx.db, id)
            forgetting.forget_task(tx, id)

        await self._dispatcher.change(partial(deletion.stop, id=id))
        # Waiting keeps the task's slot taken while it still runs, and counts the last of its usage.
        await self._wait_until(has_stopped, self._database.changed, _STOP_WAIT_SECONDS)
        await self._dispatcher.change(delete)
        self._changed.fire()

    async def _wait_until(
        self, condition: Callable[[Transaction], bool], signal: Signal, seconds: float
    ) -> None:
        deadline = self._clock.awake_seconds() + seconds
        while (left := deadline - self._clock.awake_seconds()) > 0:
            changed = signal.next()
            if await self._dispatcher.read(condition):
                return
            await self._clock.wait(changed, left)

    async def _clean(self, due: Sequence[Cleanup]) -> None:
        """Run the clean-ups of one place. Tasks in a database or a depot share one rewrite."""
        place, name = due[0].place, due[0].name
        for batch in ([one] for one in due) if place == Place.MACHINE else [list(due)]:
            kept: Sequence[str] | None = ()
            try:
                if place == Place.DATABASE:
                    await self._clean_database([cleanup.task_id for cleanup in batch])
                elif place == Place.MACHINE:
                    kept = await self._send(batch[0])
                elif name in self._repositories.existing_keys():
                    depot = await self._repositories.open(name)
                    await depot.erase([str(cleanup.task_id) for cleanup in batch])
            except (ShiftbossError, OSError) as error:
                reason = error.reason if isinstance(error, ShiftbossError) else error.strerror
                log.info("a clean-up is put off", task=str(batch[0].task_id), reason=reason)
                self._failures |= dict.fromkeys(batch, (str(error), self._clock.awake_seconds()))
                continue
            if kept is None:
                return
            for cleanup in batch:
                await self._database.write(partial(cleanups.finish, cleanup=cleanup, kept=kept))
                self._failures.pop(cleanup, None)
                await self._database.read(partial(self._forget_env_if_done, id=cleanup.task_id))

    def _forget_env_if_done(self, db: Connection, id: int) -> None:
        if not cleanups.pending(db, id):
            self._envs.pop(id, None)

    async def _clean_database(self, ids: Sequence[int]) -> None:
        path = self._database.path
        await asyncio.to_thread(upgrade_copies.remove_containing, path, "tasks", ids)
        await compaction.vacuum(path)
        await compaction.truncate_log(path)

    async def _send(self, cleanup: Cleanup) -> Sequence[str] | None:
        """Send a clean-up to its runner. Return what was kept, or None if it is disconnected."""
        errand = Errand.FromString(cleanup.errand)
        errand.machine = self._machine_of(cleanup)
        errand.task.env.update(self._envs.get(cleanup.task_id, {}))
        connection = self._dispatcher.fleet.connection_to(errand.machine)
        if not connection or (result := await connection.run_operation(errand)) is None:
            return None
        if result.problem:
            raise FailedPrecondition(result.problem, reason=result.problem_reason)
        return [f"On {errand.machine}: {sentence}" for sentence in result.kept]

    def _machine_of(self, cleanup: Cleanup) -> str:
        return cleanup.name or own_name(self._dispatcher.fleet.machines)

    def _is_away(self, cleanup: Cleanup) -> bool:
        connection = self._dispatcher.fleet.connection_to(self._machine_of(cleanup))
        return cleanup.place == Place.MACHINE and not connection

    def _is_due(self, cleanup: Cleanup) -> bool:
        failure = self._failures.get(cleanup)
        rested = not failure or self._clock.awake_seconds() - failure[1] >= _RETRY_SECONDS
        return rested and not self._is_away(cleanup)

    def _obstacle(self, cleanup: Cleanup) -> str:
        if self._dispatcher.policy.restored and cleanup.place != Place.DATABASE:
            return "The home was restored, and waits for `shiftboss resume --all`."
        if self._is_away(cleanup):
            return "It is cleaned once its runner connects."
        failure = self._failures.get(cleanup)
        return f"{failure[0]} It is tried again every minute." if failure else ""

    def _description(self, cleanup: Cleanup) -> str:
        where = {
            Place.DATABASE: "The scheduler's database file",
            Place.DEPOT: "The server's copy of the repository",
            Place.MACHINE: f"Machine {self._machine_of(cleanup)}",
        }[cleanup.place]
        why = self._obstacle(cleanup) or "It is being cleaned."
        return f"{where} may still have data of task {cleanup.task_id}. {why}"
