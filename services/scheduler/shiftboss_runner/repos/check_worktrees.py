"""The worktrees in which merge checks run. Each base has one, which is kept between its checks."""

import asyncio
import hashlib
import json
import os
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from shiftboss_common import worktree_folders
from shiftboss_common.git.run import Git
from shiftboss_common.home import Home, write_private
from shiftboss_runner.host.projects import ProjectFile
from shiftboss_runner.repos import resetting
from shiftboss_runner.repos.equipping import submodules
from shiftboss_runner.repos.history import branches
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.restoring import relinking
from shiftboss_runner.repos.supplied import copies, manifests
from shiftboss_runner.repos.work import Work
from shiftboss_runner.repos.worktrees import checkouts, equip

# They decide which files are ignored or in submodules, and so which ones a reset keeps.
_GIT_FILES = (".gitignore", ".gitmodules")
_CLOCK_TICK_SECONDS = 0.02  # A file's time can lag the clock by this much.


@dataclass
class Record:
    """What is known of a check's worktree. It is stored beside it, where no check can remove it."""

    repository: str
    base: str
    task_id: str  # The check that made it.
    submitter_path: str
    env_digest: str  # Of that check's own variables, whose values are never stored.
    set_up: str
    first_commit: str  # The commit that it was made on.
    commit: str  # The commit that is checked out.
    use_time: float = 0
    reusable: bool = False
    sandboxed: bool = False
    allowances: dict[str, list[str]] = field(default_factory=dict)  # For its teardown.
    tasks: list[str] = field(default_factory=list)  # Those whose work it has held.
    made_by_set_up: list[str] = field(default_factory=list)  # Without what git ignores.
    copy_stamps: dict[str, str] = field(default_factory=dict)  # Of the `copy` files' originals.

    @classmethod
    def read(cls, worktree: Path) -> "Record | None":
        try:
            return cls(**json.loads(record_file(worktree).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None

    def write(self, worktree: Path) -> None:
        write_private(record_file(worktree), json.dumps(asdict(self)).encode())


def record_file(worktree: Path) -> Path:
    return worktree.with_name(f"{worktree.name}.json")


def path_for(home: Home, work: Work) -> Path:
    digest = hashlib.sha256(os.fsencode(f"{work.repository}\0{work.task.base}")).hexdigest()
    name = worktree_folders.name_for_checks(branches.slug(work.task.base), digest)
    project = branches.slug(work.repository.name) or "project"
    return worktree_folders.prepare(home) / project / name


def existing(repos: Repos) -> set[Path]:
    """Return the path of each worktree of which anything is left."""
    found = (path for top in repos.worktree_folders() for path in top.glob("*/*"))
    ours = (path for path in found if worktree_folders.is_for_checks(path.name))
    return {path.with_name(path.name.partition(".")[0]) for path in ours}


def env_digest(work: Work) -> str:
    pairs = sorted(work.task.env.items())
    return hashlib.sha256(json.dumps(pairs).encode()).hexdigest() if pairs else ""


async def why_outdated(
    git: Git, work: Work, project: ProjectFile, record: Record, *, sandboxed: bool
) -> str:
    """Return why the worktree must be made anew for a check, or "" if it can be used again."""
    path, check = git.directory, work.task.merge_check
    if check.fresh:
        return "a failure is being confirmed"
    if not record.reusable:
        return "its set-up did not pass, or changed tracked files"
    if relinking.known_as(path) != path:
        return "git does not know it any more"
    # What a sandboxed check has left there must never run outside a sandbox.
    if record.sandboxed != sandboxed:
        return f"the last check there ran {'in' if record.sandboxed else 'without'} a sandbox"
    if record.set_up != project.set_up:
        return "set_up has changed"
    if record.env_digest != env_digest(work):
        return "the tasks have other variables"
    stamps = _copy_stamps(work, project)
    if changed := [name for name, was in record.copy_stamps.items() if stamps.get(name) != was]:
        return f"{changed[0]} has changed"
    fields = (await git("diff-tree", "-r", "-z", record.first_commit, check.commit)).fields
    for modes, name in zip(fields[::2], fields[1::2], strict=True):
        is_input = Path(name).name in _GIT_FILES or manifests.affects_set_up(name, project.set_up)
        if (project.set_up and is_input) or submodules.LINK_MODE in modes[1:].split()[:2]:
            return f"{name} has changed"
    return ""


async def create(git: Git, path: Path, commit: str, lock: asyncio.Lock) -> list[str]:
    """Make a worktree at a free path. Return notes on the submodules that it lacks."""
    async with lock:
        # Such entries are left when the repository or the home moves, or a folder is deleted.
        for known in await checkouts(git):
            if worktree_folders.is_for_checks(known.name) and not known.exists():
                await git("worktree", "remove", "--force", "--force", str(known))
        await git("worktree", "add", "--no-checkout", "--detach", str(path), commit)
    await equip(git, path, lock)
    await git.at(path)("reset", "-q", "--hard")
    return await submodules.fill(git.at(path), git.directory, lock)


async def move_on(git: Git, record: Record, commit: str) -> None:
    """Remove what the last check left, and check a commit out."""
    path = git.directory
    kept = {path / name for name in (*record.made_by_set_up, *copies.copied(path))}
    await resetting.reset(git, record.commit, kept)
    await resetting.switch(git, record.commit, commit)


async def copy_in(git: Git, work: Work, project: ProjectFile, record: Record) -> None:
    await copies.copy_in(git, work, project.copy)
    record.copy_stamps = _copy_stamps(work, project)


async def next_second() -> None:
    """Wait until a new file's time differs from every older one's even in whole seconds.

    Python's bytecode cache, among others, takes a file with the same size and second as unchanged.
    """
    await asyncio.sleep(1 - time.time() % 1 + _CLOCK_TICK_SECONDS)


def _copy_stamps(work: Work, project: ProjectFile) -> dict[str, str]:
    """Return the size and time of the original of each file that `copy` has put in the worktree."""
    stamps, matches = {}, {path for one in project.copy for path in work.checkout.glob(one)}
    for name in copies.copied(Path(work.task.worktree)):
        original = work.checkout / name
        if original.exists() and not matches.isdisjoint([original, *original.parents]):
            status = original.stat()
            stamps[name] = f"{status.st_size} {status.st_mtime_ns}"
    return stamps
