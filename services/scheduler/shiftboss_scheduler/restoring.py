"""Adapts the scheduler's database from a backup to the home that it was restored into."""

from collections.abc import Mapping

from shiftboss.scheduler.v1 import scheduler_pb2
from shiftboss_common.clock import Clock
from shiftboss_common.contracts.restored import RESTORED_BOOT, RESTORED_TIP, moved
from shiftboss_common.db.storage import Database
from shiftboss_common.home import Home
from shiftboss_scheduler.change import pods, saving
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.model import Policy
from shiftboss_scheduler.depot.repositories import Repositories
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.fleet.registry import Fleet, own_name
from shiftboss_scheduler.merges import entries
from shiftboss_scheduler.notify import sources, targets
from shiftboss_scheduler.store import machines, runs, tasks, workspaces


async def adapt_data(database: Database, clock: Clock, moves: Mapping[str, str]) -> None:
    def work(tx: Transaction) -> None:
        _mark_runs_as_restored(tx)
        _rewrite_moved_paths(tx, moves)
        entries.refuse_all_restored(tx)
        # Pending notifications may have been sent since the backup. Each target starts anew at the
        # release.
        targets.keep_only(tx.db, (), sources.present(tx.db), tx.now)

    fleet = Fleet(await database.read(machines.all_machines), clock)
    await Dispatcher(database, fleet, clock, Policy(restored=True)).change_without_pass(work)


async def mark_depot_tips(home: Home) -> None:
    """Mark each task's tip as the backup's, so that a machine with newer work keeps that."""
    repositories = Repositories(home)
    for key in repositories.existing_keys():
        depot = await repositories.open(key)
        await depot.mark_tips(RESTORED_TIP)


def _mark_runs_as_restored(tx: Transaction) -> None:
    """Mark each run as possibly started, since it may have run after the backup was made.

    A run continues if its machine still has it. A pool's run that no pod has taken is requeued.
    """
    for run in runs.all_runs(tx.db):
        if not ((entry := tx.machines.get(run.machine)) and entry.machine.pool):
            run.boot_id = RESTORED_BOOT
            runs.save(tx.db, run)
        elif not pods.give_back(tx, run.id, ""):
            run.started = True
            runs.save(tx.db, run)


def _rewrite_moved_paths(tx: Transaction, moves: Mapping[str, str]) -> None:
    """Rewrite the paths that moved with the home.

    Only those on the server's own machine change, since another machine's home may have the same
    path as the old one.
    """
    own = ("", own_name(tx.machines))
    for project in workspaces.projects_after(tx.db, 0):
        if project.machine in own:
            project.directory = moved(project.directory, moves)
            workspaces.save_project(tx.db, project)
    for id in {id for folder in moves for id in tasks.mentioning(tx.db, folder)}:
        task = tasks.get(tx.db, id)
        before = task.worktree, task.directory
        if task.machine in own:
            task.worktree = moved(task.worktree, moves)
        if task.origin_machine in own:
            task.directory = moved(task.directory, moves)
        if (task.worktree, task.directory) != before:
            saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_UPDATED)
