"""The files of a task that no commit holds: those that git ignores, and output that is left out."""

import asyncio
import itertools
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shiftboss.scheduler.v1.work_pb2 import Changes
from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import encodable, files_named
from shiftboss_runner.repos.equipping import submodules
from shiftboss_runner.repos.saving import history_filter, staging, tool_output
from shiftboss_runner.repos.supplied import copies, provenance
from shiftboss_runner.sandbox.git.untrusted import Folder

_MAX_POINTER_BYTES = 8192
_MOST_PATHS = 100
_MOST_PATH_CHARACTERS = 300


@dataclass(frozen=True)
class Files:
    """Paths in a worktree. A folder ends with a slash."""

    worktree: Path
    ignored: Sequence[str] = ()  # Only what the task wrote.
    left_out: Sequence[str] = ()
    # Those that are left out since they may hold a secret, and whether the task wrote in each.
    filtered: Mapping[str, bool] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return folder_of(self.worktree)

    @property
    def worth_keeping(self) -> list[str]:
        others = (path for path in self.left_out if not tool_output.kind_of(self.worktree, path))
        return [*self.ignored, *(path for path in others if self.filtered.get(path, True))]

    def describe_in(self, changes: Changes) -> None:
        changes.ignored_paths[:] = summary(self.ignored)
        changes.left_out_paths[:] = summary(self.left_out)
        changes.kept_folder = encodable(str(self.folder)) if self.worth_keeping else ""

    def keep(self) -> list[str]:
        """Take all but packages and caches out of a worktree that is to go, and return notes."""
        paths = [path for path in self.worth_keeping if os.path.lexists(self.worktree / path)]
        folder = self.folder
        # The task was archived before, and what was kept then must not be overwritten.
        for n in itertools.count(2):
            if all(is_free(folder, path) for path in paths):
                break
            folder = self.folder / f"archive-{n}"
        for path in paths:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            if path in self.filtered:  # After a crash, a tracked file's absence would be committed.
                shutil.copy2(self.worktree / path, folder / path, follow_symlinks=False)
            else:
                (self.worktree / path).rename(folder / path)
        if not paths:
            return []
        names = files_named(summary(paths))
        return [encodable(f"What the task wrote and no commit holds is kept in {folder}: {names}.")]


def folder_of(worktree: Path) -> Path:
    return worktree.with_name(f"{worktree.name}.files")


async def find(git: Git) -> Files:
    top, provided = git.directory, copies.copied(git.directory)
    record = provenance.Record.read(top)

    def is_the_tasks(path: str) -> bool:
        if path in record.stamps:
            return not record.is_untouched(top, path)
        return not provenance.covers(provided, path)

    everything = await inventory(git)
    written = await asyncio.to_thread(lambda: list(filter(is_the_tasks, everything)))
    if not written and provided.issuperset(everything):
        filtered = await filtered_files(git, [])
        return Files(top, left_out=list(filtered), filtered=filtered)
    seen = await unignored(git)
    known = {*seen, *(folder for path in seen for folder in provenance.folders_of(path))}
    own = [path for path in seen if not provenance.covers(provided, path)]
    output = await staging.output_among(git, own)
    filtered = await filtered_files(git, [path for path in own if path not in output])
    # A file of set-up's is never committed, since it may hold a secret, even once it is changed.
    known.difference_update(record.made_by_set_up)

    def ignored() -> list[str]:
        return sorted(p for p in written if p not in known and not tool_output.kind_of(top, p))

    left_out = sorted({*output.values(), *filtered})
    return Files(top, await asyncio.to_thread(ignored), left_out, filtered)


async def filtered_files(git: Git, new: Sequence[str]) -> dict[str, bool]:
    """Return what `history_filter.left_out` does, for the worktree and its submodules."""
    filter, rest = history_filter.Filter.of(git.directory), set(new)
    found: dict[str, bool] = {}
    for prefix in reversed(await checkouts(git)) if filter else ():  # The innermost first.
        inside = {path for path in rest if path.startswith(prefix)}
        rest -= inside
        paths = [path.removeprefix(prefix) for path in inside]
        left_out = await history_filter.left_out(git.at(prefix), filter.inside(prefix), paths)
        found |= {prefix + path: is_written for path, is_written in left_out.items()}
    return dict(sorted(found.items()))


async def inventory(git: Git) -> list[str]:
    """Return the untracked files, ignored or not. A folder of packages or caches counts as one."""
    listed = [
        prefix + path
        for prefix in await checkouts(git)
        for path in (await git.at(prefix)("ls-files", "--others", "--directory", "-z")).fields
    ]
    return await asyncio.to_thread(lambda: list(_walk(git.directory, listed)))


async def unignored(git: Git) -> list[str]:
    """Return the untracked files that git does not ignore, with those in submodules."""
    return [
        prefix + path
        for prefix in await checkouts(git)
        for path in (await staging.untracked(git.at(prefix)))[0]
    ]


async def checkouts(git: Git) -> list[str]:
    """Return "" for the worktree itself, and the folder of each submodule that is checked out."""
    found = [""]
    for path in await submodules.links(git) if (git.directory / ".gitmodules").exists() else ():
        if (git.directory / path / ".git").exists() and await git.at(path).commit_of("HEAD"):
            found += [f"{path}/{inner}" for inner in await checkouts(git.at(path))]
    return found


def _is_known_worktree(folder: Path) -> bool:
    """One that was added in a sandbox has no git folder outside, so its files must be kept."""
    pointer = os.fsdecode(Folder(folder).read(".git", _MAX_POINTER_BYTES) or b"")
    named = pointer.removeprefix("gitdir: ").rstrip("\n")
    return bool(named) and os.path.exists(folder / named)  # noqa: PTH110 - This never raises.


def _walk(top: Path, paths: Iterable[str]) -> Iterator[str]:
    pending = list(paths)
    while pending:
        path = pending.pop()
        if not path.endswith("/") or tool_output.kind_of(top, path):
            yield path
        elif _is_known_worktree(top / path):
            continue  # An inner worktree, whose work is in the repository.
        elif path.endswith("/.git/"):
            yield path
        else:
            try:
                with os.scandir(top / path) as entries:
                    pending += (
                        f"{path}{entry.name}{'/' * entry.is_dir(follow_symlinks=False)}"
                        for entry in entries
                        if entry.is_symlink() or entry.is_dir() or entry.is_file()
                    )
            except OSError:
                yield path


def is_free(folder: Path, path: str) -> bool:
    above = (folder / name for name in provenance.folders_of(path))
    blocked = any(os.path.lexists(one) and (one.is_symlink() or not one.is_dir()) for one in above)
    return not (blocked or os.path.lexists(folder / path))


def summary(paths: Sequence[str]) -> list[str]:
    """Return the paths or, if they are many, the outermost folder in place of several in it."""
    if len(paths) > _MOST_PATHS:
        tops = {path: next(provenance.folders_of(path), path) for path in paths}
        counts = Counter(tops.values())
        paths = sorted({top if counts[top] > 1 else path for path, top in tops.items()})
    return [encodable(path)[:_MOST_PATH_CHARACTERS] for path in paths[:_MOST_PATHS]]
