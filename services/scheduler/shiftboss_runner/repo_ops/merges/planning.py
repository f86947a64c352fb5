"""Applies entries to the base's tip, one on top of the other, in commits that are on no branch."""

from collections.abc import Sequence

from shiftboss.internal.runner.v1.repo_ops_pb2 import BaseCommit, MergeStep, RepoOpResult
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import encodable, files_named, one_line
from shiftboss_runner.repo_ops.merge_status import MOST_PATHS
from shiftboss_runner.repo_ops.merges import checkouts, entries, resolutions, steps
from shiftboss_runner.repo_ops.merges.entries import Entry, Tip
from shiftboss_runner.repo_ops.merges.overwrites import UserFiles
from shiftboss_runner.repos import base_settings
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.saving import commit_messages

_MOST_COMMITS = 10
_SUBJECT_CHARACTERS = 200


async def plan(batch: steps.Batch) -> RepoOpResult:
    first = batch.first_work()
    git = batch.repos.git(first)
    checkout = await checkouts.idle_checkout(git, first.task.base)
    files = await UserFiles.read(checkout) if checkout else None
    tip = base = await entries.base_of(git, first)
    check = (await base_settings.read(git, first)).check
    result = RepoOpResult(base_commit=base.commit, base_tree=base.tree, check=check)
    left_out: set[str] = set()
    for given in batch.op.entries:
        step = result.steps.add()
        if left_out.isdisjoint(given.task.merge.after):
            with steps.problem_into(step):
                async with batch.opened(given) as work:
                    entry = await Entry.read(batch.repos.git(work), work, base)
                    await _check_resolved(batch.repos, entry)
                await resolutions.check(entry)
                step.CopyFrom(await _step(entry, base, tip, files))
        if step.tree:
            tip = Tip(step.commit, step.tree)
        else:
            left_out.add(given.task.id)
    return result


async def _check_resolved(repos: Repos, entry: Entry) -> None:
    task, changes = entry.task, entry.task.changes
    if task.merge.revert or entry.has_landed:
        return
    if changes.head_commit != task.merge.work.head_commit:
        changes = (await repos.branch_status(entry.work)).changes
    if paths := changes.unresolved_paths:
        raise FailedPrecondition(
            f"Task {task.id} left a conflict unresolved in {files_named(paths)}; have it finish"
            f' with `shiftboss send {task.id} "Resolve the conflicts"`, or mend its worktree.',
            reason="UNRESOLVED_CONFLICT",
        )


async def _step(entry: Entry, base: Tip, tip: Tip, files: UserFiles | None) -> MergeStep:
    tree, conflicts = await entry.applied_to(tip)
    if paths := conflicts[:MOST_PATHS]:
        commits = await _commits_changing(entry, base, paths)
        return MergeStep(conflicting_paths=map(encodable, paths), conflicting_commits=commits)
    if tree == tip.tree:
        return MergeStep(commit=tip.commit, tree=tree)
    if files:
        await files.admit(entry.task, tip.tree, tree)
    fixed = entry.git.as_shiftboss().with_fixed_dates()
    commit = await fixed.commit(tree, [tip.commit], f"With task {entry.task.id}\n")
    return MergeStep(commit=commit, tree=tree)


async def _commits_changing(entry: Entry, base: Tip, paths: Sequence[str]) -> list[BaseCommit]:
    options = ("--first-parent", f"-{_MOST_COMMITS}", "--no-commit-header", "--format=%B%x00")
    span = f"{entry.change[0]}..{base.commit}"
    listed = await entry.git("--literal-pathspecs", "rev-list", *options, span, "--", *paths)
    messages = (encodable(field).strip() for field in listed.fields)
    return [
        BaseCommit(
            subject=one_line(message.partition("\n")[0], _SUBJECT_CHARACTERS),
            task=one_line("".join(commit_messages.tasks_named(message)[-1:]), _SUBJECT_CHARACTERS),
        )
        for message in messages
        if message
    ]
