"""Locates tasks' worktrees, serialises access to them, and creates and saves them."""

import asyncio
import contextlib
import os
import tempfile
import weakref
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from shiftboss.internal.runner.v1.repo_ops_pb2 import BranchStatus, Depot, Predecessor
from shiftboss.scheduler.v1.sandbox_pb2 import SandboxAllowances
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import Changes
from shiftboss_common import worktree_folders
from shiftboss_common.contracts import restored
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import REDIRECTIONS, Git
from shiftboss_common.home import UNSAVED, Home
from shiftboss_runner.host import environment, project_trust, projects, worktree_files
from shiftboss_runner.host.projects import ProjectFile
from shiftboss_runner.keeper.contract import CgroupPaths
from shiftboss_runner.launch.keepers import Launcher
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.commands import SCRATCH, Commands
from shiftboss_runner.repos.equipping import hook_guard, submodules
from shiftboss_runner.repos.history import branch_status, branches, sandbox_refs, scans
from shiftboss_runner.repos.merging import conflict_search, switching, updating
from shiftboss_runner.repos.merging.conflicts import Record
from shiftboss_runner.repos.restoring import recovery, relinking
from shiftboss_runner.repos.saving import history_filter, leftovers, pod_files, staging, uncommitted
from shiftboss_runner.repos.supplied import copies, side_effects
from shiftboss_runner.repos.work import Facts, Work, is_mirrored
from shiftboss_runner.sandbox import caches, home_files
from shiftboss_runner.sandbox.git import guard, lending, syncing
from shiftboss_runner.sandbox.sandboxes import Sandboxes

MIRRORS = "mirrors"


