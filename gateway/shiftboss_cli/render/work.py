"""Formats a task's work in its repository: changes, check, pull request and teardown."""

from shiftboss.scheduler.v1 import work_pb2
from shiftboss.scheduler.v1.merge_pb2 import Predecessors
from shiftboss.scheduler.v1.preview_pb2 import Preview, PreviewState
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import Changes, Chore
from shiftboss_cli.render.output import clock_time, full_stop, remark
from shiftboss_common.contracts.following import describe_forge_status
from shiftboss_common.text.plain import counted, enum_word, files_named


def diff_size(changes: Changes | Predecessors) -> str:
    """Return "3 files +10 -2"."""
    lines = f"+{changes.added_lines:,} -{changes.removed_lines:,}"
    return f"{counted(changes.file_count, 'file')} {lines}"


def has_uncommitted_files(changes: Changes) -> bool:
    """Return whether the task wrote files that no commit holds, other than packages and caches."""
    return bool(changes.ignored_paths or changes.kept_folder)


def note_on_kept_files(task: Task) -> str:
    """Return a sentence on the files that archiving keeps, or "" if there are none."""
    changes = task.changes
    if not changes.kept_folder:
        return ""
    names = files_named([*changes.ignored_paths, *changes.left_out_paths])
    return (
        f"No commit holds {names}. All but packages and caches are kept in {changes.kept_folder}."
    )


def work_in_brief(task: Task) -> str:
    if not task.HasField("changes"):
        return ""
    return {
        work_pb2.REVIEW_STATE_NO_CHANGES: (
            "uncommitted files only" if has_uncommitted_files(task.changes) else "no changes"
        ),
        work_pb2.REVIEW_STATE_MERGED: "merged",
        work_pb2.REVIEW_STATE_REVERTED: "reverted",
        work_pb2.REVIEW_STATE_CLOSED: "pull request closed",
    }.get(task.changes.review_state) or diff_size(task.changes)


def check_outcome(task: Task) -> str:
    """Return "passed", "passed at try 2" or "failed 4 times", or nothing if it has not run."""
    if not task.HasField("check_result"):
        return ""
    passed, tries = task.check_result.passed, task.check_result.attempt_count
    if tries <= 1:
        return "passed" if passed else "failed"
    return f"passed at try {tries}" if passed else f"failed {tries} times"


def describe_pull_request(task: Task) -> str:
    request, lines = task.pull_request, []
    if request.url:
        state = enum_word(work_pb2.PullRequestState, request.state)
        lines.append(f"{request.url} ({state}, into {request.target_branch})")
        lines += describe_forge_status(task)
    if request.HasField("push"):
        lines.append(f"push {describe_pending_operation(request.push, f'shiftboss pr {task.id}')}")
    return "\n".join(lines)


def describe_preview(preview: Preview) -> str:
    if preview.url:
        return f"{preview.url} on {preview.machine}, until {clock_time(preview.expire_time)}"
    state = enum_word(PreviewState, preview.state) if preview.state else ""
    return f"{state}. {preview.reason}" if preview.reason else state


def describe_pending_operation(chore: Chore, retry_command: str) -> str:
    """Describe a push or teardown: "pending", or why it failed and when it is retried."""
    if not chore.problem:
        return "pending"
    remedy = f"`{retry_command}` tries again now."
    if chore.HasField("retry_time"):
        remedy = f"The next try is at {clock_time(chore.retry_time)}; {remedy}"
    return f"failed: {full_stop(chore.problem)} {remedy}"


def describe_kept_worktrees(task: Task) -> str:
    """Say why the task's worktrees stay, and when they go."""
    reasons = " ".join(why for _, why in sorted(task.kept_worktrees.items()))
    if task.archive_requested:
        return f"{reasons} It goes by itself once nothing uses it."
    return (
        f"{reasons} It goes by itself once it is free and has nothing new; after `shiftboss archive"
        f" {task.id}`, once it is free."
    )


def report_teardown_wait(task: Task) -> None:
    """Tell the user if unarchiving the task must first wait for its teardown."""
    if task.HasField("teardown") and not task.teardown.HasField("retry_time"):
        remark(f"Waiting for the teardown of task {task.id} to end.")
