"""Distinguishes the branch names that Shiftboss generates from those that the user chose."""


def prefixes_for(task_id: str) -> tuple[str, str]:
    """Return the two prefixes that a task's generated branch name can have.

    The second is used in a repository that has a branch named `shiftboss`.
    """
    return f"shiftboss/{task_id}-", f"shiftboss-{task_id}-"


def is_generated_for(task_id: str, branch: str) -> bool:
    return branch.startswith(prefixes_for(task_id))
