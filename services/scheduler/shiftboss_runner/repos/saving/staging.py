"""Stages the work that is left in a worktree, with the repositories inside it."""

import asyncio
import contextlib
import functools
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.equipping import submodules
from shiftboss_runner.repos.merging import half_done
from shiftboss_runner.repos.saving import history_filter, tool_output
from shiftboss_runner.repos.saving.history_filter import Filter
from shiftboss_runner.repos.saving.tool_output import Kind
from shiftboss_runner.repos.supplied import provenance
from shiftboss_runner.repos.work import Work


async def stage(git: Git, work: Work | None = None, *, filter: Filter | None = None) -> list[str]:
    """Stage all that is the task's work. Return the untracked repositories met.

    `git add` would record only a pointer to such a repository, so its files are taken instead.
    With `work`, what the task's own commits should not have is taken out as well. A submodule needs
    its `filter`.
    """
    filter = Filter.of(git.directory) if filter is None else filter
    await stage_tracked(git)
    files, nested = await untracked(git)
    with_files = {folder for path in files for folder in provenance.folders_of(path)}
    files = [path for path in files if not provenance.covers(filter.provided, path)]
    output = await output_among(git, files)
    if new := [path for path in files if path not in output]:
        await git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=_z(new))
    await unstage_what_is_no_work(git, work, filter)
    taken = {folder for path in new for folder in provenance.folders_of(path)}
    return [path for path in nested if path in taken or path not in with_files]


async def stage_tracked(git: Git) -> None:
    """Stage the changes to tracked files, even those that git was told to overlook."""
    # A merge or a rebase updates a submodule's gitlink but not its checkout, so staging the
    # checkout would undo the update.
    links = await submodules.untouched(git)
    tagged = [(entry[0], entry[2:]) for entry in (await git("ls-files", "-v", "-z")).fields]
    assumed = [path for tag, path in tagged if tag.islower()]
    # One that is absent was left out by a sparse checkout, and not deleted.
    skipped = [p for tag, p in tagged if tag in "Ss" and os.path.lexists(f"{git.directory}/{p}")]
    for option, paths in (("--no-assume-unchanged", assumed), ("--no-skip-worktree", skipped)):
        if paths:
            await git("update-index", option, "-z", "--stdin", input=_z(paths))
    await git("add", "--update")
    # That passes over what is outside a sparse checkout. With `--sparse` it would not, but an index
    # that was made anew would then have all the absent files deleted.
    edited = ("--name-only", "--diff-filter=MTU", "--ignore-submodules", "-z")
    if outside := (await git("diff-files", *edited)).stdout:
        await git("update-index", "--add", "--remove", "-z", "--stdin", input=outside)
    present = {path: commit for path, commit in links.items() if (git.directory / path).is_dir()}
    await history_filter.set_entries(
        git, {path: f"{submodules.LINK_MODE} {commit}" for path, commit in present.items()}
    )


async def snapshot(
    git: Git, scratch: Path, work: Work | None = None, *, filter: Filter | None = None
) -> str:
    """Return the tree that saving would commit. The worktree's files and index stay as they are."""
    index = scratch / "index"
    with contextlib.suppress(FileNotFoundError):
        # Keep the mtime, which git uses to decide which index entries it can trust.
        shutil.copy2(worktrees.git_folder(git.directory) / "index", index)
    git = replace(git, index=index)
    try:
        await stage(git, work, filter=filter)
    except FailedPrecondition:  # A running task may have deleted a file as it was being read.
        await stage(git, work, filter=filter)
    return (await git("write-tree")).text


async def untracked(git: Git) -> tuple[list[str], list[str]]:
    """Return the untracked files that git does not ignore, and the repositories among them."""
    return await _untracked(git, "", "--others")


