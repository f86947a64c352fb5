"""Git bundles that carry only objects.

Refs are sent separately, and are updated once the objects have been unpacked.
"""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Collection, Iterable
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_common.text.units import KIB

CHUNK_BYTES = 512 * KIB


def bare(path: Path, like: Git) -> Git:
    """Return a `Git` for a bare repository, with the environment of `like`.

    GIT_DIR is set because `safe.bareRepository` can forbid git to discover the repository.
    """
    return like.at(path).using(GIT_DIR=str(path))


async def object_types(git: Git, ids: Iterable[str]) -> dict[str, str]:
    """Return the type of each of these objects that the repository has."""
    if not (asked := set(filter(None, ids))):
        return {}
    found = await git("cat-file", "--batch-check=%(objectname) %(objecttype)", input=_lines(asked))
    pairs = (line.rsplit(" ", 1) for line in found.text.split("\n"))
    return {id: kind for id, kind in pairs if kind != "missing"}


async def scratch_repository(git: Git, scratch: Path) -> Git:
    """Create a scratch repository that borrows the objects of `git`, which stays unmodified."""
    objects = git.directory / (await git("rev-parse", "--git-path", "objects")).text
    view = bare(scratch / "view", git)
    view.directory.mkdir()
    await view("init", "-q", "--bare", "--template=")
    (view.directory / "objects/info/alternates").write_bytes(bytes(objects) + b"\n")
    return view


async def pack(view: Git, wants: Collection[str], haves: Collection[str]) -> Path | None:
    """Bundle the objects reachable from `wants` but not from `haves`, ignoring unknown ids.

    Return the bundle's path, or None if there are no such objects.
    """
    if not (wants := set(wants) - set(haves)):
        return None
    known = await object_types(view, [*wants, *haves])
    if not (wanted := known.keys() & wants):
        return None
    await view.change_refs(*(f"create refs/bundled/{id} {id}" for id in wanted))
    path, had = view.directory / "bundle", (f"^{id}" for id in known.keys() & haves)
    command = ("bundle", "create", "-q", str(path), "--all", "--stdin")
    made = await view(*command, input=_lines(had), check=False)
    if made.code and "empty bundle" not in made.stderr:
        raise FailedPrecondition(f"git cannot bundle the commits: {made.error_message}")
    return None if made.code else path


async def pieces(path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
            yield chunk


async def unpack(git: Git, given: AsyncIterable[bytes], size_bytes: int, scratch: Path) -> None:
    """Add a bundle's objects to a repository, or raise and add none."""
    path = scratch / "bundle"
    with path.open("wb") as file:
        async for chunk in given:
            await asyncio.to_thread(file.write, chunk)
            if file.tell() > size_bytes:
                break
        if file.tell() != size_bytes:
            raise _bad_bundle(f"it was to have {size_bytes:,} bytes, and {file.tell():,} came")
    if size_bytes and (done := await git("bundle", "unbundle", str(path), check=False)).code:
        raise _bad_bundle(done.error_message)


async def check_connectivity(git: Git, ids: Iterable[str]) -> None:
    """Raise unless the repository has every object reachable from these ids."""
    if asked := set(filter(None, ids)):
        walk = ("rev-list", "--objects", "--quiet", "--stdin", "--not", "--all")
        if (done := await git(*walk, input=_lines(asked), check=False)).code:
            raise _bad_bundle(done.error_message)


def _bad_bundle(why: str) -> FailedPrecondition:
    return FailedPrecondition(
        f"A bundle of commits did not arrive whole ({why}), so no branch was changed; try again.",
        reason="BAD_BUNDLE",
    )


def _lines(values: Iterable[str]) -> bytes:
    return "".join(f"{value}\n" for value in values).encode()
