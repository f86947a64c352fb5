"""The names that Shiftboss generates for a task's branch and its other refs."""

from shiftboss.scheduler.v1.task_pb2 import Task


def key_of(task: Task) -> str:
    """Return a key that distinguishes a task from one with the same id in another home."""
    return f"{task.id}-{task.create_time.ToMicroseconds():x}"


def refs_of(task: Task) -> str:
    """Return the prefix of a task's own refs."""
    return f"refs/shiftboss/{key_of(task)}/"


def prefixes_for(task_id: str) -> tuple[str, str]:
    """Return the two prefixes that a task's generated branch name can have.

    The second is used in a repository that has a branch named `shiftboss`.
    """
    return f"shiftboss/{task_id}-", f"shiftboss-{task_id}-"


def is_generated_for(task_id: str, branch: str) -> bool:
    return branch.startswith(prefixes_for(task_id))
