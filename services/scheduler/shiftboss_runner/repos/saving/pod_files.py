"""Brings the files that no commit holds from a pod to `ID.files` on the project's own machine.

They travel through the depot as an archive in a commit of their own, which no branch contains.
"""

import asyncio
import contextlib
import io
import json
import os
import shutil
import tarfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from shiftboss.scheduler.v1.work_pb2 import Changes
from shiftboss_common.git.run import Git
from shiftboss_common.home import write_private
from shiftboss_common.text.plain import encodable
from shiftboss_common.text.units import MIB
from shiftboss_runner.repos.saving import uncommitted
from shiftboss_runner.repos.supplied import copies, provenance

PREFIX = "files/"
MAX_BYTES, MAX_FILES = 64 * MIB, 10_000
_ARCHIVE = "files.tar"
_LISTING = ".shiftboss-files.json"


@dataclass
class Listing:
    """What the pod knew of the files, by path."""

    ignored: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    filtered: list[str] = field(default_factory=list)  # As in `uncommitted.Files`.
    provided: list[str] = field(default_factory=list)  # Copied in or made by set-up, then changed.

    @classmethod
    def read(cls, folder: Path) -> "Listing | None":
        try:
            return cls(**json.loads((folder / _LISTING).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def write(self, folder: Path) -> None:
        write_private(folder / _LISTING, json.dumps(asdict(self)).encode())

    @property
    def paths(self) -> list[str]:
        return [*self.ignored, *self.left_out]

    def describe_in(self, changes: Changes, folder: Path) -> None:
        changes.ignored_paths[:] = uncommitted.summary(self.ignored)
        changes.left_out_paths[:] = uncommitted.summary(self.left_out)
        changes.kept_folder = encodable(str(folder)) if self.paths else ""

    def without(self, paths: Collection[str]) -> "Listing":
        return Listing(*([p for p in old if p not in paths] for old in asdict(self).values()))

    def __or__(self, later: "Listing") -> "Listing":
        pairs = zip(
            asdict(self.without(set(later.paths))).values(), asdict(later).values(), strict=True
        )
        return Listing(*(sorted(old + new) for old, new in pairs))


async def pack(git: Git, files: uncommitted.Files, scratch: Path) -> tuple[str, list[str]]:
    """Return the commit that holds the files, or "", and the paths that it has no place for."""
    archive, provided = scratch / _ARCHIVE, copies.copied(files.worktree)
    taken, lost = await asyncio.to_thread(_archive, files.worktree, files.worth_keeping, archive)
    if not taken:
        return "", lost
    ignored = set(files.ignored)
    listing = Listing(
        ignored=[path for path in taken if provenance.covers(ignored, path)],
        left_out=[path for path in taken if not provenance.covers(ignored, path)],
        filtered=[path for path in taken if path in files.filtered],
        provided=[path for path in taken if provenance.covers(provided, path)],
    )
    listing.write(scratch)
    lines = []
    for name in (_LISTING, _ARCHIVE):
        blob = (await git("hash-object", "-w", "--no-filters", str(scratch / name))).text
        lines.append(f"100644 blob {blob}\t{name}\n")
    tree = (await git("mktree", input="".join(lines).encode())).text
    return await git.as_shiftboss().commit(tree, [], "What no commit of a task holds\n"), lost


async def unpack(git: Git, commits: Iterable[str], folder: Path) -> None:
    """Put the files in the folder. A later run's take the place of an earlier one's."""
    ordered = await git("rev-list", "--no-walk", "--reverse", *commits, "--")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for commit in ordered.text.split():
        archive = await git("cat-file", "blob", f"{commit}:{_ARCHIVE}", check=False)
        listed = await git("cat-file", "blob", f"{commit}:{_LISTING}", check=False)
        # A task can write in its pod's repository, and must not block its later fetches that way.
        with contextlib.suppress(tarfile.TarError, ValueError, TypeError):
            sent = Listing(**json.loads(listed.stdout))
            written = await asyncio.to_thread(_extract, archive.stdout, folder, commit)
            known = Listing.read(folder) or Listing()
            (known | sent.without(set(sent.paths) - written)).write(folder)


def _archive(top: Path, paths: Iterable[str], archive: Path) -> tuple[list[str], list[str]]:
    sizes, taken, lost, room = {}, list[str](), [], MAX_BYTES
    for path in _files_in(top, paths):
        if (top / path).is_symlink() or not os.access(top / path, os.R_OK):
            lost += [path] * os.path.lexists(top / path)
        elif (top / path).is_file():
            sizes[path] = (top / path).stat().st_size
    with tarfile.open(archive, "w", dereference=True) as tar:
        for path in sorted(sizes, key=sizes.__getitem__):
            if (room := room - sizes[path]) < 0 or len(taken) == MAX_FILES:
                lost.append(path)
            else:
                tar.add(top / path, path)
                taken.append(path)
    return sorted(taken), sorted(lost)


def _files_in(top: Path, paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        if not path.endswith("/"):
            yield path
            continue
        for parent, _, names in os.walk(top / path):
            yield from (str(Path(parent, name).relative_to(top)) for name in names)


def _extract(archive: bytes, folder: Path, commit: str) -> set[str]:
    """Write the regular files, and only inside the folder. Return those at their own paths."""
    written, room = set(), MAX_BYTES
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
        for member in tar:
            path, room = member.name, room - member.size
            # A `.git` could bring settings and hooks, which the user's git would run there.
            is_inside = {"", ".", "..", ".git"}.isdisjoint(path.lower().split("/"))
            if room < 0 or not (is_inside and member.isfile()):
                continue
            place = folder if _may_write(folder, path) else folder / f"run-{commit[:12]}"
            if _may_write(folder, str((target := place / path).relative_to(folder))):
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(tar.extractfile(member) or io.BytesIO(), file)
                target.chmod(0o755 if member.mode & 0o100 else 0o644)
                written |= {path} if place == folder else set()
    return written


def _may_write(folder: Path, path: str) -> bool:
    is_plain = (folder / path).resolve() == folder.resolve() / path and (folder / path).is_file()
    return path != _LISTING and (is_plain or uncommitted.is_free(folder, path))
