"""Reads a diff from git, in four processes.

Only trees and objects are asked for, and never a patch, so no attribute, diff driver or filter
has a say in what the rules see.
"""

import asyncio
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shiftboss_common.git.run import Git
from shiftboss_common.text.units import MIB
from shiftboss_runner.scan.diff import ABSENT, FILE, SUBMODULE, Change, Diff, Version

MAX_FILE_BYTES = 4 * MIB
MAX_BYTES = 24 * MIB
MAX_FILES = 2000
MAX_COMMITS = 500
_TIMEOUT_SECONDS = 60
_RAW = ("--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=none", f"-O{os.devnull}")
_LOG = ("--no-show-signature", "--no-notes", "--no-color", "--no-relative", "--root", "-c")


@dataclass(frozen=True)
class _Entry:
    path: str
    modes: tuple[str, str]
    ids: tuple[str, str]
    commit: str = ""


async def read(
    git: Git, start: str, head: str, *, watched: Sequence[str], recipes: Sequence[str]
) -> Diff:
    """Return the diff, with the `recipes` at its start and which `watched` paths differ."""

    async def ask(*args: str, names: Sequence[str] = ()) -> bytes:
        lines = os.fsencode("".join(f"{name}\n" for name in names))
        asked = ("--no-replace-objects", *args)
        return (await git(*asked, input=lines, timeout=_TIMEOUT_SECONDS)).stdout

    tree = await ask("diff-tree", "-r", *_RAW, start, head)
    limit = f"--max-count={MAX_COMMITS + 1}"
    log = await ask(
        "log", *_RAW, *_LOG, "--topo-order", "--format=%H", limit, f"{start}..{head}", "--"
    )
    changes, history = await asyncio.to_thread(lambda: (list(_entries(tree)), list(_entries(log))))
    is_cut = len(history) > MAX_FILES or sum(not entry.path for entry in history) > MAX_COMMITS
    history = history[:MAX_FILES]

    named = [f"{start}:{path}" for path in recipes]
    wanted = list(dict.fromkeys([*named, *_ids(changes[:MAX_FILES]), *_ids(history)]))
    names = [*wanted, *(f"{commit}:{path}" for path in watched for commit in (start, head))]
    answers = await ask("cat-file", "--batch-check", "--follow-symlinks", names=names)
    found = dict(zip(names, _objects(answers), strict=True))
    ids = list(_within_limits([found[name] for name in wanted]))
    contents = await ask("cat-file", "--batch=%(objectsize)", names=ids)

    def assemble() -> Diff:
        data = dict(zip(ids, _contents(contents), strict=True))
        versions: dict[tuple[str, str], Version] = {}  # Shared, so that each is decoded once.

        def version(mode: str, id: str) -> Version:
            content = b"" if mode in (ABSENT, SUBMODULE) else data.get(id)
            return versions.setdefault((mode, id), Version(content, mode, id))

        def change(entry: _Entry) -> Change:
            old, new = map(version, entry.modes, entry.ids)
            return Change(entry.path, old, new, entry.commit)

        return Diff(
            list(map(change, changes)),
            list(map(change, history)),
            is_cut,
            {path: version(FILE, found[f"{start}:{path}"][0]).text for path in recipes},
            [path for path in watched if found[f"{start}:{path}"] != found[f"{head}:{path}"]],
        )

    return await asyncio.to_thread(assemble)


def _entries(output: bytes) -> Iterator[_Entry]:
    """Parse git's raw format. Each commit's id comes before its entries, and is one itself."""
    fields, commit = map(os.fsdecode, output.split(b"\0")), ""
    for field in fields:
        if (field := field.strip()).startswith(":"):
            parents = len(field) - len(field.lstrip(":"))
            words = field[parents:].split()
            modes, ids = words[: parents + 1], words[parents + 1 : -1]
            path = next(fields)
            for parent in range(parents):
                yield _Entry(path, (modes[parent], modes[-1]), (ids[parent], ids[-1]), commit)
        elif field:
            commit = field
            yield _Entry("", (ABSENT, FILE), ("", commit), commit)


def _ids(entries: Sequence[_Entry]) -> Iterator[str]:
    for entry in entries:
        for mode, id in zip(entry.modes, entry.ids, strict=True):
            if mode not in (ABSENT, SUBMODULE):
                yield id


def _objects(output: bytes) -> Iterator[tuple[str, int]]:
    """Parse --batch-check's answers into ids and sizes. The id is "" if there is no object."""
    at = 0
    while at < len(output):
        end = output.index(b"\n", at)
        words, at = output[at:end].decode(errors="replace").split(" "), end + 1
        if not words[-1].isdigit():
            yield "", 0
        elif len(words) == 2:  # A link that leads nowhere, or out of the tree. A path follows.
            at += int(words[1]) + 1
            yield "", 0
        else:
            yield words[0], int(words[2])


def _within_limits(objects: Sequence[tuple[str, int]]) -> Iterator[str]:
    room = MAX_BYTES
    for id, size in objects:
        if id and size <= min(room, MAX_FILE_BYTES):
            room -= size
            yield id


def _contents(output: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(output):
        start = output.index(b"\n", at) + 1
        at = start + int(output[at:start]) + 1
        yield output[start : at - 1]
