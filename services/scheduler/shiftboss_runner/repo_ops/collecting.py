"""The runner's part of `gc`: lists what a project has stored here, and removes what is spent."""

import asyncio
import contextlib
import os
import re
from collections import Counter
from pathlib import Path

from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOp, RepoOpResult
from shiftboss.scheduler.v1 import storage_pb2 as pb
from shiftboss.scheduler.v1.storage_pb2 import StoredItem
from shiftboss_common.disks import delete_folder, size_of
from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import encodable
from shiftboss_runner.host import worktree_files
from shiftboss_runner.repo_ops import (
    check_teardowns,
    merge_status,
    new_work,
    spent_refs,
    syncing,
    teardowns,
)
from shiftboss_runner.repos import check_worktrees, occupancy
from shiftboss_runner.repos.history import branches
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import HEADS, Facts, Work
from shiftboss_runner.sandbox import caches
from shiftboss_runner.sync.transfers import Transfer

_FOLDER = re.compile(r"([1-9]\d*)(\..+)?")
_BRANCH = re.compile(r"shiftboss[/-]([1-9]\d*)-.*")
_REF = re.compile(r"(refs/shiftboss/([1-9]\d*)-[0-9a-f]+/)(.*)")
_NEEDS_FORCE = "its files could not be brought back; `shiftboss gc --yes` removes it"


async def take_stock(repos: Repos, work: Work, op: RepoOp, result: RepoOpResult) -> None:
    """List the folders, branches and refs of a project's tasks, and remove idle check worktrees."""
    for path in _folders(repos, work):
        is_part = path.suffix == worktree_files.SUFFIX and path.with_suffix("").exists()
        if (named := _FOLDER.fullmatch(path.name)) and not is_part:
            kind = pb.STORED_KIND_FOLDER if named[2] else pb.STORED_KIND_WORKTREE
            result.stored.append(await _folder(kind, path, task=named[1]))
    for path in sorted(check_worktrees.existing(repos)):
        record = check_worktrees.Record.read(path)
        if record and record.repository == str(work.repository):
            item = await _folder(pb.STORED_KIND_CHECK_WORKTREE, path)
            result.totals.append(item)
            item.reason = await check_teardowns.remove_if_idle(repos, path, dry_run=op.dry_run)
            result.collected.append(item)
    await _collect_caches(repos, work, op, result)
    if not work.has_repository:
        return
    await _list_refs(repos.git(work), result)
    if work.is_mirrored:
        result.totals.append(await _folder(pb.STORED_KIND_MIRROR, work.repository))


async def collect(transfer: Transfer, op: RepoOp, result: RepoOpResult) -> None:
    """Remove the worktree, branches and refs of a task that is done with this machine."""
    repos, work, git = transfer.repos, transfer.work, transfer.git
    if repos.has_worktree(work):
        item = await _folder(pb.STORED_KIND_WORKTREE, repos.worktree_path(work), irreversible=True)
        why = "a run is using it" if transfer.run else await new_work.why_kept(repos, work)
        item.reason = why or ("" if op.force else _NEEDS_FORCE)
        if not (item.reason or op.dry_run):
            item.reason = await teardowns.clear_worktree(repos, work, [])
        result.collected.append(item)
        if item.reason:
            return
    if transfer.run or not work.has_repository:
        return
    if work.is_mirrored:
        await _collect_in_mirror(transfer, op, result)
        return
    found = await merge_status.local(repos, work)
    planned = await spent_refs.plan(git, work, found, is_base=op.is_base)
    if not op.dry_run:
        await planned.apply(git)
        result.branch_status.CopyFrom(found)
        result.removed_branch = found.branch in planned.branches
    for name in (*planned.branches, *planned.kept):
        why = encodable(planned.kept.get(name, ""))
        result.collected.add(kind=pb.STORED_KIND_BRANCH, name=name, count=1, reason=why)
    if planned.refs:
        count = len(planned.refs) - len(planned.pins)
        result.collected.add(kind=pb.STORED_KIND_REFS, name=work.refs, count=count)


