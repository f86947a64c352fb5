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
from shiftboss_runner.repos import copies, manifests, provenance, set_up_edits
from shiftboss_runner.repos.work import HEADS, Work, base_tips

RAW = ("--raw", "--no-abbrev", "--no-renames", "-z")
_ABSENT = "000000 "
_REPLACED_HEADERS = re.compile(rb"^(tree|parent|gpgsig|gpgsig-sha256) .*\n(?: .*\n)*", re.M)

Differences = dict[str, tuple[str, str]]  # By path, the mode and blob before and after.


@dataclass(frozen=True)
class Filter:
    provided: set[str]
    changed: Mapping[str, Sequence[str]]

    @classmethod
    def of(cls, worktree: Path) -> "Filter":
        return cls(copies.copied(worktree), provenance.Record.read(worktree).changed_by_set_up)

    def __bool__(self) -> bool:
        return bool(self.provided or self.changed)

    def applies_to(self, path: str, before: str) -> bool:
        return path in self.changed or self._is_added(path, before)

    def _is_added(self, path: str, before: str) -> bool:
        return is_absent(before) and provenance.covers(self.provided, path)

    async def corrections(
        self, git: Git, sides: Sequence[Differences], *, predates_set_up: bool = False
    ) -> dict[str, str]:
        """Return the entries to put back, given a tree's differences from each of its parents."""
        found = {}
        for path, (before, after) in sides[0].items():
            if not all(path in other for other in sides):  # A merge brought it.
                continue
            if self._is_added(path, before):
                found[path] = before
            elif path in self.changed and (not predates_set_up or after == self.changed[path][1]):
                entry = await set_up_edits.taken_out(git, path, after, self.changed[path])
                if entry != after:
                    # In a merge, going back to the first parent would undo the base's change.
                    found[path] = entry or sides[-1][path][0]
        return found


def is_absent(entry: str) -> bool:
    return entry.startswith(_ABSENT)


def differences(fields: Sequence[str]) -> Differences:
    """Parse what git prints for the `RAW` options."""
    return dict(map(_difference, fields[::2], fields[1::2]))


async def set_entries(git: Git, entries: Mapping[str, str]) -> None:
    if lines := "".join(f"{entry}\t{path}\0" for path, entry in entries.items()):
        await git("update-index", "-z", "--index-info", input=os.fsencode(lines))


async def left_out(git: Git) -> list[str]:
    """Return the files that set-up changed, and that may hold work which saving does not commit."""
    filter = Filter.of(git.directory)
    paths = [p for p in filter.changed if not os.path.isdir(git.directory / p)]  # noqa: PTH112
    if not (paths and (head := await git.commit_of("HEAD"))):
        return []
    with tempfile.TemporaryDirectory() as folder:
        files = replace(git, index=Path(folder, "index"))
        await files("read-tree", head)
        names = os.fsencode("".join(f"{path}\0" for path in paths))
        await files("update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=names)
        on_disk = differences((await files("diff-index", "--cached", *RAW, head, "--")).fields)
    found = []
    for path in sorted(on_disk.keys() & paths):
        entry, sides = on_disk[path][1], filter.changed[path]
        rest = await set_up_edits.taken_out(git, path, entry, sides)
        # What remains of a lock file may not match its manifest.
        if rest is None or entry == sides[1] or (rest != entry and manifests.is_lock_file(path)):
            found.append(path)
    return found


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
    wanted = _lines([tip, *(f"^{commit}" for commit in await _others_commits(git, work))])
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
    pairs = map(_difference, fields[::2], fields[1::2])
    return any(filter.applies_to(path, before) for path, (before, _) in pairs)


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
