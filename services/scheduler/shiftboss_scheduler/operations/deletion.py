"""Deletes tasks, and retries the clean-up of each place that held their data until it succeeds."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from sqlalchemy import Connection

from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOp, RepoOpResult
from shiftboss.scheduler.v1.scheduler_pb2 import TaskDeletion
from shiftboss_common.db import compaction, upgrade_copies
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.logs import log
from shiftboss_common.loops import Signal, shielded
from shiftboss_scheduler.change import deletion, repo_queue, reviewers
from shiftboss_scheduler.change.repo_queue import Attempt, Handler
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.depot.repositories import Repositories
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.fleet.registry import own_name
from shiftboss_scheduler.notify import outbox
from shiftboss_scheduler.orchestration import forgetting
from shiftboss_scheduler.store import cleanups, runs, tasks
from shiftboss_scheduler.store.cleanups import Cleanup, Place
from shiftboss_scheduler.store.repo_jobs import Job

_STOP_WAIT_SECONDS = 10
_CLEANUP_WAIT_SECONDS = 20
_RETRY_SECONDS = repo_queue.RETRY_DELAY.total_seconds()


class Deleter:
    def __init__(self, dispatcher: Dispatcher, repositories: Repositories) -> None:
        self._dispatcher = dispatcher
        self._database = dispatcher.database
        self._clock = dispatcher.clock
        self._repositories = repositories
        # A machine's clean-up is a job in the queue of repository operations.
        self.handler = Handler(self._begin_on_machines, self._finish_on_machine, at_once=1)
        # That queue's signal serves the other clean-ups too, so that a caller waits on only one.
        self._changed = dispatcher.repo_jobs_changed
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

    async def run(self, place: Place) -> None:
        """Run the pending clean-ups of the database or of the depots.

        Each depot has its own worker, so that a slow one delays no other.
        """
        busy: set[str] = set()

        async def work_off(due: Sequence[Cleanup]) -> None:
            await self._clean(due)
            busy.remove(due[0].name)
            self._changed.fire()

        async with asyncio.TaskGroup() as group:
            while True:
                # Copy `busy` before the read, which may still list what a worker is about to
                # finish.
                woken, skipped = self._changed.next(), set(busy)
                batches = defaultdict[str, list[Cleanup]](list)
                for cleanup in await self._database.read(cleanups.pending):
                    if cleanup.place == place and self._is_due(cleanup):
                        batches[cleanup.name].append(cleanup)
                for name in batches.keys() - skipped:
                    busy.add(name)
                    group.create_task(work_off(batches[name]))
                await self._clock.wait(woken, _RETRY_SECONDS if self._failures else None)

    async def _stop_and_delete(self, id: str) -> None:
        def has_stopped(tx: Transaction) -> bool:
            run = runs.of_task(tx.db, id)
            return not (run and self._dispatcher.fleet.connection_to(run.machine))

        def delete(tx: Transaction) -> None:
            task = tasks.with_inputs(tx.db, tasks.get(tx.db, id))
            # Its reviewers' prompts and conversations quote it.
            for one in (id, *reviewers.of(tx, id)):
                deletion.delete(tx, one)
                outbox.forget_task(tx.db, one)
                forgetting.forget_task(tx, one)
            self._envs[int(id)] = dict(task.env)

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
        """Run the clean-ups of the database or of one depot, which share one rewrite."""
        place, name, ids = due[0].place, due[0].name, [cleanup.task_id for cleanup in due]
        try:
            if place == Place.DATABASE:
                await self._clean_database(ids)
            elif name in self._repositories.existing_keys():
                await (await self._repositories.open(name)).erase(list(map(str, ids)))
        except (ShiftbossError, OSError) as error:
            reason = error.reason if isinstance(error, ShiftbossError) else error.strerror
            self._note_failure(due, str(error), reason)
            return
        for cleanup in due:
            await self._database.write(partial(self._record_success, cleanup=cleanup))

    def _begin_on_machines(self, tx: Transaction, jobs: Sequence[Job]) -> list[Attempt]:
        attempts = []
        for job in jobs:
            op = RepoOp.FromString(cleanups.op_for(tx.db, job.subject, job.machine))
            op.machine = job.machine or own_name(tx.machines)
            op.task.env.update(self._envs.get(job.subject, {}))
            attempts.append(Attempt(op, [job]))
        return attempts

    def _finish_on_machine(self, tx: Transaction, attempt: Attempt, result: RepoOpResult) -> None:
        [job] = attempt.jobs
        cleanup = Cleanup(job.subject, Place.MACHINE, job.machine)
        if result.problem:
            self._note_failure([cleanup], result.problem, result.problem_reason)
            repo_queue.retry(tx, job)
        else:
            kept = [f"On {attempt.op.machine}: {sentence}" for sentence in result.kept]
            self._record_success(tx.db, cleanup, kept)
            repo_queue.remove(tx, job)

    def _note_failure(self, failed: Sequence[Cleanup], problem: str, reason: str | None) -> None:
        log.info("a clean-up is put off", task=str(failed[0].task_id), reason=reason)
        self._failures |= dict.fromkeys(failed, (problem, self._clock.awake_seconds()))

    def _record_success(self, db: Connection, cleanup: Cleanup, kept: Sequence[str] = ()) -> None:
        cleanups.finish(db, cleanup, kept)
        self._failures.pop(cleanup, None)
        if not cleanups.pending(db, cleanup.task_id):
            self._envs.pop(cleanup.task_id, None)

    async def _clean_database(self, ids: Sequence[int]) -> None:
        path = self._database.path
        await asyncio.to_thread(upgrade_copies.remove_containing, path, "tasks", ids)
        await compaction.vacuum(path)
        await compaction.truncate_log(path)

    def _machine_of(self, cleanup: Cleanup) -> str:
        return cleanup.name or own_name(self._dispatcher.fleet.machines)

    def _is_away(self, cleanup: Cleanup) -> bool:
        connection = self._dispatcher.fleet.connection_to(self._machine_of(cleanup))
        return cleanup.place == Place.MACHINE and not connection

    def _is_due(self, cleanup: Cleanup) -> bool:
        failure = self._failures.get(cleanup)
        return not failure or self._clock.awake_seconds() - failure[1] >= _RETRY_SECONDS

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
