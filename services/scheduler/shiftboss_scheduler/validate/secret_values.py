"""Keeps a task's secrets out of everything that is stored for readers."""

from sqlalchemy import Connection

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_secrets import mask_inputs, masker_of, secrets_of
from shiftboss_common.text.masking import TOKENS_ONLY, Masker
from shiftboss_scheduler.store import tasks


def masker_for(db: Connection, task: Task) -> Masker:
    """Return the masker for a stored task, loading its inputs if it has secrets."""
    has_any = task.has_secrets or task.env_names  # Tasks stored by 0.1.0 have only `env_names`.
    return masker_of(tasks.with_inputs(db, task)) if has_any else TOKENS_ONLY


def keep_through_edit(before: Task, after: Task) -> None:
    """Keep the secrets of `before` in its edited copy `after`. Both must include their inputs."""
    # A value that was replaced can still be in the prompt, a message or the agent's history.
    after.secrets[:] = Masker(secrets_of(before) | secrets_of(after)).secrets
    # A caller that reads a task and sends it back has only the masked texts.
    shown = Task(prompt=before.prompt, check=before.check)
    mask_inputs(shown, masker_of(before))
    for name in ("prompt", "check"):
        if getattr(after, name) == getattr(shown, name) != getattr(before, name):
            setattr(after, name, getattr(before, name))
