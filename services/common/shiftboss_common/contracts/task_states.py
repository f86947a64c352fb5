"""The groups of task states, the predicates on a task, and the classes of wait codes.

The scheduler and its clients share these definitions. The CLI imports this module at start-up, so
it depends on nothing but the generated messages.
"""

from enum import Flag, auto

from shiftboss.scheduler.v1 import agent_review_pb2, merge_pb2, task_pb2, work_pb2
from shiftboss.scheduler.v1.task_pb2 import Task, TaskState, WaitCode

ENDED = (
    task_pb2.TASK_STATE_SUCCEEDED,
    task_pb2.TASK_STATE_FAILED,
    task_pb2.TASK_STATE_CANCELLED,
)
UNFINISHED = tuple(state for state in TaskState.values() if state and state not in ENDED)
MERGE_ENDED = (merge_pb2.MERGE_STATE_LANDED, merge_pb2.MERGE_STATE_REFUSED)
UNDER_WAY = (task_pb2.TASK_STATE_STARTING, task_pb2.TASK_STATE_RUNNING)


def is_archived(task: Task) -> bool:
    return task.HasField("archive_time")


def is_merged(task: Task) -> bool:
    return task.changes.review_state == work_pb2.REVIEW_STATE_MERGED


def is_reverted(task: Task) -> bool:
    return task.changes.review_state == work_pb2.REVIEW_STATE_REVERTED


def left_queue_with_this_work(task: Task) -> bool:
    """Return whether a task's merge entry ended after its last run, and in no undone turn."""
    left = task.merge.end_time.ToMicroseconds()
    return left >= task.end_time.ToMicroseconds() and not any(
        span.start_time.ToMicroseconds() <= left < span.end_time.ToMicroseconds()
        for span in task.rewind.undone_spans
    )


def in_merge_queue(task: Task) -> bool:
    return task.HasField("merge") and task.merge.state not in MERGE_ENDED


def is_merge_check(task: Task) -> bool:
    """Return whether the merge queue made the task, to run a check."""
    return task.HasField("merge_check")


def is_reviewer(task: Task) -> bool:
    """Return whether the task is a second agent's review or ranking of other tasks' work."""
    return task.HasField("reviewing")


def is_auxiliary(task: Task) -> bool:
    """Return whether the scheduler made the task for others. It has no card and no work."""
    return is_merge_check(task) or is_reviewer(task)


def awaits_verdict(task: Task) -> bool:
    """Return whether a second agent is reviewing the task's work, or is queued to."""
    return task.agent_review.state == agent_review_pb2.AGENT_REVIEW_STATE_PENDING


def has_unreviewed_changes(task: Task) -> bool:
    """Return whether the task's branch has changes that are neither merged nor closed."""
    return task.changes.review_state == work_pb2.REVIEW_STATE_UNREVIEWED


def only_ran_on_work(task: Task) -> bool:
    """Return whether a command had a worktree only to see others' work, and changed nothing."""
    is_empty = task.changes.review_state == work_pb2.REVIEW_STATE_NO_CHANGES
    return task.default_checkout and is_empty and task.state in ENDED


def awaits_review(task: Task) -> bool:
    """Return whether the task has ended with a branch that is not merged, closed or archived.

    A branch with no changes counts too, since someone still has to archive the task, unless it is
    that of a command which asked for none.
    """
    is_empty = task.changes.review_state == work_pb2.REVIEW_STATE_NO_CHANGES
    is_open = (is_empty and not task.default_checkout) or has_unreviewed_changes(task)
    return is_open and task.state in ENDED and not is_archived(task)


class _Class(Flag):
    """The classes that a wait code can belong to. Each is described at its tuple below."""

    NONE = 0
    TASK_LEVEL = auto()
    TRANSIENT = auto()
    INTERVENTION = auto()
    QUOTA = auto()
    LONG = auto()
    UNRANKED = auto()
    TIMED = auto()
    CARD = auto()
    STUCK = auto()
    QUOTING = auto()
    STALLED = auto()


