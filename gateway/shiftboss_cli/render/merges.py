"""Formats a task's entry in the merge queue, its conflicts and its predecessors."""

from collections.abc import Mapping, Sequence

from shiftboss.scheduler.v1 import merge_pb2
from shiftboss.scheduler.v1.merge_pb2 import Predecessors
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.render.output import remark
from shiftboss_cli.render.table import Cell
from shiftboss_cli.render.tasks import tasks_named
from shiftboss_cli.render.work import diff_size, note_on_kept_files
from shiftboss_common.contracts.task_states import (
    ENDED,
    awaits_verdict,
    in_merge_queue,
    is_archived,
    is_merge_check,
    is_merged,
    is_reverted,
    left_queue_with_this_work,
)
from shiftboss_common.text.plain import enum_word, files_named

_COLOURS = {
    merge_pb2.MERGE_STATE_QUEUED: "yellow",
    merge_pb2.MERGE_STATE_LANDED: "green",
    merge_pb2.MERGE_STATE_REFUSED: "red",
}
_OUTPUT_LINES = 20
_COMMIT_DIGITS = 12


def short_commit(commit: str) -> str:
    return commit[:_COMMIT_DIGITS]


def merge_state_cell(task: Task) -> Cell:
    """Return "checking", or for a revert "revert checking"."""
    word = enum_word(merge_pb2.MergeState, task.merge.state)
    return Cell(f"{'revert ' * task.merge.revert}{word}", _COLOURS.get(task.merge.state, "cyan"))


def was_refused(task: Task) -> bool:
    """Return whether the task's latest entry was refused, and nothing has outdated that since."""
    entry = task.merge
    if entry.state != merge_pb2.MERGE_STATE_REFUSED or is_merged(task) != entry.revert:
        return False
    return task.state in ENDED and left_queue_with_this_work(task)


def merge_in_brief(task: Task) -> str:
    """Return a few words for a list of tasks, or "" if nothing bears on the task's merge."""
    kind = "revert" if task.merge.revert else "merge"
    if is_merge_check(task):
        return "the merge queue's check"
    if awaits_verdict(task):
        return f"being reviewed by {task.agent_review.agent}"
    if in_merge_queue(task):
        return f"{kind} {enum_word(merge_pb2.MergeState, task.merge.state)}"
    if task.changes.conflicting_paths and not is_merged(task):
        return "conflicts with its base"
    return f"{kind} refused" if was_refused(task) else ""


def merge_facts(task: Task, predecessors: Predecessors, place: str) -> dict[str, Cell]:
    """Return what bears on a merge of the task, by label. `place` is its place in the queue."""
    along, changes = predecessors.tasks, task.changes
    conflicts = "" if is_merged(task) else files_named(changes.conflicting_paths)
    unresolved = files_named(changes.unresolved_paths)
    return {
        "Brings along": Cell(
            f"{tasks_named(along)} ({diff_size(predecessors)})" if along else "", "yellow"
        ),
        "Leaves out": Cell(describe_left_out(predecessors.left_out), "yellow"),
        "Ignored": Cell(_uncommitted(task, changes.ignored_paths, "never committed"), "yellow"),
        "Not committed": Cell(
            _uncommitted(task, changes.left_out_paths, "written by tools, set_up or the check"),
            "yellow",
        ),
        "Conflicts": Cell(conflicts and f"with {task.base} in {conflicts}", "red"),
        "Unresolved": Cell(unresolved and f"a conflict in {unresolved}", "red"),
        "Merge queue": _entry(task, place),
    }


def describe_left_out(causes: Mapping[str, str]) -> str:
    return "; ".join(f"task {id}, which {causes[id]}" for id in sorted(causes, key=int))


def note_on_check(task: Task, consequence: str) -> str:
    """Return a sentence to append when a merge's check is stopped, or "" for any other task."""
    waiting = tasks_named(task.merge_check.tasks)
    return f" It is the merge queue's check for {waiting}, {consequence}." * is_merge_check(task)


def report_end(task: Task) -> bool:
    """Say how a task left the merge queue, and return whether it landed."""
    entry, archived = task.merge, ", and archived" * is_archived(task)
    if entry.revert and is_reverted(task):
        commit = short_commit(task.changes.revert_commit)
        remark(f"Task {task.id} is reverted on {task.base}, in {commit}.")
    elif not entry.revert and entry.state == merge_pb2.MERGE_STATE_LANDED:
        remark(f"Task {task.id} is merged into {task.base} ({diff_size(task.changes)}){archived}.")
        if kept := note_on_kept_files(task):
            remark(kept)
    else:
        output = entry.check_output.strip("\n").splitlines()[-_OUTPUT_LINES:]
        quoted = "".join(f"\n  | {line}" for line in output)
        reason = entry.reason or f"Task {task.id} left the merge queue, and did not land."
        remark(f"Error: {reason}{quoted * (entry.refusal_code in ('CHECK_FAILED', 'BASE_FAILS'))}")
        return False
    return True


def _uncommitted(task: Task, paths: Sequence[str], why: str) -> str:
    if not paths:
        return ""
    if task.worktree and not is_archived(task):
        way_in = f"`shiftboss merge {task.id} --include PATH` adds one"
        return f"{files_named(paths)} ({why}; {way_in})"
    folder = task.changes.kept_folder
    return f"{files_named(paths)} ({why}{folder and f'; see {folder}'})"


def _entry(task: Task, place: str) -> Cell:
    state, colour = merge_state_cell(task)
    if in_merge_queue(task):
        text = ", ".join(filter(None, (state, place)))
        return Cell(": ".join(filter(None, (text, task.merge.reason))), colour)
    if was_refused(task):
        return Cell(f"{state}: {task.merge.reason}", colour)
    to_come = task.auto_merge and task.state not in ENDED
    return Cell("once it succeeds with changes" * to_come, None)
