"""Commits files of a task's that git ignores, or that its automatic commit left out."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import replace

from shiftboss.internal.runner.v1.repo_ops_pb2 import BranchStatus
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import encodable, files_named, one_line
from shiftboss_runner.repo_ops import merge_status
from shiftboss_runner.repos import commit_messages, copies, leftovers, provenance, staging
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import HEADS, Work


async def include(repos: Repos, work: Work, asked: Sequence[str]) -> BranchStatus:
    """Commit those paths alone, so that other late changes still need a person's consent."""
    task, git = work.task, repos.git(work).at(repos.worktree_path(work))
    if not repos.has_worktree(work):
        raise _no_worktree(work)
    if await leftovers.is_off_branch(git, work):
        raise FailedPrecondition(f"{git.directory} is not on {task.branch}; switch it back first.")
    files, head = await repos.uncommitted(work), await git.commit_of("HEAD")
    seen, _ = await staging.untracked(git)
    candidates = [*files.ignored, *await staging.output_among(git, seen)]
    # Set-up may have put a secret in one of these, so a folder does not stand for them.
    of_set_up = set(map(posixpath.normpath, asked)).intersection(files.changed_by_set_up)
    others = (one for one in asked if posixpath.normpath(one) not in of_set_up)
    chosen = of_set_up.union(*(_choose(git, work, one, candidates) for one in others))
    names = os.fsencode("".join(f"{path}\0" for path in sorted(chosen)))
    add = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
    with repos.scratch() as folder:
        alone = replace(git, index=folder / "index")
        await alone("read-tree", head)
        await alone(*add, input=names)
        tree = (await alone("write-tree")).text
    subject = encodable(one_line(f"Add {files_named(asked)}", 72))
    new = await git.commit(tree, [head], commit_messages.compose(task, subject))
    await git(*add, input=names)
    await git.change_refs(f"update {HEADS}{task.branch} {new} {head}")
    if of_set_up:
        record = provenance.Record.read(git.directory)
        for path in of_set_up:
            del record.changed_by_set_up[path]
        record.write(git.directory)
    found = await merge_status.local(repos, work)
    if head == task.changes.run_head_commit:  # Whoever named the files has seen them.
        found.changes.run_head_commit = new
    return found


def _choose(git: Git, work: Work, asked: str, candidates: Sequence[str]) -> list[str]:
    """Return the files that a path stands for, and refuse a path that stands for none."""
    wanted, provided = posixpath.normpath(asked), copies.copied(git.directory)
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
