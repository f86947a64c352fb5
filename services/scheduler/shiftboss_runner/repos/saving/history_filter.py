"""Takes copied files, and what set-up made or changed, out of a task's own commits.

Equal commits give equal results. So what is uploaded during a run, while the branch must not move
under the agent, is what the branch becomes when the run is saved.
"""

import os
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import encodable, files_named
from shiftboss_runner.repos.equipping import submodules
from shiftboss_runner.repos.supplied import copies, manifests, provenance, set_up_edits
from shiftboss_runner.repos.supplied.fingerprints import Source, Sources
from shiftboss_runner.repos.work import HEADS, Work, base_tips

RAW = ("--raw", "--no-abbrev", "--no-renames", "-z")
_ABSENT = "000000 "
_REPLACED_HEADERS = re.compile(rb"^(tree|parent|gpgsig|gpgsig-sha256) .*\n(?: .*\n)*", re.M)

Differences = dict[str, tuple[str, str]]  # By path, the mode and blob before and after.


@dataclass(frozen=True)
class Filter:
    provided: set[str]
    changed: Mapping[str, Sequence[str]]
    sources: Sources
    changed_in_submodules: Mapping[str, Mapping[str, Sequence[str]]]

    @classmethod
    def of(cls, worktree: Path) -> "Filter":
        record = provenance.Record.read(worktree)
        sources = Sources.of(worktree, record.included)
        return cls(
            copies.copied(worktree), record.changed_by_set_up, sources, record.changed_in_submodules
        )

    def inside(self, folder: str) -> "Filter":
        """Return the filter for the submodule in a folder, whose name ends with a slash."""
        if not folder:
            return self
        provided = {path.removeprefix(folder) for path in self.provided if path.startswith(folder)}
        sources = self.sources.inside(folder)
        changed = self.changed_in_submodules.get(sources.prefix, {})
        return replace(self, provided=provided, changed=changed, sources=sources)

    def __bool__(self) -> bool:
        return bool(self.provided or self.changed or self.changed_in_submodules or self.sources.all)

    async def applies_to(self, git: Git, changes: Sequence[tuple[str, tuple[str, str]]]) -> bool:
        """Return whether any of these differences may need a correction."""
        return bool(self) and (
            any(
                path in self.changed or self._is_added(path, before) or _is_link(after)
                for path, (before, after) in changes
            )
            or bool(await self.sources.among(git, ((path, *sides) for path, sides in changes)))
        )

    def _is_added(self, path: str, before: str) -> bool:
        return is_absent(before) and provenance.covers(self.provided, path)

    async def corrections(
        self, git: Git, sides: Sequence[Differences], *, predates_set_up: bool = False
    ) -> dict[str, str]:
        """Return the entries to put back, given a tree's differences from each of its parents."""
        found, rest = {}, []
        for path, (before, after) in sides[0].items():
            if not all(path in other for other in sides):  # A merge brought it.
                continue
            entry: str | None = after
            if self._is_added(path, before):
                entry = before
            elif path in self.changed and (not predates_set_up or after == self.changed[path][1]):
                entry = await set_up_edits.taken_out(git, path, after, self.changed[path])
            elif _is_link(after):
                known = [other[path][0].split()[1] for other in sides if _is_link(other[path][0])]
                link = await self.inside(f"{path}/").cleaned(git.at(path), after.split()[1], known)
                entry = f"{submodules.LINK_MODE} {link}"
            if entry != after:
                # In a merge, going back to the first parent would undo the base's change.
                found[path] = entry or sides[-1][path][0]
            if entry and entry != before:
                rest.append((path, before, entry))
        for (path, entry), source in (await self.sources.among(git, rest)).items():
            own = await self.without(git, source, path, sides[0][path][0], entry)
            found[path] = own or sides[-1][path][0]
        return found

    async def without(
        self, git: Git, source: Source, path: str, before: str, entry: str
    ) -> str | None:
        """Return what may be committed of a copy of `source`, or None if nothing may."""
        if not source.sides or self.sources.prefix:  # A submodule lacks the blobs of its sides.
            return None
        own = await set_up_edits.taken_out(git, path, entry, source.sides)
        return None if not own or await self.sources.among(git, [(path, before, own)]) else own

    async def cleaned(self, inner: Git, commit: str, known: Sequence[str] = ()) -> str:
        """Return a submodule's commit with its history filtered, down to the `known` commits."""
        if not (self and await submodules.is_checked_out(inner) and await inner.commit_of(commit)):
            return commit
        others = (await inner.refs("refs/remotes/", submodules.AS_GIVEN)).values()
        present = [one for one in known if await inner.commit_of(one)]
        return (await _rewrite_beyond(inner, self, commit, [*others, *present]))[0]


