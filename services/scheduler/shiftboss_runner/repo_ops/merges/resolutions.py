"""Compares the work of a task that was sent back with the work that was reviewed."""

from collections.abc import Collection, Sequence

from shiftboss.scheduler.v1.flag_pb2 import FLAG_KIND_PROTECTED_PATH, FLAG_KIND_TESTS_WEAKENED
from shiftboss.scheduler.v1.merge_pb2 import CommitRange
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.git.run import Git
from shiftboss_common.text.plain import files_named
from shiftboss_runner.host.profiles import SHELL
from shiftboss_runner.repo_ops.merges.entries import Entry

_MOST_COMMITS_TRIED = 20


async def check(entry: Entry) -> None:
    """Raise if the task, when it was sent back, changed more than it was asked to."""
    git, task = entry.git, entry.task
    work, reviewed = task.merge.work, task.merge.reviewed_work
    if not reviewed.head_commit or reviewed == work or entry.has_landed:
        return
    way_out = f"read `shiftboss diff {task.id}`, and merge it again."
    if task.agent == SHELL:
        expected = work.start_commit
        allowed = await git.changed_paths(reviewed.start_commit, reviewed.head_commit)
    else:
        expected, allowed = await git.applied(
            reviewed.start_commit, reviewed.head_commit, work.start_commit
        )
        if risky := await _with_removed_content(git, reviewed, work, allowed):
            raise FailedPrecondition(
                f"Task {task.id} was sent back, and its conflicts in {files_named(risky)} may bring"
                f" back what {task.base} has dropped or never had; {way_out}",
                reason="RESOLUTION_NEEDS_REVIEW",
            )
        if FLAG_KIND_TESTS_WEAKENED not in task.accepted_flags:
            await _check_own_tests(entry, way_out)
    beyond = set(await git.changed_paths(expected, work.head_commit)) - set(allowed)
    if beyond and not task.merge.mends_check:
        raise FailedPrecondition(
            f"Task {task.id} was sent back for a conflict, and also changed"
            f" {files_named(sorted(beyond))}; {way_out}",
            reason="RESOLUTION_NEEDS_REVIEW",
        )
    if flagged := _flagged_among(task, beyond):
        raise FailedPrecondition(
            f"Task {task.id} was sent back, and changed {files_named(flagged)} again, on top of"
            f" flagged changes; {way_out}",
            reason="RESOLUTION_NEEDS_REVIEW",
        )


def _flagged_among(task: Task, paths: set[str]) -> list[str]:
    """Return the paths that were flagged already, where a further change may add no flag."""
    kinds = {FLAG_KIND_PROTECTED_PATH, FLAG_KIND_TESTS_WEAKENED}.difference(task.accepted_flags)
    known = [one for one in task.merge.known_flags if one.kind in kinds]
    if any(one.evidence_count > len(one.evidence) for one in known):
        return sorted(paths)  # Any of them may be among those that the evidence leaves out.
    return sorted(paths.intersection(found.path for one in known for found in one.evidence))


async def _check_own_tests(entry: Entry, way_out: str) -> None:
    """Raise if the task has weakened a test that it added. No diff from the base shows that."""
    # The rules compile many patterns, which an idle runner need not hold.
    from shiftboss_runner.scan import rework

    task = entry.task
    if paths := await rework.weakened_files(entry.git, task.merge.reviewed_work, task.merge.work):
        raise FailedPrecondition(
            f"Task {task.id} was sent back, and removed or weakened its own tests in"
            f" {files_named(paths)}; {way_out}",
            reason="RESOLUTION_NEEDS_REVIEW",
        )


async def _with_removed_content(
    git: Git, reviewed: CommitRange, work: CommitRange, conflicts: Sequence[str]
) -> list[str]:
    """Return the conflicts whose resolution may hold content that no reviewed diff showed.

    The task's side of a conflict has more than its own lines: up to the whole file as it found it.
    """
    if not conflicts:
        return []
    old, new = reviewed.start_commit, work.start_commit
    deleted = await git("diff-tree", "-r", "-M", "--diff-filter=D", "--name-only", "-z", old, new)
    former = await _former_names(git, reviewed)
    resolved = set(conflicts).intersection(await git.changed_paths(new, work.head_commit))
    lacking = await _lacking(git, old, new, {*resolved, *(former.get(p, p) for p in resolved)})
    lacking.update(deleted.fields)
    return sorted(path for path in resolved if path in lacking or former.get(path) in lacking)


async def _former_names(git: Git, work: CommitRange) -> dict[str, str]:
    """Return the old name of each file that the work renames, by its new one."""
    options = ("-r", "-M", "--diff-filter=R", "--name-status", "-z")
    fields = (await git("diff-tree", *options, work.start_commit, work.head_commit)).fields
    return dict(zip(fields[2::3], fields[1::3], strict=True))


async def _lacking(git: Git, old: str, new: str, paths: Collection[str]) -> set[str]:
    """Return those of the paths in which the old start has changes that never reached the new."""
    if not (fork := (await git("merge-base", old, new, check=False)).text):
        return set(paths)
    lacking, unclear = await _effect(git, fork, old, new)
    # A predecessor that landed as a squash or a replay conflicts with later changes to its lines.
    options = ("--literal-pathspecs", "rev-list", "--first-parent", "--reverse")
    for path in unclear.intersection(paths):
        touching = (await git(*options, f"{fork}..{new}", "--", path)).text.split()
        for commit in touching[:_MOST_COMMITS_TRIED]:
            if not any(path in found for found in await _effect(git, fork, old, commit)):
                break
        else:
            lacking.add(path)
    return lacking.intersection(paths)


async def _effect(git: Git, start: str, head: str, onto: str) -> tuple[set[str], set[str]]:
    """Return the paths of `onto` that some work would change cleanly, and those that conflict."""
    tree, conflicts = await git.applied(start, head, onto)
    return set(await git.changed_paths(onto, tree)) - set(conflicts), set(conflicts)
