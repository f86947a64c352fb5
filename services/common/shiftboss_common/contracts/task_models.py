"""The fields of a task that name models."""

from shiftboss.scheduler.v1.task_pb2 import Task

# Only the task's own agent knows these names. `review_model` belongs to its reviewer.
AGENTS_MODELS = ("model", "plan_model", "conflict_model")


def names_a_model(task: Task) -> bool:
    return any(getattr(task, name) for name in AGENTS_MODELS)


def other_models(task: Task) -> str:
    """Describe the models that a task names for roles other than its work."""
    roles = {"plan": task.plan_model, "conflicts": task.conflict_model, "review": task.review_model}
    return ", ".join(f"{role}: {model}" for role, model in roles.items() if model)