def _is_link(entry: str) -> bool:
    return entry.startswith(submodules.LINK_MODE)


def is_absent(entry: str) -> bool:
    return entry.startswith(_ABSENT)


def differences(fields: Sequence[str]) -> Differences:
    """Parse what git prints for the `RAW` options."""
    return dict(map(_difference, fields[::2], fields[1::2]))


async def set_entries(git: Git, entries: Mapping[str, str]) -> None:
    if lines := "".join(f"{entry}\t{path}\0" for path, entry in entries.items()):
        await git("update-index", "-z", "--index-info", input=os.fsencode(lines))


async def left_out(git: Git, filter: Filter, new: Sequence[str] = ()) -> dict[str, bool]:
    """Return the files that the filter keeps from being committed, and whether the task wrote each.

    They are among the tracked files, and the untracked ones in `new`.
    """
    if not ((filter.changed or filter.sources.all) and (head := await git.commit_of("HEAD"))):
        return {}
    edited = (await git("diff-index", "--name-only", "--diff-filter=MT", "-z", head, "--")).fields
    candidates = {*filter.changed, *edited, *new}
    if not (paths := [p for p in candidates if not os.path.isdir(git.directory / p)]):  # noqa: PTH112
        return {}
    with tempfile.TemporaryDirectory() as folder:
        files = replace(git, index=Path(folder, "index"))
        await files("read-tree", head)
        add = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
        # If a file cannot be read, that is reported when it is staged.
        await files(*add, input=os.fsencode("".join(f"{path}\0" for path in paths)), check=False)
        on_disk = differences((await files("diff-index", "--cached", *RAW, head, "--")).fields)
    found, edited_earlier = {}, provenance.Record.read(git.directory).edited_before_set_up
    for path in on_disk.keys() & filter.changed.keys():
        (before, entry), sides = on_disk[path], filter.changed[path]
        rest = await set_up_edits.taken_out(git, path, entry, sides)
        on_disk[path] = before, rest or before
        # What remains of a lock file may not match its manifest.
        if rest is None or entry == sides[1] or (rest != entry and manifests.is_lock_file(path)):
            found[path] = entry != sides[1] or path in edited_earlier
    changes = ((path, *sides) for path, sides in on_disk.items())
    for (path, entry), source in (await filter.sources.among(git, changes)).items():
        if not await filter.without(git, source, path, on_disk[path][0], entry):
            found[path] = True
    return dict(sorted(found.items()))


async def clean_branch(git: Git, work: Work) -> list[str]:
    """Filter the task's branch, and return notes. `git` is at the worktree, whose files stay."""
    ref = HEADS + work.task.branch
    if not (Filter.of(git.directory) and (tip := await git.commit_of(ref))):
        return []
    new, paths = await _rewrite(git, work, tip)
    if new == tip:
        return []
    await git.change_refs(f"update {ref} {new} {tip}")
    note = (
        "What was copied into the worktree or written by set_up is not the task's work, so the"
        f" task's commits were made again without it: {files_named(paths)}."
    )
    return [encodable(note)]


async def cleaned(git: Git, work: Work, commit: str) -> str:
    """Return the commit with its history filtered. `git` is at the worktree, and no ref moves."""
    return (await _rewrite(git, work, commit))[0]