# Every WaitCode has a row, and a test fails if one is missing.
_CLASSES: dict[WaitCode.ValueType, _Class] = {
    task_pb2.WAIT_CODE_UNSPECIFIED: _Class.TRANSIENT,
    task_pb2.WAIT_CODE_NO_MACHINE: _Class.TRANSIENT | _Class.LONG,
    task_pb2.WAIT_CODE_NO_READING: _Class.TRANSIENT,
    task_pb2.WAIT_CODE_STALE_READING: _Class.TRANSIENT,
    task_pb2.WAIT_CODE_MACHINE_RED: _Class.TRANSIENT,
    task_pb2.WAIT_CODE_SETTLING: _Class.TRANSIENT,
    task_pb2.WAIT_CODE_NO_SLOT: _Class.NONE,
    task_pb2.WAIT_CODE_MACHINE_AMBER: _Class.TRANSIENT,
    task_pb2.WAIT_CODE_NO_MEMORY: _Class.TRANSIENT,
    task_pb2.WAIT_CODE_TOO_LARGE: _Class.INTERVENTION | _Class.UNRANKED | _Class.STALLED,
    task_pb2.WAIT_CODE_RESERVED: _Class.TRANSIENT,
    task_pb2.WAIT_CODE_THAW_FIRST: _Class.TRANSIENT,
    task_pb2.WAIT_CODE_NEEDS: (
        _Class.INTERVENTION | _Class.UNRANKED | _Class.QUOTING | _Class.STALLED
    ),
    task_pb2.WAIT_CODE_WORKSPACE_LIMIT: _Class.NONE,
    task_pb2.WAIT_CODE_PROJECT_LIMIT: _Class.NONE,
    task_pb2.WAIT_CODE_HEAVY_LIMIT: _Class.NONE,
    task_pb2.WAIT_CODE_START_GAP: _Class.TRANSIENT,
    task_pb2.WAIT_CODE_DEPENDENCY: _Class.TASK_LEVEL | _Class.UNRANKED,
    task_pb2.WAIT_CODE_DEPENDENCY_FAILED: (
        _Class.TASK_LEVEL | _Class.LONG | _Class.UNRANKED | _Class.STUCK | _Class.STALLED
    ),
    task_pb2.WAIT_CODE_AFTER_ANY: _Class.TASK_LEVEL | _Class.LONG | _Class.UNRANKED,
    task_pb2.WAIT_CODE_START_TIME: _Class.TASK_LEVEL | _Class.LONG | _Class.UNRANKED | _Class.TIMED,
    task_pb2.WAIT_CODE_BACKOFF: (
        _Class.TASK_LEVEL | _Class.TRANSIENT | _Class.UNRANKED | _Class.TIMED
    ),
    task_pb2.WAIT_CODE_PAUSED: _Class.TASK_LEVEL | _Class.LONG,
    task_pb2.WAIT_CODE_NEEDS_INPUT: _Class.TASK_LEVEL,
    task_pb2.WAIT_CODE_USAGE_LIMIT: _Class.TRANSIENT | _Class.QUOTA | _Class.QUOTING,
    task_pb2.WAIT_CODE_LOG_IN: _Class.INTERVENTION | _Class.QUOTING,
    task_pb2.WAIT_CODE_ACCOUNT_LIMIT: _Class.NONE,
    task_pb2.WAIT_CODE_COST_CAP: _Class.QUOTA,
    task_pb2.WAIT_CODE_TOO_LATE: (
        _Class.TASK_LEVEL | _Class.LONG | _Class.UNRANKED | _Class.STALLED
    ),
    task_pb2.WAIT_CODE_ATTACHED: _Class.TASK_LEVEL | _Class.LONG | _Class.UNRANKED,
    task_pb2.WAIT_CODE_CONFLICT: (
        _Class.TASK_LEVEL | _Class.LONG | _Class.UNRANKED | _Class.QUOTING | _Class.STALLED
    ),
    task_pb2.WAIT_CODE_REVIEW_LIMIT: _Class.INTERVENTION,
    task_pb2.WAIT_CODE_DESKTOP: _Class.TASK_LEVEL | _Class.UNRANKED | _Class.QUOTING,
    task_pb2.WAIT_CODE_DEFERRED: _Class.TASK_LEVEL | _Class.LONG | _Class.UNRANKED | _Class.CARD,
    task_pb2.WAIT_CODE_BLOCKED: (
        _Class.TASK_LEVEL | _Class.LONG | _Class.UNRANKED | _Class.CARD | _Class.STUCK
    ),
    task_pb2.WAIT_CODE_DRAINED: _Class.INTERVENTION | _Class.UNRANKED | _Class.STALLED,
    task_pb2.WAIT_CODE_SENDING: _Class.NONE,
    task_pb2.WAIT_CODE_NO_AGENT: _Class.INTERVENTION | _Class.UNRANKED | _Class.STALLED,
    task_pb2.WAIT_CODE_ASLEEP: _Class.NONE,
    task_pb2.WAIT_CODE_CLUSTER: _Class.NONE,
    task_pb2.WAIT_CODE_RESTORED: _Class.INTERVENTION | _Class.STALLED,
}


def _codes_in(classes: _Class) -> tuple[WaitCode.ValueType, ...]:
    """Return the wait codes that belong to any of `classes`."""
    return tuple(code for code, its_classes in _CLASSES.items() if its_classes & classes)


# The cause is in the task itself, whatever the machines have free.
TASK_LEVEL_WAITS = _codes_in(_Class.TASK_LEVEL)
# These end by themselves even when nothing is running. With nothing running, any other wait needs
# a person, or lasts until a time that a person chose: "no slot" then means a limit of 0.
TRANSIENT_WAITS = _codes_in(_Class.TRANSIENT)
# No machine will take the task until a person acts.
INTERVENTION_WAITS = _codes_in(_Class.INTERVENTION)
# A usage limit or the day's cost cap, which takes hours to reset.
QUOTA_WAITS = _codes_in(_Class.QUOTA)
# These last until someone acts or until a set time, so a person who waits should be told.
LONG_WAITS = _codes_in(_Class.LONG | _Class.INTERVENTION | _Class.QUOTA)
# Later tasks start before such a task, so its position in the queue means nothing. A wait that
# holds a whole queue in order, such as a restore's, is not among them.
UNRANKED_WAITS = _codes_in(_Class.UNRANKED)
# The task's own start time or retry time has not come.
TIMED_WAITS = _codes_in(_Class.TIMED)
# The task's card on the board holds it back.
CARD_WAITS = _codes_in(_Class.CARD)
# A blocker or a failed dependency. An orchestrator's digest lists these tasks as blocked.
STUCK_WAITS = _codes_in(_Class.STUCK)
# The wait reason contains untrusted text from a task, an agent or a repository.
QUOTING_WAITS = _codes_in(_Class.QUOTING)
# The task never starts unless a person steps in. This leaves out a hold that someone put on its
# card, and a wait whose cause asks for a person by itself: a failed log-in, or unreviewed work.
STALLED_WAITS = _codes_in(_Class.STALLED)
