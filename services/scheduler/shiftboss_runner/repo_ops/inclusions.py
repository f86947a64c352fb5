"""Commits files of a task's that git ignores, or that its automatic commit left out."""

import os
import posixpath
from collections.abc import Collection, Sequence
from dataclasses import replace

from shiftboss.internal.runner.v1.repo_ops_pb2 import BranchStatus
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import encodable, files_named, one_line
from shiftboss_runner.repo_ops import merge_status
from shiftboss_runner.repos import worktrees
from shiftboss_runner.repos.equipping import submodules
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.saving import commit_messages, leftovers, pod_files, staging
from shiftboss_runner.repos.supplied import copies, provenance
from shiftboss_runner.repos.work import HEADS, Work


async def include(repos: Repos, work: Work, asked: Sequence[str]) -> BranchStatus:
    """Commit those paths alone, so that other late changes still need a person's consent."""
    if repos.has_worktree(work):
        head, new = await _from_worktree(repos, work, asked)
    elif listing := repos.files_from_pods(work):
        head, new = await _from_pods(repos, work, asked, listing)
    else:
        raise _no_worktree(work)
    found = await merge_status.local(repos, work)
    if head == work.task.changes.run_head_commit:  # Whoever named the files has seen them.
        found.changes.run_head_commit = new
    return found


async def _from_worktree(repos: Repos, work: Work, asked: Sequence[str]) -> tuple[str, str]:
    """Return the branch's tip before and after."""
    task, git = work.task, repos.git(work).at(repos.worktree_path(work))
    if await leftovers.is_off_branch(git, work):
        raise FailedPrecondition(f"{git.directory} is not on {task.branch}; switch it back first.")
    files, head = await repos.uncommitted(work), await git.commit_of("HEAD")
    seen, _ = await staging.untracked(git)
    candidates = [*files.ignored, *await staging.output_among(git, seen)]
    chosen = _chosen(work, asked, candidates, files.filtered, copies.copied(git.directory))
    new = await _commit(repos, git, work, head, chosen, asked)
    if filtered := chosen.intersection(files.filtered):
        record = provenance.Record.read(git.directory)
        for path in filtered:
            record.changed_by_set_up.pop(path, None)
        record.included = sorted(filtered.union(record.included))
        record.write(git.directory)
    await _add(git, chosen)
    await git.change_refs(f"update {HEADS}{task.branch} {new} {head}")
    return head, new


async def _from_pods(
    repos: Repos, work: Work, asked: Sequence[str], listing: pod_files.Listing
) -> tuple[str, str]:
    git, folder, ref = repos.git(work), repos.kept_folder(work), HEADS + work.task.branch
    if not (head := await git.commit_of(ref)):
        raise _no_worktree(work)
    await worktrees.refuse_if_checked_out(git, work, work.task.branch)
    present = [path for path in listing.paths if os.path.lexists(folder / path)]
    filtered = set(listing.filtered).intersection(present)
    candidates = [path for path in present if path not in filtered]
    chosen = _chosen(work, asked, candidates, filtered, set(listing.provided))
    git_folder = (await git("rev-parse", "--absolute-git-dir")).text
    there = git.at(folder).using(GIT_DIR=git_folder, GIT_WORK_TREE=str(folder))
    new = await _commit(repos, there, work, head, chosen, asked)
    await git.change_refs(f"update {ref} {new} {head}")
    listing.without(chosen).write(folder)
    return head, new


async def _commit(
    repos: Repos, git: Git, work: Work, head: str, paths: Collection[str], asked: Sequence[str]
) -> str:
    for link in await submodules.links_in(git, head):
        if inside := sorted(path for path in paths if path.startswith(f"{link}/")):
            raise FailedPrecondition(
                encodable(
                    f"{files_named(inside)} cannot be included in the submodule {link}; commit"
                    " that in your own checkout of it."
                ),
                reason="NOT_THE_TASKS_FILE",
            )
    with repos.scratch() as folder:
        alone = replace(git, index=folder / "index")
        await alone("read-tree", head)
        await _add(alone, paths)
        tree = (await alone("write-tree")).text
    subject = encodable(one_line(f"Add {files_named(asked)}", 72))
    return await git.commit(tree, [head], commit_messages.compose(work.task, subject))


async def _add(git: Git, paths: Collection[str]) -> None:
    names = os.fsencode("".join(f"{path}\0" for path in sorted(paths)))
    await git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=names)


def _chosen(
    work: Work,
    asked: Sequence[str],
    candidates: Sequence[str],
    filtered: Collection[str],
    provided: Collection[str],
) -> set[str]:
    # A filtered file may hold a secret, so a folder does not stand for it.
    named = set(map(posixpath.normpath, asked)).intersection(filtered)
    others = (one for one in asked if posixpath.normpath(one) not in named)
    return named.union(*(_choose(work, one, candidates, provided) for one in others))


def _choose(
    work: Work, asked: str, candidates: Sequence[str], provided: Collection[str]
) -> list[str]:
    """Return the files that a path stands for, and refuse a path that stands for none."""
    wanted = posixpath.normpath(asked)
    named = [path for path in candidates if wanted == "." or f"{path}/".startswith(f"{wanted}/")]
    allowed = [path for path in named if not provenance.covers(provided, path)]
    if files := [path for path in allowed if not path.endswith("/")]:
        return files
    shown = one_line(asked, 200)
    if provenance.covers(provided, wanted) or f"{wanted}/" in provided:
        raise FailedPrecondition(
            f"{shown} was copied into the worktree or made by set_up, and may hold secrets, so no"
            " task commits it; add it in your own checkout.",
            reason="NOT_THE_TASKS_FILE",
        )
    raise FailedPrecondition(
        f"Task {work.task.id} has no ignored or left-out file {shown}; `shiftboss show"
        f" {work.task.id}` names those that it has. A file that is committed needs no --include.",
        reason="NOT_THE_TASKS_FILE",
    )


def _no_worktree(work: Work) -> FailedPrecondition:
    task = work.task
    if task.worktree:
        return FailedPrecondition(
            f"The worktree of task {task.id} is on {task.machine}; have the task commit the files"
            f" with `shiftboss send {task.id}`.",
            reason="NO_WORKTREE",
        )
    folder = task.changes.kept_folder
    way_out = f"take its files from {folder}" if folder else "its branch has all that is left"
    return FailedPrecondition(f"Task {task.id} has no worktree; {way_out}.", reason="NO_WORKTREE")
