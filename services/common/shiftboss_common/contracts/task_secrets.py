"""Which of a task's values are secrets, and which fields of our messages are masked."""

import functools
import re
from collections.abc import Iterable

from google.protobuf.message import Message

from shiftboss.scheduler.v1.approval_pb2 import Approval
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.text.masking import Masker

_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Matches anywhere in a word, as in APIKEY and PGPASSWORD. Words that match `_HARMLESS_WORD` are
# removed first.
_SECRET_WORD = re.compile("key|token|secret|password|passwd|passphrase|^pass$")
_HARMLESS_WORD = re.compile(
    "(monkey|donkey|turkey|hockey|jockey|whiskey|keyboard|keymap|keyword|tokenizer)s?"
)


def is_secret_name(name: str) -> bool:
    words = (word.lower() for word in _WORD.findall(name))
    # The words are also searched joined together, since odd capitals, as in PassWord, split a word.
    kept = [word for word in words if not _HARMLESS_WORD.fullmatch(word)]
    return any(map(_SECRET_WORD.search, (*kept, "".join(kept))))


def secrets_of(task: Task) -> set[str]:
    """Return a task's secret values. Its `env` and `secrets` must be set, as in an assignment."""
    return {*task.secrets, *(value for name, value in task.env.items() if is_secret_name(name))}


def masker_of(task: Task) -> Masker:
    return _masker_for(frozenset(secrets_of(task)))


_masker_for = functools.lru_cache(maxsize=16)(Masker)  # The tasks of a batch share their secrets.


def mask_fields(message: Message, masker: Masker, names: Iterable[str]) -> None:
    """Mask only the named text fields, in place.

    A secret may equal a path or a name, which must stay intact in the other fields.
    """
    for name in names:
        if text := getattr(message, name):
            setattr(message, name, masker.mask_excerpts(text))


def mask_message(message: Message, masker: Masker) -> None:
    """Mask a message's text fields recursively and in place, except for `run` and the ids."""
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                mask_message(inner, masker)
        elif isinstance(value, str) and not (field.name == "run" or field.name.endswith("id")):
            mask_fields(message, masker, [field.name])


def mask_inputs(task: Task, masker: Masker) -> None:
    """Mask a task's prompt and check in place.

    Use this only on a copy meant for display: the agent and the shell need the real values.
    """
    task.prompt = masker.mask(task.prompt)
    mask_fields(task, masker, ["check"])


def mask_approval(approval: Approval, masker: Masker) -> None:
    mask_fields(approval, masker, ["title", "command", "host", "detail"])
    for question in approval.questions:
        mask_message(question, masker)
    if approval.truncated:
        approval.command, approval.detail = map(
            masker.mask_start, (approval.command, approval.detail)
        )
