"""Says what a rewind would do to a task's branch and files, or why it cannot be done."""

from dataclasses import dataclass

from shiftboss.internal.runner.v1.rewinds_pb2 import RewindOrder
from shiftboss.scheduler.v1.turn_pb2 import RewindEffect
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_common.text.masking import current_masker
from shiftboss_common.text.plain import encodable, listing, one_line
from shiftboss_runner.repo_ops import merge_status
from shiftboss_runner.repos import unignored, worktrees
from shiftboss_runner.repos.history import branches, checkpoints, earlier_work
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.saving import leftovers, uncommitted
from shiftboss_runner.repos.work import HEADS, ORIGIN, Work, base_tips

SUFFIX = "undone"
_MOST_COMMITS = 20
_MOST_FILES = 200
_SUBJECT_CHARACTERS = 200
_PATH_CHARACTERS = 1000


@dataclass(frozen=True)
class Preview:
    target: checkpoints.Contents
    tree: str  # The present work, committed or not.
    exposed: list[str]  # The ignored files that must leave the worktree.
    effect: RewindEffect


async def preview(repos: Repos, work: Work, order: RewindOrder) -> Preview:
    git, id = repos.git(work), work.task.id
    if not (target := await checkpoints.read(git, work, order.checkpoint)):
        raise FailedPrecondition(
            f"{work.repository} lacks the start of that turn of task {id}; choose another from"
            f" `shiftboss rewind {id} --list`.",
            reason="TURN_NOT_RECORDED",
        )
    await _check_on_branch(repos, work)
    changes = (await merge_status.local(repos, work)).changes
    start, head = changes.start_commit, changes.head_commit
    if changes.merge_commit or await _undoes_merged_work(git, work, start, head, target.commit):
        raise FailedPrecondition(
            f"{work.task.base} has work of task {id} from after that turn's start, which a rewind"
            f" would not take out of it; have that reverted with `shiftboss send {id}`.",
            reason="TASK_MERGED",
        )
    await _check_not_shared(git, work, order, head, target.commit)
    tree = await repos.snapshot(work) or await git.tree_of(head)
    exposed = await unignored.files(repos, work, tree, target.commit)
    effect = RewindEffect(
        has_uncommitted_changes=tree != await git.tree_of(head),
        moved_paths=uncommitted.summary(exposed),
    )
    await _add_commits(git, head, target.commit, effect)
    await _add_files(git, tree, target.commit, effect)
    if effect.commit_count or effect.has_uncommitted_changes:
        effect.kept_branch = await branches.unused_name(git, f"{work.task.branch}-{SUFFIX}")
    return Preview(target, tree, exposed, effect)


async def _check_on_branch(repos: Repos, work: Work) -> None:
    git, path, branch = repos.git(work), repos.worktree_path(work), work.task.branch
    await worktrees.refuse_if_checked_out(git, work.having(worktree=str(path)), branch)
    await repos.sync_sandbox(work)
    if not await git.commit_of(HEADS + branch):
        raise FailedPrecondition(
            f"The branch {branch} is gone; make it again with `git branch {branch}"
            f" {work.task.changes.head_commit[:12]}`.",
            reason="NO_BRANCH",
        )
    if repos.has_worktree(work) and await leftovers.is_off_branch(git.at(path), work):
        raise FailedPrecondition(
            f"{path} is not on {branch}; finish what is under way there, and switch it back.",
            reason="OFF_BRANCH",
        )


async def _undoes_merged_work(git: Git, work: Work, start: str, head: str, target: str) -> bool:
    """Return whether someone has merged a part of the later work by hand."""
    merged = [end for _, end in await earlier_work.read(git, work) if await git.contains(head, end)]
    tips = await base_tips(git, work.task.base)
    shared = [await _shared(git, head, tip) for tip in tips]
    merged += [one for one in shared if one and not await git.contains(start, one)]
    return not all([await git.contains(target, commit) for commit in merged])


async def _check_not_shared(
    git: Git, work: Work, order: RewindOrder, head: str, target: str
) -> None:
    """Refuse to undo commits that have been pushed, or that another task has started from."""
    task = work.task
    bases = await base_tips(git, task.base)

    async def has_later_work(name: str) -> bool:
        commit = await git.commit_of(name)
        shared = commit and await _shared(git, head, commit)
        return bool(shared and (await git("rev-list", "-1", shared, "--not", target, *bases)).text)

    for name in (task.pull_request.pushed_commit, ORIGIN + task.branch):
        if await has_later_work(name):
            raise FailedPrecondition(
                f"Work of task {task.id} from after that turn's start is pushed, and Shiftboss"
                f" never forces a push; have it reverted with `shiftboss send {task.id}`.",
                reason="WORK_PUSHED",
            )
    if ids := [id for id, start in order.dependant_starts.items() if await has_later_work(start)]:
        ids.sort(key=int)
        named = f"Tasks {listing(ids[:10])} build" if ids[1:] else f"Task {ids[0]} builds"
        raise FailedPrecondition(
            f"{named} on work of task {task.id} from after that turn's start; first run"
            f" `shiftboss archive {' '.join(ids[:10])}`, or have that work reverted with"
            f" `shiftboss send {task.id}`.",
            reason="TASK_NEEDED",
        )


async def _shared(git: Git, one: str, other: str) -> str:
    return (await git("merge-base", one, other, check=False)).text


async def _add_commits(git: Git, head: str, target: str, effect: RewindEffect) -> None:
    span = ("--first-parent", head, "--not", target)
    effect.commit_count = int((await git("rev-list", "--count", *span)).text)
    listed = await git("rev-list", f"-{_MOST_COMMITS}", "--no-commit-header", "--format=%s", *span)
    for subject in filter(None, listed.text.split("\n")):
        masked = current_masker.get().mask(encodable(subject))
        effect.commit_subjects.append(one_line(masked, _SUBJECT_CHARACTERS))


async def _add_files(git: Git, old: str, new: str, effect: RewindEffect) -> None:
    compare = ("diff-tree", "-r", "--no-renames", "-z")
    sizes = (await git(*compare, "--numstat", old, new)).fields
    kinds = (await git(*compare, "--name-status", old, new)).fields[::2]
    effect.file_count = len(sizes)
    for size, kind in zip(sizes[:_MOST_FILES], kinds, strict=False):
        added, removed, path = size.split("\t", 2)
        file = effect.files.add(path=encodable(path)[:_PATH_CHARACTERS])
        file.deleted, file.created = kind == "D", kind == "A"
        if added != "-":  # Else it is binary.
            file.added_lines, file.removed_lines = int(added), int(removed)
