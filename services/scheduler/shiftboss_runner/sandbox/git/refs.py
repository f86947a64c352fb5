"""Reads and writes the refs of a private repository, which are always in files."""

import os
import re
from collections.abc import Mapping

from shiftboss_common.git.run import Git
from shiftboss_runner.sandbox.git.loans import Loan

HEADS = "refs/heads/"
TAGS = "refs/tags/"
STASH = "refs/stash"
ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_GIVEN = "given-refs"  # The real repository's refs, as the sandbox last got them.
_MAX_REF_BYTES = 4096
# What `git check-ref-format` refuses, and names that no file system takes.
_BAD_NAME = re.compile(r"[\0- ~^:?*[\\\x7f]|\.\.|@\{|/[./]|\.lock(/|$)|[./]$|[^/]{200}|.{900}")


def is_name(ref: str) -> bool:
    return ref.startswith((HEADS, TAGS)) and not _BAD_NAME.search(ref)


def line_in(loan: Loan, name: str) -> str:
    return os.fsdecode(loan.private.read(name, _MAX_REF_BYTES) or b"").strip()


def read(loan: Loan) -> dict[str, str]:
    """Return the sandbox's branches and tags."""
    found = _parse(loan.private.read("packed-refs") or b"")
    for name in (*loan.private.files("refs/heads"), *loan.private.files("refs/tags")):
        found[name] = line_in(loan, name)
    return {name: id for name, id in found.items() if is_name(name) and ID.fullmatch(id)}


def stashes(loan: Loan) -> list[str]:
    """Return the sandbox's stashes, the oldest first."""
    lines = os.fsdecode(loan.private.read(f"logs/{STASH}") or b"").splitlines()
    ids = (id for line in lines for id in line.split(" ")[1:2])
    return [id for id in ids if ID.fullmatch(id)]


def given(loan: Loan) -> dict[str, str]:
    file = loan.folder / _GIVEN
    return _parse(file.read_bytes()) if file.exists() else {}


async def refresh(loan: Loan, real: Git) -> None:
    """Give the sandbox the present branches and tags, but for those that it has changed itself."""
    now = await real.refs(HEADS, TAGS, "refs/remotes/", "refs/notes/", "refs/replace/")
    before = given(loan)
    if now == before:
        return
    packed = _parse(loan.private.read("packed-refs") or b"")
    own = {name: id for name, id in packed.items() if before.get(name) != id}
    loan.private.write("packed-refs", _packed(now | own))
    (loan.folder / _GIVEN).write_bytes(_packed(now))


def _parse(packed: bytes) -> dict[str, str]:
    pairs = (line.partition(" ") for line in os.fsdecode(packed).split("\n"))
    return {name: id for id, _, name in pairs if name and ID.fullmatch(id)}


def _packed(refs: Mapping[str, str]) -> bytes:
    return os.fsencode("".join(f"{id} {name}\n" for name, id in sorted(refs.items())))
