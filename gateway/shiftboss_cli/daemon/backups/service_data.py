"""Has each service adapt its restored data to the new home."""

import asyncio
import contextlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from sqlalchemy import Connection
from sqlmodel import col

from shiftboss.access.v1.roles_pb2 import Role
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import Changes
from shiftboss_access import store as access
from shiftboss_chat import service as chat
from shiftboss_common import worktree_folders
from shiftboss_common.auth import restored_tokens
from shiftboss_common.auth.restored_tokens import ListedToken
from shiftboss_common.clock import SystemClock
from shiftboss_common.db.storage import Database, open_database
from shiftboss_common.errors import NotFound
from shiftboss_common.home import Home
from shiftboss_desktops import restoring as desktops_restoring
from shiftboss_desktops import service as desktops
from shiftboss_load import service as load
from shiftboss_runner.backups import restoring as runner_restoring
from shiftboss_scheduler import restoring as scheduler_restoring
from shiftboss_scheduler import service as scheduler
from shiftboss_scheduler.store import tasks

_MIGRATIONS = {
    "access": access.MIGRATIONS,
    "chat": chat.MIGRATIONS,
    "desktops": desktops.MIGRATIONS,
    "load": load.MIGRATIONS,
    "scheduler": scheduler.MIGRATIONS,
}


def adapt_data(home: Home, former_folders: Mapping[str, str], moves: Mapping[str, str]) -> None:
    """Migrate and adapt the data in `home`, which may be a staging folder. Change nothing else."""

    async def adapt_all() -> None:
        clock = SystemClock()
        async with contextlib.AsyncExitStack() as stack:
            opened = {
                name: await stack.enter_async_context(open_database(home.database(name), folder))
                for name, folder in _MIGRATIONS.items()
                if home.database(name).exists()
            }
            if database := opened.get("desktops"):
                await database.write(
                    lambda db: desktops_restoring.adapt_data(db, clock.now(), moves)
                )
            await _adapt_tokens(home, opened.get("access"))
            await _adapt_runner(home, opened.get("scheduler"), moves)
            if database := opened.get("scheduler"):
                await scheduler_restoring.adapt_data(database, clock, moves)
                await scheduler_restoring.mark_depot_tips(home)

    asyncio.run(adapt_all())
    desktops_restoring.forget_sessions(home)
    for name in worktree_folders.NAMES:
        former = former_folders.get(name, "")
        runner_restoring.point_at_repositories(home.path / name, former, moves)


def relink(home: Home, moves: Mapping[str, str]) -> list[Path]:
    """Link repositories to the restored worktrees. Return those whose repository is missing."""
    return asyncio.run(runner_restoring.point_back(home, moves))


async def _adapt_tokens(home: Home, database: Database | None) -> None:
    def active(db: Connection) -> list[ListedToken]:
        rows = access.tokens_where(db, col(access.TokenRow.revoke_time).is_(None))
        return [ListedToken(t.id, Role.ValueType(t.role), t.title, t.device) for t in rows]

    restored_tokens.begin_epoch(home, await database.read(active) if database else ())


async def _adapt_runner(home: Home, database: Database | None, moves: Mapping[str, str]) -> None:
    # This machine's runs belong to another server.
    if database is None or home.membership.exists():
        runner_restoring.end_spooled_runs(home, lambda _task: True, moves)
        runner_restoring.mark_worktrees(home, lambda _id: Changes())
    else:
        await database.read(
            lambda db: runner_restoring.end_spooled_runs(home, partial(_was_placed, db), moves)
        )
        await database.read(lambda db: runner_restoring.mark_worktrees(home, partial(_changes, db)))


def _changes(db: Connection, id: str) -> Changes:
    try:
        return tasks.get(db, id).changes
    except NotFound:
        return Changes()


def _was_placed(db: Connection, task: Task) -> bool:
    try:
        return tasks.get(db, task.id).run_count >= task.run_count
    except NotFound:
        return False