async def remove_folders(repos: Repos, work: Work, op: RepoOp, result: RepoOpResult) -> None:
    """Remove those of the project's folders that the operation names."""
    for path in _folders(repos, work):
        if encodable(str(path)) not in op.folders:
            continue
        item = await _folder(pb.STORED_KIND_FOLDER, path, irreversible=True)
        item.reason = await occupancy.why_in_use(path) or ("" if op.force else _NEEDS_FORCE)
        if not (item.reason or op.dry_run):
            if work.has_repository and path.is_dir():
                await teardowns.remove_worktree(repos.git(work), path, repos.lock(work.repository))
            await asyncio.to_thread(delete_folder, path)
        result.collected.append(item)


async def _collect_caches(repos: Repos, work: Work, op: RepoOp, result: RepoOpResult) -> None:
    if not (path := repos.cache_folder(work)).is_dir():
        return
    result.totals.append(item := await _folder(pb.STORED_KIND_CACHES, path))
    if caches.is_in_use(path):
        item.reason = "a task is using them"
    elif any(one.kind == pb.STORED_KIND_WORKTREE for one in result.stored) or any(
        one.reason for one in result.collected
    ):  # Its set-up has passed, and would not fill them again.
        item.reason = "a worktree may need them"
    elif not op.dry_run:
        await asyncio.to_thread(delete_folder, path)
    result.collected.append(item)


async def _collect_in_mirror(transfer: Transfer, op: RepoOp, result: RepoOpResult) -> None:
    if (await Facts.read(transfer.git, transfer.work)).head:
        count = sum(not name.startswith("kept/") for name in await transfer.own_refs())
        result.collected.add(kind=pb.STORED_KIND_REFS, name=transfer.work.refs, count=count)
        if not op.dry_run:
            await syncing.release(transfer, RepoOpResult())


def _folders(repos: Repos, work: Work) -> list[Path]:
    """Return the folders of every project that has this one's name."""
    name = branches.slug(work.repository.name) or "project"
    return sorted(path for top in repos.worktree_folders() for path in top.glob(f"{name}/*/"))


async def _folder(
    kind: pb.StoredKind.ValueType, path: Path, task: str = "", *, irreversible: bool = False
) -> StoredItem:
    parts = (path, worktree_files.folder(path))
    size = sum([await asyncio.to_thread(size_of, part) for part in parts])
    name = encodable(os.fspath(path))
    return StoredItem(
        kind=kind, name=name, task=task, count=1, size_bytes=size, irreversible=irreversible
    )


async def _list_refs(git: Git, result: RepoOpResult) -> None:
    made, ours, others = {}, {}, {}
    counts, open_tasks = Counter[str](), {}
    for ref, commit in (await git.refs()).items():
        if ref.startswith(HEADS) and (named := _BRANCH.fullmatch(ref.removeprefix(HEADS))):
            made[ref] = commit
            name = encodable(named[0])
            result.stored.add(kind=pb.STORED_KIND_BRANCH, name=name, task=named[1], count=1)
        elif named := _REF.fullmatch(ref):
            ours[ref] = commit
            counts[named[1]] += 1
            if named[3].startswith(("head", *spent_refs.SIDE_REFS)):  # Else they have shrunk.
                open_tasks[named[1]] = named[2]
        else:
            others[ref] = commit
    for prefix, task in open_tasks.items():
        result.stored.add(kind=pb.STORED_KIND_REFS, name=prefix, task=task, count=counts[prefix])
    size = await _size_beyond(git, made, others)
    result.totals.add(kind=pb.STORED_KIND_BRANCH, count=len(made), size_bytes=size)
    size = await _size_beyond(git, ours, others | made)
    result.totals.add(kind=pb.STORED_KIND_REFS, count=len(ours), size_bytes=size)


async def _size_beyond(git: Git, refs: dict[str, str], others: dict[str, str]) -> int:
    """Return the size of the objects that `refs` lead to, and `others` do not."""
    lines = "".join([*(f"{c}\n" for c in refs.values()), *(f"^{c}\n" for c in others.values())])
    options = ("--objects", "--disk-usage", "--missing=allow-any", "--stdin")
    with contextlib.suppress(ValueError):  # A deletion has just pruned one of them.
        return int((await git("rev-list", *options, input=lines.encode(), check=False)).text)
    return 0
