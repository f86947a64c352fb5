"""Chooses the model and the effort for what an agent is about to do."""

from dataclasses import dataclass
from typing import Literal

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_runner.settings import ModelSettings

Role = Literal["plan", "work", "review", "conflict"]


@dataclass(frozen=True)
class Choice:
    model: str  # Empty for the agent's own.
    effort: str
    # Whether the effort was chosen for this very model. Another, such as a small one that only
    # resolves conflicts, may have no such level.
    needs_effort: bool


def choose(task: Task, defaults: ModelSettings, role: Role) -> Choice:
    """Whatever the task names goes before the agent's settings."""
    own, usual = {
        "plan": (task.plan_model, defaults.plan_model),
        "conflict": (task.conflict_model, defaults.conflict_model),
        "review": ("", defaults.review_model),  # A reviewer is a task, which has it as its `model`.
        "work": ("", ""),
    }[role]
    model = own or task.model or usual or defaults.model
    meant_for = (task.effort and task.model) or defaults.model
    return Choice(model, task.effort or defaults.effort, needs_effort=model == meant_for)
