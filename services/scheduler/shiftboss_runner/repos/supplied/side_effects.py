"""Records what a set-up or a check does to a worktree, so that it is not taken for the task's."""

import asyncio
import json
import tempfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from shiftboss_common.git.run import Git
from shiftboss_common.home import write_private
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.saving import history_filter, staging, uncommitted
from shiftboss_runner.repos.saving.history_filter import Filter
from shiftboss_runner.repos.supplied import copies, fingerprints, manifests, provenance

# The state before a set-up. It is in a file, so that a set-up that a crash ended is recorded too.
_BEFORE = "shiftboss-before-set-up"


async def written_by_task(git: Git) -> dict[str, str]:
    """Return the stamps of the task's untracked paths. Call this just before the command."""
    record, provided = provenance.Record.read(git.directory), copies.copied(git.directory)
    paths = (p for p in await uncommitted.inventory(git) if p in record.stamps or p not in provided)
    return await asyncio.to_thread(
        lambda: {
            path: provenance.stamp(git.directory, path)
            for path in paths
            if not record.is_untouched(git.directory, path)
        }
    )


async def record_check(git: Git, tasks_own: Mapping[str, str]) -> None:
    """Record the files that a check has made. What it changed, as a formatter does, is work.

    A file that it rewrote is its own too if an earlier check made it, or if git ignores it.
    """
    top, provided = git.directory, copies.copied(git.directory)
    stamps = await _stamps_of_others(git, tasks_own)
    now = await asyncio.to_thread(lambda: {p: provenance.stamp(top, p) for p in tasks_own})
    rewritten = [p for p in now if now[p] not in ("", tasks_own[p]) and p not in provided]
    seen = set(await uncommitted.unignored(git) if rewritten else ())
    record = provenance.Record.read(top)
    stamps |= {path: now[path] for path in rewritten if path in record.stamps or path not in seen}
    if stamps:
        record.stamps |= stamps
        record.write(top)


def record_conflicts(worktree: Path, paths: Iterable[str]) -> None:
    """Record the conflicts after which a lock file is work. In others, set-up may put a secret."""
    if found := {path for path in paths if manifests.affects_set_up(path, "")}:
        record, locks = provenance.Record.read(worktree), set(filter(manifests.is_lock_file, found))
        record.conflicted_locks = sorted(locks.union(record.conflicted_locks))
        record.conflicted_manifests = sorted((found - locks).union(record.conflicted_manifests))
        record.write(worktree)


def _is_resolution(record: provenance.Record, path: str) -> bool:
    folder = PurePosixPath(path).parent
    locked = any(folder in PurePosixPath(one).parents for one in record.conflicted_manifests)
    return path in record.conflicted_locks or (locked and manifests.is_lock_file(path))


async def begin_set_up(git: Git, tree: str) -> None:
    """`tree` is the worktree's snapshot."""
    filtered = (await uncommitted.find(git)).filtered if Filter.of(git.directory) else {}
    edited = [path for path, is_written in filtered.items() if is_written]
    state: dict[str, object] = {
        "tree": tree,
        "tasks_own": await written_by_task(git),
        "edited": edited,
    }
    state["in_submodules"] = await _edits_in_submodules(git)
    write_private(worktrees.git_folder(git.directory) / _BEFORE, json.dumps(state).encode())


def tree_before_set_up(worktree: Path) -> str:
    """Return the snapshot from before a set-up that has yet to be recorded, or ""."""
    file = worktrees.git_folder(worktree) / _BEFORE
    return str(json.loads(file.read_bytes())["tree"]) if file.exists() else ""


