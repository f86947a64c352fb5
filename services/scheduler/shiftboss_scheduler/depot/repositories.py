"""The depots on disk. Only this process writes them, so its own locks are enough."""

import asyncio
import contextlib
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git import bundles
from shiftboss_common.git.branch_names import prefixes_for
from shiftboss_common.git.pruning import Pruner, prune, redact_branch_names
from shiftboss_common.git.run import Git
from shiftboss_common.home import Home

DEPOTS = "depots"  # The folder in the home.
HOME_REFS = "refs/home/"
CHECK = "check"  # A merge check's ref, for the commit that it runs on.
_TASK_REFS = "refs/tasks/"
_ACCESS_FOLDER = "shiftboss-guests"
# Ignore the user's git settings, and sync every write to disk before it is acknowledged.
_VARIABLES = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "core.fsync",
    "GIT_CONFIG_VALUE_0": "all",
}


def task_prefix(task_id: str) -> str:
    return f"{_TASK_REFS}{task_id}/"


class Depot:
    def __init__(self, path: Path) -> None:
        self.git = bundles.bare(path, Git(path, _VARIABLES))
        # Held while reading refs, and from the permission check for an update until it is written.
        self.lock = asyncio.Lock()
        self.pruner = Pruner()

    async def refs(self, *prefixes: str) -> dict[str, dict[str, str]]:
        """Return the refs under each prefix, with the prefix removed from their names."""
        found = await self.git.refs(*prefixes)
        return {
            prefix: {n.removeprefix(prefix): id for n, id in found.items() if n.startswith(prefix)}
            for prefix in prefixes
        }

    async def write(self, refs: Mapping[str, str]) -> None:
        """Update refs. An empty value deletes its ref."""
        if refs:
            orders = (f"update {ref} {id}" if id else f"delete {ref}" for ref, id in refs.items())
            await self.git.change_refs(*orders)

    async def mark_tips(self, name: str) -> None:
        """Give each task's tip a second ref, with this name."""
        refs = await self.git.refs(f"{_TASK_REFS}*/tip")
        await self.write({ref.removesuffix("tip") + name: id for ref, id in refs.items()})

    async def erase(self, task_ids: Iterable[str]) -> None:
        """Remove deleted tasks' refs, and the objects that no other ref leads to."""
        async with self.pruner.alone():
            # A merge check's commit may hold their work. One that is still needed is sent again.
            async with self.lock:
                await self.write(dict.fromkeys(await self.git.refs(f"{_TASK_REFS}*/{CHECK}"), ""))
            for id in task_ids:
                # The task's branch is also among the home's refs, if it was another task's base.
                sent = (f"{HOME_REFS}*/{quote(start, safe='')}*" for start in prefixes_for(id))
                async with self.lock:
                    await self.write(dict.fromkeys(await self.git.refs(task_prefix(id), *sent), ""))
                    await redact_branch_names(self.git, f"{HOME_REFS}settings", id)
                self.forget_access(id)
            await prune(self.git)

    def record_access(self, task_id: str, machine: str) -> None:
        """Record that a machine had the task, since a run's record is deleted at its end."""
        mark = self._mark(task_id, machine)
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()

    def had_access(self, task_id: str, machine: str) -> bool:
        return self._mark(task_id, machine).exists()

    async def task_ids(self) -> set[str]:
        return {ref.split("/")[2] for ref in await self.git.refs(_TASK_REFS)}

    def forget_access(self, task_id: str) -> None:
        shutil.rmtree(self.git.directory / _ACCESS_FOLDER / task_id, ignore_errors=True)

    def _mark(self, task_id: str, machine: str) -> Path:
        return self.git.directory / _ACCESS_FOLDER / task_id / f"on-{quote(machine, safe='')}"


class Repositories:
    def __init__(self, home: Home) -> None:
        self._folder = home.path.resolve() / DEPOTS
        self._scratch = self._folder / "scratch"
        self._open: dict[str, Depot] = {}
        self._opening = defaultdict[str, asyncio.Lock](asyncio.Lock)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def existing_keys(self) -> list[str]:
        """Return the keys of the existing depots."""
        return sorted(path.stem for path in self._folder.glob("*.git"))

    async def open(self, key: str) -> Depot:
        """Return a depot, creating it if it is missing. The key must be a project's."""
        path = self._folder / f"{key}.git"
        async with self._opening[key]:
            if not path.exists():
                await self._make(path)
            if key not in self._open:
                await asyncio.to_thread(_clear_after_crash, path)
                self._open[key] = Depot(path)
        return self._open[key]

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        self._scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    async def _make(self, path: Path) -> None:
        if not shutil.which("git"):
            raise FailedPrecondition(
                "The server needs git to pass code between machines; install it there."
            )
        with self.scratch() as folder:
            (draft := folder / "draft").mkdir()
            await Depot(draft).git("init", "-q", "--bare", "--template=")
            draft.rename(path)


def _clear_after_crash(path: Path) -> None:
    for pattern in ("*.lock", "refs/**/*.lock", "objects/pack/tmp_*"):
        for left in path.glob(pattern):
            left.unlink(missing_ok=True)