async def _rewrite(git: Git, work: Work, tip: str) -> tuple[str, list[str]]:
    if not (tip and (filter := Filter.of(git.directory))):
        return tip, []
    return await _rewrite_beyond(git, filter, tip, await _others_commits(git, work))


async def _rewrite_beyond(
    git: Git, filter: Filter, tip: str, others: Sequence[str]
) -> tuple[str, list[str]]:
    wanted = _lines([tip, *(f"^{commit}" for commit in others)])
    own = await git("rev-list", "--topo-order", "--reverse", "--parents", "--stdin", input=wanted)
    history = [line.split() for line in own.text.splitlines()]
    if not await _has_any(git, filter, [commit for commit, *_ in history]):
        return tip, []
    earlier = provenance.Record.read(git.directory).head_at_set_up
    wanted += _lines([f"^{earlier}"] if earlier and await git.commit_of(earlier) else [])
    later = set((await git("rev-list", "--stdin", input=wanted)).text.split())
    new: dict[str, str] = {}
    paths: set[str] = set()
    for commit, *old_parents in history:
        parents = list(dict.fromkeys(new.get(parent, parent) for parent in old_parents))
        sides = parents or [(await git("mktree", input=b"")).text]
        listed = [await git("diff-tree", "-r", *RAW, side, commit) for side in sides]
        entries = await filter.corrections(
            git, [differences(one.fields) for one in listed], predates_set_up=commit not in later
        )
        if entries or parents != old_parents:
            paths.update(entries)
            tree = await _tree_with(git, commit, entries)
            is_empty = len(parents) == 1 and tree == await git.tree_of(parents[0])
            new[commit] = parents[0] if is_empty else await _copy(git, commit, tree, parents)
    return new.get(tip, tip), sorted(paths)


async def _others_commits(git: Git, work: Work) -> list[str]:
    """Return the commits whose history is not the task's, which may track any file it likes."""
    starts = await git.refs(*(work.refs + name for name in ("root", "start", "given")))
    shape = "--format=%(objectname) %(refname) %(committerdate:unix)"
    listed = await git("for-each-ref", shape, HEADS, "refs/remotes/")
    older = (
        commit
        for commit, name, *time in (line.split(" ") for line in listed.text.split("\n") if line)
        if name != HEADS + work.task.branch and int(time[0] or 0) < work.task.create_time.seconds
    )
    return [*starts.values(), *await base_tips(git, work.task.base), *older]


async def _has_any(git: Git, filter: Filter, commits: Sequence[str]) -> bool:
    """Look at all the commits with one command, since nearly every history is clean."""
    if not commits:
        return False
    options = ("--stdin", "-r", "-m", "--root", "--no-commit-id", *RAW)
    fields = (await git("diff-tree", *options, input=_lines(commits))).fields
    return await filter.applies_to(git, list(map(_difference, fields[::2], fields[1::2])))


async def _tree_with(git: Git, commit: str, entries: Mapping[str, str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        files = replace(git, index=Path(folder, "index"))
        await files("read-tree", commit)
        await set_entries(files, entries)
        return (await files("write-tree")).text


async def _copy(git: Git, commit: str, tree: str, parents: Sequence[str]) -> str:
    """Return a commit with the same people, dates and message. Its signature would not hold."""
    headers, _, message = (await git("cat-file", "commit", commit)).stdout.partition(b"\n\n")
    start = _lines([f"tree {tree}", *(f"parent {parent}" for parent in parents)])
    text = start + _REPLACED_HEADERS.sub(b"", headers + b"\n") + b"\n" + message
    return (await git("hash-object", "-w", "-t", "commit", "--stdin", input=text)).text


def _difference(modes_and_blobs: str, path: str) -> tuple[str, tuple[str, str]]:
    old_mode, new_mode, old, new, _ = modes_and_blobs.removeprefix(":").split()
    return path, (f"{old_mode} {old}", f"{new_mode} {new}")


def _lines(texts: Iterable[str]) -> bytes:
    return "".join(f"{text}\n" for text in texts).encode()
