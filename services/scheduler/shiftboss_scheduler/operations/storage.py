"""`gc`: asks each machine what it has stored, and has it remove what no task needs."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOp, RepoOpResult
from shiftboss.scheduler.v1 import storage_pb2 as pb
from shiftboss.scheduler.v1.storage_pb2 import (
    CollectGarbageRequest,
    CollectGarbageResponse,
    StoredItem,
)
from shiftboss.scheduler.v1.workspaces_pb2 import Project
from shiftboss_common.disks import size_of
from shiftboss_common.errors import FailedPrecondition, Unavailable
from shiftboss_common.home import Home
from shiftboss_common.loops import shielded
from shiftboss_scheduler.change import collecting
from shiftboss_scheduler.change.depots import depot_key
from shiftboss_scheduler.depot import garbage_collection
from shiftboss_scheduler.depot.repositories import Repositories, task_prefix
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.loops.repo_jobs import send_now

_MOST_LISTED = 2000
_MOST_PROBLEMS = 100
_FOLDERS = (pb.STORED_KIND_WORKTREE, pb.STORED_KIND_FOLDER)


class Collection:
    """One call of CollectGarbage."""

    def __init__(
        self,
        home: Home,
        dispatcher: Dispatcher,
        repositories: Repositories,
        request: CollectGarbageRequest,
    ) -> None:
        self._home = home
        self._dispatcher = dispatcher
        self._repositories = repositories
        self._request = request
        self._totals: list[StoredItem] = []
        self._items: list[StoredItem] = []
        self._problems: list[str] = []
        # Projects with the same name share a folder, and so list the same folders in it.
        self._seen: set[tuple[str, str]] = set()

    async def run(self) -> CollectGarbageResponse:
        if self._dispatcher.policy.restored and not self._request.validate_only:
            raise FailedPrecondition(
                "This home was restored, and the one that it came from may still be in use; release"
                " it first with `shiftboss resume --all`, or add --dry-run.",
                reason="RESTORED",
            )
        projects, server = await self._dispatcher.read(
            partial(collecting.scope, project=self._request.project)
        )
        depots = self._repositories.existing_keys()
        visits = await self._dispatcher.read(
            partial(collecting.stock_ops, projects=projects, depots=depots)
        )
        await asyncio.gather(*(self._visit(machine, ops) for machine, ops in visits.items()))
        for project in projects:
            if depot_key(project) in depots:
                await self._sweep_depot(project, server)
        chat = self._home.database("chat")
        if chat.exists() and not self._request.project:
            size = sum(map(size_of, chat.parent.glob(f"{chat.name}*")))
            self._totals.append(
                StoredItem(kind=pb.STORED_KIND_CONVERSATIONS, machine=server, size_bytes=size)
            )
        return self._response()

    async def _visit(self, machine: str, ops: dict[str, RepoOp]) -> None:
        try:
            for project, op in ops.items():
                await self._collect_project(project, op)
        except Unavailable:
            self._problems.append(
                f"{machine} is away, so what it has was left alone; run `shiftboss gc` again once"
                " `shiftboss machines` shows it."
            )

    async def _collect_project(self, project: str, stock_op: RepoOp) -> None:
        machine, by_task = stock_op.machine, defaultdict[str, list[StoredItem]](list)
        stock = await self._send(stock_op)
        self._totals += _placed(stock.totals, project, machine)
        self._items += _placed(stock.collected, project, machine)
        for item in _placed(stock.stored, project, machine):
            if item.kind not in _FOLDERS or (machine, item.name) not in self._seen:
                by_task[item.task].append(item)
        for id in sorted(by_task, key=int):
            # Each task is read just before its operation, since it may be unarchived meanwhile.
            plan = await self._dispatcher.read(
                partial(collecting.plan, stock_op=stock_op, items=by_task[id])
            )
            folders = [item for item in plan.items if item.kind in _FOLDERS]
            self._totals += folders
            self._seen.update((machine, item.name) for item in folders)
            done: list[StoredItem] = []
            for op in plan.ops:
                result = await shielded(self._send_and_record(op))
                done += _placed(result.collected, project, machine, id)
            names = {item.name for item in done}
            self._items += [*done, *(i for i in plan.items if i.reason and i.name not in names)]

    async def _send(self, op: RepoOp) -> RepoOpResult:
        op.dry_run, op.force = self._request.validate_only, self._request.force
        result = await send_now(self._dispatcher, op)
        if result.problem:
            what = f"task {op.task.id}" if op.task.id else op.repository
            self._problems.append(f"On {op.machine}, {what} was passed over. {result.problem}")
        return result

    async def _send_and_record(self, op: RepoOp) -> RepoOpResult:
        result = await self._send(op)
        if result.HasField("branch_status") and not op.dry_run:
            await self._dispatcher.change(partial(collecting.record, op=op, result=result))
        if op.folders and not op.dry_run:
            await self._dispatcher.change(partial(collecting.forget_files, op=op, result=result))
        return result

    async def _sweep_depot(self, project: Project, server: str) -> None:
        depot = await self._repositories.open(depot_key(project))
        size = await asyncio.to_thread(size_of, depot.git.directory)
        item = partial(StoredItem, project=project.id, machine=server)
        self._totals.append(item(kind=pb.STORED_KIND_DEPOT, count=1, size_bytes=size))
        swept = await garbage_collection.sweep(
            self._dispatcher, depot, dry_run=self._request.validate_only
        )
        for id, count in swept.items():
            name = f"{task_prefix(id)} in the depot"
            self._items.append(item(kind=pb.STORED_KIND_REFS, task=id, name=name, count=count))
        if await depot.task_ids() - swept.keys():
            days = garbage_collection.KEPT_AFTER_ARCHIVE.days
            why = f"it holds each task's work until {days} days after the task is archived"
            name = str(depot.git.directory)
            self._items.append(
                item(kind=pb.STORED_KIND_DEPOT, name=name, count=1, size_bytes=size, reason=why)
            )

    def _response(self) -> CollectGarbageResponse:
        totals: dict[tuple[int, str, pb.StoredKind.ValueType], StoredItem] = {}
        for item in self._totals:
            if item.count or item.size_bytes:
                empty = StoredItem(kind=item.kind, project=item.project, machine=item.machine)
                total = totals.setdefault((int(item.project or 0), item.machine, item.kind), empty)
                total.count += item.count
                total.size_bytes += item.size_bytes
        items = sorted(self._items, key=lambda item: not item.irreversible)
        removed, kept = [i for i in items if not i.reason], [i for i in items if i.reason]
        return CollectGarbageResponse(
            totals=[totals[key] for key in sorted(totals)],
            removed=removed[:_MOST_LISTED],
            kept=kept[:_MOST_LISTED],
            more_removed_count=len(removed[_MOST_LISTED:]),
            more_kept_count=len(kept[_MOST_LISTED:]),
            problems=self._problems[:_MOST_PROBLEMS],
        )


def _placed(
    items: Iterable[StoredItem], project: str, machine: str, task: str = ""
) -> list[StoredItem]:
    placed = list(items)
    for item in placed:
        item.project, item.machine, item.task = project, machine, task or item.task
    return placed
