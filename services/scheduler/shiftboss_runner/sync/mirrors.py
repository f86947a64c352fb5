"""Mirrors: copies of a project's repository on machines other than its own."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath

from shiftboss.internal.runner.v1.depot_pb2 import ListRefsResponse
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.work import HEADS, ORIGIN, Work
from shiftboss_runner.sync import local_files
from shiftboss_runner.sync.local_files import Settings
from shiftboss_runner.sync.sending import TAGS
from shiftboss_runner.sync.transfers import CannotTravel, Transfer, flat, unflat

APPLIED = "refs/shiftboss/home/"
_MADE = "shiftboss-mirror"


async def refresh(transfer: Transfer, listed: ListRefsResponse) -> Work:
    """Update the mirror from the depot, and return the work adapted to it. Hold the sync lock."""
    git, work, sent = transfer.git, transfer.work, listed.home_refs
    if not {"files", "settings"} <= sent.keys():
        raise CannotTravel("The project's code has not reached the server.")
    await _make(git)
    await transfer.download([sent["files"], sent["settings"]], listed)
    settings = await _put_local_files(transfer, sent)
    task, base = work.task, work.task.base or settings.base
    is_begun = "tip" in listed.task_refs or "head" in await transfer.own_refs()
    names = [base] if is_begun or not task.branch else [base, task.branch]
    refs = {
        prefix + name: sent.get(f"{kind}/{flat(name)}", "")
        for name in names
        for kind, prefix in (("heads", HEADS), ("origin", ORIGIN))
    }
    tips = {name: refs[HEADS + name] or refs[ORIGIN + name] for name in names}
    if not tips[base]:
        raise CannotTravel(f"The branch {base} has not reached the server.")
    if task.branch and not is_begun:
        if task.HasField("changes") or not tips[task.branch]:
            raise CannotTravel(f"The branch {task.branch} has not reached the server.")
        refs[f"{work.refs}given"] = tips[task.branch]
    tags = {TAGS + unflat(n[len("tags/") :]): id for n, id in sent.items() if n.startswith("tags/")}
    await transfer.download([*refs.values(), *tags.values()], listed)
    await _put_refs(git, refs)
    with contextlib.suppress(FailedPrecondition):  # No task should fail for a tag.
        await _put_refs(git, tags)
    inside = _directory_in_repository(work, settings)
    return replace(work.having(base=base), inside=str(inside), taken_names=settings.taken_names)


async def _make(git: Git) -> None:
    """Create the mirror if needed. HEAD names an unborn branch, so all are free for worktrees."""
    if not (git.directory / ".git" / _MADE).exists():
        git.directory.mkdir(parents=True, exist_ok=True)
        await git("init", "-q", "--template=", "--object-format=sha1", "-b", "mirror.of.shiftboss")
        await git("config", "include.path", local_files.INCLUDED)
        (git.directory / ".git" / _MADE).touch()


async def _put_local_files(transfer: Transfer, sent: Mapping[str, str]) -> Settings:
    git = transfer.git
    applied, settings = await git.refs(APPLIED), await Settings.read(git, sent["settings"])
    if stale := [n for n in ("files", "settings") if applied.get(APPLIED + n) != sent[n]]:
        if "files" in stale:
            await local_files.put_files(git, sent["files"])
        if "settings" in stale:
            commit = applied.get(f"{APPLIED}settings")
            former = await Settings.read(git, commit) if commit else Settings()
            with transfer.repos.scratch() as folder:
                await local_files.put_settings(git, settings, former, folder)
        await git.change_refs(*(f"update {APPLIED}{name} {sent[name]}" for name in stale))
    return settings


async def _put_refs(git: Git, wanted: Mapping[str, str]) -> None:
    """Set refs, deleting those with an empty value. Checked-out branches are tasks', and stay."""
    present = await git.refs(HEADS, ORIGIN, TAGS) if wanted else {}
    if not (changes := {ref: id for ref, id in wanted.items() if present.get(ref, "") != id}):
        return
    in_use = {HEADS + branch for branch in (await worktrees.checkouts(git)).values()}
    made = [ref for ref, id in changes.items() if id and ref not in in_use]
    # `a` and `a/b` cannot both exist, so a ref that is in the way was deleted on the project's own
    # machine.
    gone = {ref for ref, id in changes.items() if not id} | {
        old
        for old in present
        if any(old.startswith(f"{new}/") or new.startswith(f"{old}/") for new in made)
    }
    if gone - in_use:
        await git.change_refs(*(f"delete {ref}" for ref in gone - in_use))
    await git.change_refs(*(f"update {ref} {changes[ref]}" for ref in made))


def _directory_in_repository(work: Work, settings: Settings) -> PurePath:
    named = PurePath(work.named_repository)
    # A project can be a folder in its repository, such as `.bare`.
    top = PurePath(*named.parts[: len(named.parts) - len(PurePath(settings.inside).parts)])
    directory = PurePath(work.task.directory or work.named_repository)
    if not directory.is_relative_to(top) or ".." in directory.parts:
        raise CannotTravel(
            f"{directory} leads to its project through a link, which only its own machine can"
            " follow; queue the task with its real path."
        )
    return directory.relative_to(top)
