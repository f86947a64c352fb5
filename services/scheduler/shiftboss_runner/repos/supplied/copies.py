"""Copies untracked files into a worktree: agents' settings, `copy`, and what variables name."""

import asyncio
import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from shiftboss.internal.runner.v1.runner_pb2 import Assignment
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.host import environment, layouts
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.equipping import hook_files
from shiftboss_runner.repos.supplied import fingerprints, provenance
from shiftboss_runner.repos.work import Work

_AGENT_SETTINGS = (
    *("CLAUDE.md", "CLAUDE.local.md", ".mcp.json", ".claude"),
    *("AGENTS.md", "AGENTS.override.md", ".agents", ".codex"),
    *("GEMINI.md", ".geminiignore", ".gemini"),
    *("opencode.json", "opencode.jsonc", ".opencode"),
    *("QWEN.md", ".qwenignore", ".qwen", ".vibeignore", ".vibe"),
)
_NOT_SETTINGS = {"node_modules", "worktrees"}  # Generated folders inside agents' settings.


def copied(worktree: Path) -> set[str]:
    """Return the paths that were copied in or made by set-up, which no commit may add."""
    try:
        listed = (worktrees.git_folder(worktree) / worktrees.COPIED).read_bytes()
    except OSError:
        return set()
    return {os.fsdecode(path) for path in listed.split(b"\0") if path}


def add_to_list(worktree: Path, paths: Iterable[str]) -> None:
    with (worktrees.git_folder(worktree) / worktrees.COPIED).open("ab") as listed:
        listed.write(b"\0")  # Ends an entry that a full disk cut short.
        listed.writelines(os.fsencode(path) + b"\0" for path in paths)


async def copy_in(git: Git, work: Work, patterns: Sequence[str]) -> None:
    """Copy only the files that the worktree lacks, so that the task's changes are kept."""
    worktree = Path(work.task.worktree)
    patterns = [*patterns, *await hook_files.patterns(git.at(work.checkout))]
    assignment = Assignment(task=work.task, repository=str(work.repository))
    named = await asyncio.to_thread(environment.named_files, assignment, git.env)
    listed = await asyncio.to_thread(_wanted, work, patterns)
    for source, paths in (*named.items(), (work.checkout, listed)):
        if wanted := await asyncio.to_thread(_lacking, worktree, paths):
            # Skip tracked files: if the worktree lacks one, the task's branch does not have it.
            for checkout in (git.at(source), git.at(worktree)):
                wanted -= set((await checkout("ls-files", "-z")).fields)
            await asyncio.to_thread(_copy, source, worktree, wanted)
            await fingerprints.add_files(git.at(worktree), wanted)


async def all_of(git: Git, patterns: Sequence[str]) -> set[str]:
    """Return the files that a task in any directory of the project could be given."""
    project = layouts.checkout(git.directory)
    git = git.at(project)
    untracked = (await git("ls-files", "--others", "--directory", "-z")).fields
    settings = {
        project.joinpath(*parts[: n + 1])
        for parts in (Path(path).parts for path in untracked)
        for n, name in enumerate(parts)
        if name in _AGENT_SETTINGS
    }
    found = await asyncio.to_thread(_matches, project, settings, patterns)
    return set(map(str, found)) - set((await git("ls-files", "-z")).fields)


async def keep_changed(git: Git, work: Work) -> list[str]:
    """Save changed copies that git does not ignore beside the worktree, and return notes.

    Such a change is the task's work but is not committed, so it must outlast the worktree.
    """
    worktree, notes = git.directory, []
    if not (paths := copied(worktree).difference(provenance.Record.read(worktree).made_by_set_up)):
        return []
    untracked = (await git("ls-files", "--others", "--exclude-standard", "-z")).fields
    for path in sorted(paths.intersection(untracked)):
        ours, kept = worktree / path, worktree.with_name(f"{worktree.name}.copies") / path
        others = (other for other in (work.checkout / path, kept) if other.is_file())
        if not (ours.is_symlink() or any(filecmp.cmp(ours, other) for other in others)):
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ours, kept)
            notes.append(
                f"{path} was copied into the worktree, so it is not committed. It now differs from"
                f" the project's, and is kept as {kept}."
            )
    return notes


def _wanted(work: Work, patterns: Sequence[str]) -> set[str]:
    project, worktree = work.checkout, Path(work.task.worktree)
    inside = work.directory.relative_to(worktree)
    settings = (project / up / name for up in (inside, *inside.parents) for name in _AGENT_SETTINGS)
    return {
        str(path)
        for path in _matches(project, settings, patterns)
        if not (project / path).is_relative_to(worktree.parents[1])
    }


def _lacking(worktree: Path, paths: set[str]) -> set[str]:
    return {
        path
        for path in paths
        if not os.path.lexists(worktree / path)
        and (worktree / path).parent.resolve() == (worktree / path).parent
    }


def _matches(project: Path, settings: Iterable[Path], patterns: Sequence[str]) -> set[Path]:
    found = [file for path in settings for file in _files(path, _NOT_SETTINGS)]
    for pattern in patterns:
        try:
            found += [file for path in project.glob(pattern) for file in _files(path, set())]
        except (ValueError, IndexError, NotImplementedError):
            raise FailedPrecondition(
                f'copy in .shiftboss.toml cannot hold "{pattern}"; give a path or a pattern inside'
                ' the project, like ".env" or "config/*.local".'
            ) from None
    # Through a link or "..", a path can lead out of the project, or out of the worktree.
    paths = (file.relative_to(project) for file in found if file.parent.resolve() == file.parent)
    return {path for path in paths if ".git" not in path.parts}


def _files(path: Path, skipped: set[str]) -> Iterator[Path]:
    if path.is_symlink() or path.is_file():
        yield path
    elif path.is_dir() and not (path / ".git").exists():
        for entry in path.iterdir():
            if entry.name not in skipped:
                yield from _files(entry, skipped)


def _copy(project: Path, worktree: Path, paths: set[str]) -> None:
    # List them first, or a crash could leave a copied secret to be committed.
    add_to_list(worktree, paths)
    for path in paths:
        source, target = project / path, worktree / path
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            stays_inside = source.resolve().is_relative_to(project)
            target.symlink_to(source.readlink() if stays_inside else source.resolve())
            continue
        try:
            shutil.copy2(source, target)
        except OSError:
            # The next attempt would mistake a partial file for a complete one.
            target.unlink(missing_ok=True)
            raise
    if paths:
        record = provenance.Record.read(worktree)
        record.stamps |= {path: provenance.stamp(worktree, path) for path in paths}
        record.write(worktree)