async def end_set_up(git: Git, scratch: Path) -> None:
    """Record what a set-up has made and changed, if one was begun. It need not have passed."""
    top, file = git.directory, worktrees.git_folder(git.directory) / _BEFORE
    if not file.exists():
        return
    before, record = json.loads(file.read_bytes()), provenance.Record.read(top)
    edited = set(before.get("edited", ()))
    tasks_copies = edited - record.changed_by_set_up.keys()
    record.changed_by_set_up, record.edited_before_set_up = {}, sorted(edited - tasks_copies)
    _add_made(top, record, stamps := await _stamps_of_others(git, before["tasks_own"]))
    # If set-up has put a copied file's text in a tracked one, that is its edit like any other.
    by_path = replace(filter := Filter.of(top), sources=replace(filter.sources, all=()))
    after = await staging.snapshot(git, scratch, filter=by_path)
    listed = await git("diff-tree", "-r", *history_filter.RAW, before["tree"], after)
    changed = history_filter.differences(listed.fields)
    record.changed_by_set_up = {
        path: list(sides)
        for path, sides in changed.items()
        if not (path in tasks_copies or _is_resolution(record, path))
    }
    await fingerprints.add_files(git, copies.copied(top).intersection(stamps))
    await fingerprints.add_edits(git, record.changed_by_set_up)
    await _record_submodules(git, record, before.get("in_submodules", {}))
    record.head_at_set_up = await git.commit_of("HEAD")
    record.write(top)
    file.unlink()


async def _record_submodules(
    git: Git, record: provenance.Record, before: Mapping[str, history_filter.Differences]
) -> None:
    former, record.changed_in_submodules = record.changed_in_submodules, {}
    for folder, edits in (await _edits_in_submodules(git)).items():
        earlier = before.get(folder, {})
        # An earlier set-up's edit is gone from a file that has been checked out again since.
        known = {path: sides for path, sides in former.get(folder, {}).items() if path in earlier}
        for path, (committed, entry) in edits.items():
            if (was := earlier[path][1] if path in earlier else committed) != entry:
                known[path] = [known[path][0] if path in known else was, entry]
        if known:
            record.changed_in_submodules[folder] = known
            await fingerprints.add_edits(git, known, folder)


async def _edits_in_submodules(git: Git) -> dict[str, history_filter.Differences]:
    """Return how each submodule's tracked files differ from its HEAD."""
    found = {}
    for folder in filter(None, await uncommitted.checkouts(git)):
        inner, edited = git.at(folder), ("--name-only", "--ignore-submodules", "-z", "HEAD", "--")
        if not (paths := (await inner("diff-index", *edited)).stdout):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            files = replace(inner, index=Path(scratch, "index"))
            await files("read-tree", "HEAD")
            await files("update-index", "--add", "--remove", "-z", "--stdin", input=paths)
            listed = await files("diff-index", "--cached", *history_filter.RAW, "HEAD", "--")
        found[folder] = history_filter.differences(listed.fields)
    return found


async def infer_set_up(git: Git) -> None:
    """Record the ignored files of a set-up that passed with no record, as in release 0.1.0."""
    top, marker = git.directory, worktrees.git_folder(git.directory) / worktrees.SET_UP
    if not marker.exists() or (record := provenance.Record.read(top)).has_set_up:
        return
    passed, seen = marker.stat().st_mtime_ns, await uncommitted.unignored(git)
    stamps = await _stamps_of_others(git, seen)

    def older() -> dict[str, str]:
        return {p: was for p, was in stamps.items() if (top / p).lstat().st_ctime_ns <= passed}

    _add_made(top, record, await asyncio.to_thread(older))


def _add_made(worktree: Path, record: provenance.Record, stamps: dict[str, str]) -> None:
    made = stamps.keys() - record.stamps.keys() - copies.copied(worktree)
    record.has_set_up = True
    record.stamps |= stamps
    record.made_by_set_up = sorted(made.union(record.made_by_set_up))
    copies.add_to_list(worktree, made)
    record.write(worktree)


async def _stamps_of_others(git: Git, tasks_own: Collection[str]) -> dict[str, str]:
    own = set(tasks_own)
    # A folder of the task's that a tool has since marked as its cache is still the task's.
    own |= {folder for path in own for folder in provenance.folders_of(path)}
    paths = (path for path in await uncommitted.inventory(git) if path not in own)
    return await asyncio.to_thread(lambda: {p: provenance.stamp(git.directory, p) for p in paths})
