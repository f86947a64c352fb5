"""The defaults of a new task. The scheduler applies them, and the CLI describes their results."""

from collections.abc import Iterable

from shiftboss.scheduler.v1.scheduler_pb2 import BatchEntry
from shiftboss.scheduler.v1.task_pb2 import DesktopOptions, Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import one_line, suggestion

# Each implies a worktree.
BRANCH_FIELDS = ("base", "branch", "open_pull_request", "follow", "auto_merge")
# An entry replaces these defaults whole, since a protobuf merge would mix their subfields.
_NOT_MERGED = ("timeout", "earliest_start_time", "latest_start_time", "continuation")
_PATHS = frozenset(Task.DESCRIPTOR.fields_by_name) | {
    f"desktop_options.{name}" for name in DesktopOptions.DESCRIPTOR.fields_by_name
}


def asks_for_branch(task: Task) -> bool:
    return any(getattr(task, name) for name in BRANCH_FIELDS)


def with_defaults(entry: BatchEntry, defaults: Task) -> Task:
    """Return the task of a batch's entry, with those of the defaults that apply to it."""
    own, overridden = entry.task, entry.override_mask.paths
    task = Task()
    task.CopyFrom(defaults)
    _clear(task, [*overridden, *_ruled_out_by(own)])
    if entry.name:  # A default such as `after = "setup"` applies to every task but "setup" itself.
        task.after[:] = [other for other in task.after if other != entry.name]
    task.MergeFrom(own)
    if "desktop" in overridden and not own.desktop:
        task.ClearField("desktop_options")  # They would imply a desktop.
    return task


def _ruled_out_by(own: Task) -> list[str]:
    """Return the defaults that a task's own values replace whole, or conflict with."""
    names = [field.name for field, _ in own.ListFields() if field.name in _NOT_MERGED]
    names += ["fallback_agents", "each"] if own.agent else []
    names += ["agent", "fallback_agents", "each"] if own.each else []
    names += ["check", "follow", "attached_files"] if own.agent == "shell" else []
    names += BRANCH_FIELDS if own.checkout == CHECKOUT_IN_PLACE else []
    names += ["checkout"] if asks_for_branch(own) else []
    names += ["auto_merge"] if own.open_pull_request or own.follow else []
    names += ["open_pull_request", "follow"] if own.auto_merge else []
    return names


def _clear(task: Task, paths: Iterable[str]) -> None:
    for path in paths:
        if path not in _PATHS:
            raise InvalidArgument(
                f'override_mask cannot hold "{one_line(path, 70)}"; {suggestion(path, _PATHS)}'
            )
        parent, _, name = path.rpartition(".")
        if not parent:
            task.ClearField(name)  # type: ignore[arg-type]
        elif task.HasField("desktop_options"):  # Clearing a subfield would set its parent.
            task.desktop_options.ClearField(name)  # type: ignore[arg-type]
            if not task.desktop_options.ByteSize():
                task.ClearField("desktop_options")