async def output_among(git: Git, paths: Sequence[str]) -> dict[str, str]:
    """Return the new files that tools or a check made, each with the folder that it is part of."""
    top, record = git.directory, provenance.Record.read(git.directory)
    kind_of = functools.cache(functools.partial(tool_output.kind_of, top))

    def marked() -> dict[str, list[str]]:
        return {path: [*filter(kind_of, (*provenance.folders_of(path), path))] for path in paths}

    candidates = {path: found for path, found in (await asyncio.to_thread(marked)).items() if found}
    output = {path: path for path in paths if record.is_untouched(top, path)}
    if not candidates:
        return output
    # A project that tracks such a folder means to, even if the task moves it.
    tracked = (await git("ls-tree", "-r", "-d", "--name-only", "-z", "HEAD", check=False)).fields
    moved = {Path(folder).name for folder in tracked if not os.path.lexists(top / folder)}
    wanted = {f"{folder}/" for folder in tracked}
    for path, found in candidates.items():
        rest = [one for one in found if one not in wanted and Path(one).name not in moved]
        if rest != found:  # Tracked packages need the packages inside them, but no caches.
            rest = [one for one in rest if kind_of(one) == Kind.CACHE]
        if rest:
            output[path] = rest[0]
    return output


async def unstage_what_is_no_work(
    git: Git, work: Work | None = None, filter: Filter | None = None
) -> None:
    """Undo what the agent's own `git add` has taken of copies, set-up's work and tools' output."""
    filter = Filter.of(git.directory) if filter is None else filter
    staged = [await _staged_since(git, work, await git.commit_of("HEAD"))]
    added = [path for path, (before, _) in staged[0].items() if history_filter.is_absent(before)]
    output = await output_among(git, added)
    if not (output or await filter.applies_to(git, list(staged[0].items()))):
        return
    if commits := await half_done.commands(git):
        output = {}  # The commit that is being applied may track it.
    if theirs := commits.get("merge"):
        staged.append(await _staged_since(git, work, theirs))
    entries = {path: staged[0][path][0] for path in output} | await filter.corrections(git, staged)
    await history_filter.set_entries(git, entries)


async def commit_submodules(
    git: Git, original: Git, work: Work, message: str, filter: Filter | None = None
) -> list[str]:
    """Commit what is left in each submodule, keep its commits in `original`, and return notes."""
    notes, filter = [], Filter.of(git.directory) if filter is None else filter
    for path in await submodules.links(git):
        inner = git.at(path)
        if not ((inner.directory / ".git").exists() and (head := await inner.commit_of("HEAD"))):
            continue
        destination = (
            original.at(path) if (original.directory / path / ".git").exists() else original
        )
        inside = filter.inside(f"{path}/")
        notes += await commit_submodules(inner, destination, work, message, inside)
        if (cleaned := await inside.cleaned(inner, head)) != head:
            await inner("update-ref", "HEAD", head := cleaned)
        await stage(inner, filter=inside)
        if (tree := (await inner("write-tree")).text) != await inner.tree_of(head):
            head = await inner.commit(tree, [head], message)
            await inner("update-ref", "HEAD", head)
        if not await destination.commit_of(head) and await keep_history(
            inner, destination, work.refs
        ):
            place = "your checkout of it" if work.is_mirrored else destination.directory
            notes.append(
                f"The submodule {path} has work of its own, which is kept in {place} as"
                f" {work.refs}kept/{head}. Push it from there before you share the task's branch."
            )
    return notes


async def keep_history(inner: Git, destination: Git, refs: str) -> bool:
    """Fetch the commits of an inner repository, unless its remotes have them all."""
    head = await inner.commit_of("HEAD")
    if not (head and (await inner("rev-list", "-1", head, "--not", "--remotes")).text):
        return False
    await destination.fetch(str(inner.directory), f"HEAD:{refs}kept/{head}")
    return True


async def _staged_since(git: Git, work: Work | None, commit: str) -> history_filter.Differences:
    commit = await history_filter.cleaned(git, work, commit) if work else commit
    since = commit or (await git("mktree", input=b"")).text
    listed = await git("diff-index", "--cached", *history_filter.RAW, since, "--")
    return history_filter.differences(listed.fields)


async def _untracked(git: Git, prefix: str, *which: str) -> tuple[list[str], list[str]]:
    files, nested = [], []
    for path in (await git("ls-files", *which, "--exclude-standard", "-z")).fields:
        if path.endswith("/"):
            more, deeper = await _untracked(git.at(path), prefix + path, "--others", "--cached")
            files += more
            nested += [prefix + path, *deeper]
        else:
            files.append(prefix + path)
    return files, nested


def _z(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)
