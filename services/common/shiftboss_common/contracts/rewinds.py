"""Words turns and rewinds, in the same way for the CLI and the dashboard."""

from collections.abc import Iterator

from shiftboss.scheduler.v1.review_pb2 import RewindTaskResponse
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_SUCCEEDED, TaskState
from shiftboss.scheduler.v1.turn_pb2 import RewoundFile, Turn
from shiftboss_common.text.plain import enum_word, files_named, one_line


def describe_turn(turn: Turn) -> str:
    return f"Rewind to the start of turn {turn.rewound_to}" if turn.rewound_to else turn.text


def describe_file(file: RewoundFile) -> str:
    """Return what a rewind does to a file: "deleted", "restored" or "+2 -1"."""
    if file.deleted or file.created:
        return "deleted" if file.deleted else "restored"
    lines = f"+{file.added_lines} -{file.removed_lines}"
    return lines if file.added_lines or file.removed_lines else "changed"


def consequences(preview: RewindTaskResponse) -> Iterator[str]:
    """Yield a sentence for all that a rewind does, besides changing commits and files."""
    effect = preview.effect
    if effect.has_uncommitted_changes:
        yield "The worktree's uncommitted changes go too, and are kept with the later work."
    if effect.moved_paths:
        names = one_line(files_named(effect.moved_paths), 1000)
        yield f"These ignored files move out of the worktree, or they would be committed: {names}."
    if effect.kept_branch:
        yield f"The later work is kept on the branch {effect.kept_branch}."
    if preview.state == TASK_STATE_SUCCEEDED:
        yield "The task then stands as it did when it succeeded with that work."
    else:
        state = enum_word(TaskState, preview.state)
        yield f"The task then counts as {state}, since it had not succeeded with that work."
