"""The fields of a task that name models."""

from shiftboss.scheduler.v1.task_pb2 import Task

# Only the task's own agent knows these names. `review_model` belongs to its reviewer.
AGENTS_MODELS = ("model", "plan_model", "conflict_model")


def names_a_model(task: Task) -> bool:
    return any(getattr(task, name) for name in AGENTS_MODELS)