class Repos:
    """The repositories and worktrees of this machine.

    Callers of `ensure`, `save` and `branch_status` must hold the task's `task_lock`, and must not
    hold the repository's `lock`.
    """

    def __init__(
        self,
        home: Home,
        inherited: Mapping[str, str],
        launcher: Launcher,
        cgroups: CgroupPaths | None = None,
        sandboxes: Sandboxes | None = None,
    ) -> None:
        self._home = home
        self.inherited = inherited
        self.commands = Commands(home, inherited, launcher, cgroups, sandboxes)
        self._locks = weakref.WeakValueDictionary[str | Path, asyncio.Lock]()

    @contextlib.asynccontextmanager
    async def task_lock(self, task_id: str) -> AsyncIterator[None]:
        """Hold the task's lock, which is granted in the order of the requests."""
        async with self._locks.setdefault(task_id, asyncio.Lock()):
            yield

    def lock(self, repository: Path | str) -> asyncio.Lock:
        """Return the lock for short steps that would collide in git, such as adding a worktree."""
        return self._locks.setdefault(Path(repository), asyncio.Lock())

    def work_of(
        self,
        task: Task,
        repository: str,
        depot: Depot,
        predecessors: Sequence[Predecessor] = (),
        allowances: SandboxAllowances | None = None,
    ) -> Work:
        """Return a task's `Work`. Away from the project's own machine, it is in a mirror."""
        path = Path(repository)
        if is_mirrored(depot):
            if not depot.key.isalnum():
                raise FailedPrecondition("The server named no proper depot; upgrade it.")
            name = branches.slug(path.name) or "project"
            path = (self._home.path / MIRRORS).resolve() / depot.key / name
        work = Work(task, path, predecessors, depot=depot, named_repository=repository)
        return replace(work, allowances=allowances) if allowances else work

    def worktree_path(self, work: Work) -> Path:
        """Return a task's worktree path. It never changes, as agents key history by directory."""
        name = Path(branches.slug(work.repository.name) or "project", work.task.id)
        inside = worktree_folders.inside(self._home) / name
        current = worktree_folders.current(self._home) / name
        was_inside = work.task.worktree == str(inside) or os.path.lexists(inside)
        return inside if was_inside and not os.path.lexists(current) else current

    def kept_folder(self, work: Work) -> Path:
        return uncommitted.folder_of(self.worktree_path(work))

    def cache_folder(self, work: Work) -> Path:
        return caches.folder_of(self._home, work.repository)

    def left_by_sandboxes(self, work: Work) -> list[Path]:
        """Return the folders that keep what a task's sandboxes had, even if it worked in place."""
        homes = f"*/{work.task.id}{home_files.SUFFIX}"
        found = [path for top in self.worktree_folders() for path in top.glob(homes)]
        return [*found, *self._home.path.glob(f"{UNSAVED}/{work.task.id}-*")]

    def worktree_folders(self) -> list[Path]:
        return worktree_folders.existing(self._home)

    @property
    def awaits_release(self) -> bool:
        """Whether the home was restored and not yet released, so the original may be in use."""
        return restored.is_held(self._home)

    def has_worktree(self, work: Work) -> bool:
        return worktrees.is_ready(self.worktree_path(work), work)

    def git(self, work: Work) -> Git:
        """Return a `Git` for the repository, with the user's PATH for filters such as LFS."""
        given = {**self.inherited, **work.task.env}
        env = {name: value for name, value in given.items() if name not in REDIRECTIONS}
        path = environment.search_path(work.task, self.inherited)
        git = Git(work.repository, env | {"PATH": path})

        def is_own(worktree: Path) -> bool:
            return worktree in (self.worktree_path(work), Path(work.task.worktree))

        async def entrance(worktree: Path) -> Path:
            own = is_own(worktree) or worktree_folders.is_for_checks(worktree.name)
            its_work = work if own else replace(work, task=Task())
            return await self.commands.entrance(its_work, worktree, git)

        def is_sandboxed(worktree: Path) -> bool:
            return self.commands.needs_sandbox(work) and is_own(worktree)

        return replace(git, guard=guard.Guard(self.worktree_folders(), is_sandboxed, entrance))

    async def sync_sandbox(self, work: Work) -> None:
        """Take what the task did with git in its sandbox, and give that what was done outside."""
        private = worktree_files.sandbox_folder(self.worktree_path(work))
        await syncing.sync_all(private)

    async def recover(self, work: Work) -> Work:
        """Reconcile a restored worktree with its repository. The work may gain notes."""
        path = self.worktree_path(work)
        if not (work.has_repository and (record := recovery.pending(path, work))):
            return work
        git, lock = self.git(work), self.lock(work.repository)
        base = await branches.settle_base(git, work, "")
        with self.scratch() as folder:
            work = work.having(base=base, worktree=str(path))
            return await recovery.reconcile(git, work, record, lock, folder)

    async def ensure(self, work: Work) -> Work:
        """Create or repair the branch and the worktree. Return the work with both in its task."""
        worktree_folders.prepare(self._home)
        work = await self.recover(work)
        git, lock = self.git(work), self.lock(work.repository)
        project_base = "" if work.task.base else projects.settings(work.repository).base
        base = await branches.settle_base(git, work, project_base)
        work = work.having(base=base, worktree=str(self.worktree_path(work)))
        work = work.having(branch=await branches.ensure(git, work))
        notes, work = list(work.notes), replace(work, notes=())
        async with lock:
            notes += await worktrees.register(git, work)
        # A person may have edited the worktree since the last run, or that run's commit may have
        # failed.
        try:
            notes += await self.save(work)
        except FailedPrecondition as error:  # Continue, since the agent may be able to fix it.
            notes.append(f"What was left in the worktree could not be committed. {error}")
        notes += await worktrees.fill(git, work, lock)
        if await branches.restart_if_merged(git, work):
            notes += await submodules.fill(git.at(work.task.worktree), work.checkout, lock)
        return replace(work, notes=notes)

    async def update_from_base(self, work: Work) -> list[str]:
        """Bring the work in an ensured worktree onto its base or target, and return notes."""
        # Unlike `ensure`, this must not go on with work that cannot be committed.
        notes = await self.save(work)
        git, lock = self.git(work).at(work.task.worktree), self.lock(work.repository)
        with self.scratch() as folder:
            return notes + await updating.update(git, work, lock, folder)

    async def unresolved(self, work: Work) -> Record:
        """Return the conflicts that the worktree's files still have. Nothing is committed."""
        if not self.has_worktree(work):
            return Record()
        await self.sync_sandbox(work)
        git = self.git(work).at(self.worktree_path(work))
        record = await conflict_search.record(git, work, partial(self.snapshot, work))
        return await record.left_in(git, await self.snapshot(work)) if record else record

    async def save(self, work: Work, account: str = "") -> list[str]:
        """Commit what is left in the worktree, if any, and return what a person should know.

        `account` is what the agent said of that work, for the commit's message.
        """
        work = await self.recover(replace(work, notes=()))
        path = self.worktree_path(work)
        if not self.has_worktree(work):
            if path.is_dir() and not worktrees.is_empty_or_own(path, work):
                raise FailedPrecondition(
                    f"git does not know {path} as the task's worktree any more; take what you need"
                    " from it, and delete it."
                )
            return []
        await relinking.point_back(self.git(work), path)
        work = await self._with_branch(work)
        git, notes = self.git(work).at(path), list(work.notes)
        await hook_guard.protect(self.git(work), self.lock(work.repository))
        await leftovers.break_stale_locks(path)
        notes += await lending.take_back(worktree_files.sandbox_folder(path))
        await self.record_set_up(work)
        if switching.is_pending(path):
            with self.scratch() as folder:
                notes += await switching.resume(git, work, self.lock(work.repository), folder)
        record = await conflict_search.record(git, work, partial(self.snapshot, work))
        notes += await leftovers.save(git, work, record, account)
        notes += await copies.keep_changed(git, work)
        if work.is_mirrored:
            notes += await sandbox_refs.keep(git, work)
        await branch_status.span(self.git(work), work, just_saved=True)
        await self.sync_sandbox(work)
        return notes

    async def branch_status(self, work: Work) -> BranchStatus:
        """Return the status of the committed work, without `merge_commit` and `pull_request`."""
        await self.sync_sandbox(work)
        worktree = str(self.worktree_path(work)) if self.has_worktree(work) else ""
        found = await branch_status.compute(self.git(work), await self._with_branch(work), worktree)
        await self.describe_uncommitted(work, found.changes)
        await scans.fill_in(self.git(work), work, found.changes)
        return found

    async def uncommitted(self, work: Work) -> uncommitted.Files:
        """Return the worktree's files that saving does not commit."""
        path = self.worktree_path(work)
        if not self.has_worktree(work):
            return uncommitted.Files(path)
        git = self.git(work).at(path)
        if side_effects.tree_before_set_up(path):  # Which files are set-up's is not known yet.
            return uncommitted.Files(path)
        await side_effects.infer_set_up(git)
        return await uncommitted.find(git)

    def files_from_pods(self, work: Work) -> pod_files.Listing | None:
        """Return what pods have sent of a task's files, unless a later run has left others."""
        folder = self.kept_folder(work)
        is_latest = work.task.changes.kept_folder in ("", str(folder))
        return pod_files.Listing.read(folder) if is_latest else None

    async def describe_uncommitted(self, work: Work, changes: Changes) -> None:
        if self.has_worktree(work):
            (await self.uncommitted(work)).describe_in(changes)
        elif listing := self.files_from_pods(work):
            listing.describe_in(changes, self.kept_folder(work))
        else:  # They are on another machine, or were kept when the worktree was removed.
            known = work.task.changes
            changes.ignored_paths[:] = known.ignored_paths
            changes.left_out_paths[:] = known.left_out_paths
            changes.kept_folder = known.kept_folder

    async def record_set_up(self, work: Work) -> None:
        """Record what a set-up has done to the worktree, if one has run since the last call."""
        with self.scratch() as folder:
            await side_effects.end_set_up(self.git(work).at(self.worktree_path(work)), folder)

    async def clean_branch(self, work: Work) -> list[str]:
        """Take what is no work out of the branch's commits, as `save` does. Return notes."""
        if not self.has_worktree(work):
            return []
        git = self.git(work).at(self.worktree_path(work))
        return await history_filter.clean_branch(git, await self._with_branch(work))

    async def cleaned(self, work: Work, commit: str) -> str:
        """Return what `clean_branch` would make of a commit. It needs no lock."""
        if not self.has_worktree(work):
            return commit
        git = self.git(work).at(self.worktree_path(work))
        return await history_filter.cleaned(git, await self._with_branch(work), commit)

    async def snapshot(self, work: Work) -> str:
        """Return the tree of all the work in the worktree, or "" if there is none."""
        if not self.has_worktree(work):
            return ""
        git = self.git(work).at(self.worktree_path(work))
        if (record := recovery.pending(git.directory, work)) and not await record.matches(git):
            return ""  # Its files are older than its branch, and none of them would be saved.
        if switching.is_pending(git.directory):
            return ""  # Likewise.
        if tree := side_effects.tree_before_set_up(git.directory):
            return tree
        await self.sync_sandbox(work)
        with self.scratch() as folder:
            return await staging.snapshot(git, folder, await self._with_branch(work))

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a temporary folder. It is in the home, since /tmp may be backed by memory."""
        with tempfile.TemporaryDirectory(dir=self._home.folder(SCRATCH).resolve()) as folder:
            yield Path(folder)

    def check_trusted(self, work: Work, settings: ProjectFile) -> None:
        """Raise unless the commands of the project's file may run outside a sandbox."""
        project_trust.check(self._home, work.repository, settings)

    def hook_settings(self, work: Work) -> ProjectFile:
        """Return the project's settings, unless `run_hook` must not run their commands."""
        return self.commands.project_file(work.having(worktree=str(self.worktree_path(work))))

    async def run_hook(
        self, work: Work, command: str, timeout: float, *, is_set_up: bool = False
    ) -> tuple[int, str]:
        """Run a command at the top of the task's worktree. Return its status and output's end."""
        work = work.having(worktree=str(self.worktree_path(work)))
        return await self.commands.run(work, command, timeout, is_set_up=is_set_up)

    async def _with_branch(self, work: Work) -> Work:
        """Fill in the task's branch from its refs, if the task does not name one.

        The scheduler learns of a branch only once the run that created it has begun or ended.
        """
        if work.task.branch:
            return work
        return work.having(branch=(await Facts.read(self.git(work), work)).made)
