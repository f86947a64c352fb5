"""Takes objects out of a private repository, with the checks of a fetch from a stranger."""

import asyncio
import contextlib
import hashlib
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

from shiftboss_common.git import bundles, worktree_settings
from shiftboss_common.git.run import Git
from shiftboss_runner.sandbox.git.loans import Loan

_OBJECT_FILE = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]{38,62}|pack/pack-[0-9a-f]+\.(pack|idx))")
_LARGE_FILE = re.compile(r"lfs/objects/([0-9a-f]{2})/([0-9a-f]{2})/(\1\2[0-9a-f]{60})")


def format_settings(object_format: str) -> list[tuple[str, str]]:
    if object_format == "sha1":
        return [("core.repositoryFormatVersion", "0")]
    return [("core.repositoryFormatVersion", "1"), ("extensions.objectFormat", object_format)]


@contextlib.asynccontextmanager
async def opened(loan: Loan, real: Git) -> AsyncIterator[Git]:
    """Yield a temporary repository that has the private one's objects, and nothing else of it."""
    folder = loan.folder / "quarantine"

    def make() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        for name in ("refs", "objects/info"):
            (folder / name).mkdir(parents=True)
        (folder / "HEAD").write_text("ref: refs/heads/none\n")
        settings = format_settings(loan.record.object_format)
        (folder / "config").write_bytes(worktree_settings.as_file(settings))
        (folder / "objects/info/alternates").write_bytes(bytes(loan.common / "objects") + b"\n")
        if (loan.common / "shallow").exists():
            shutil.copy(loan.common / "shallow", folder)
        for name in filter(_OBJECT_FILE.fullmatch, loan.private.files("objects")):
            loan.private.link(name, folder / name)

    try:
        await asyncio.to_thread(make)
        yield real.using(GIT_DIR=str(folder))
    finally:
        shutil.rmtree(folder, ignore_errors=True)


async def fetch(quarantine: Git, real: Git, ids: Iterable[str]) -> dict[str, str]:
    """Fetch those of the objects that exist, with all that they refer to. Return their types."""
    if found := await bundles.object_types(quarantine, ids):
        settings = ("-c", "fetch.fsckObjects=true", "-c", "protocol.version=2")
        options = ("-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--stdin")
        wanted = "".join(f"{id}\n" for id in found).encode()
        local = real.using(GIT_ALLOW_PROTOCOL="file")
        await local(*settings, "fetch", *options, quarantine.env["GIT_DIR"], input=wanted)
    return found


def copy_large_files(loan: Loan) -> None:
    """Copy the new files of Git LFS, each of which is named after the hash of its content."""
    for name in filter(_LARGE_FILE.fullmatch, loan.private.files("lfs/objects")):
        if (target := loan.common / name).exists():
            continue
        (drafts := loan.common / "lfs/tmp").mkdir(parents=True, exist_ok=True)
        with loan.private.open(name) as source, tempfile.TemporaryDirectory(dir=drafts) as folder:
            with (draft := Path(folder, "object")).open("w+b") as copy:
                if source:
                    shutil.copyfileobj(source, copy)
                copy.seek(0)
                is_whole = hashlib.file_digest(copy, "sha256").hexdigest() == target.name
            if is_whole:
                target.parent.mkdir(parents=True, exist_ok=True)
                draft.rename(target)
