"""Formats the services' values for the pages."""

import re
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote, urlencode

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp
from markupsafe import Markup, escape

from shiftboss.chat.v1.chat_pb2 import Conversation, Hit
from shiftboss.scheduler.v1.board_pb2 import Card
from shiftboss.scheduler.v1.flag_pb2 import Flag
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts import flags
from shiftboss_common.contracts.task_states import ENDED, UNDER_WAY
from shiftboss_common.text.plain import enum_value_word, plain
from shiftboss_common.text.units import format_duration
from shiftboss_common.times import from_timestamp

PRIORITIES = ("urgent", "blocking", "normal", "background")
COLUMNS = ("now", "next", "later", "future", "awaiting", "done")
_GRAVE_FLAGS = ("tests-weakened", "secret", "check-failed")
_OPENERS = ("a", "an", "the", "it", "its", "no", "all", "task", "waiting", "paused", "workspace")


def word(message: Message, field: str) -> str:
    """Return an enum field's value as text, such as "needs input"."""
    enum: Any = message.DESCRIPTOR.fields_by_name[field].enum_type
    return enum_value_word(enum, getattr(message, field))


def sentence(reason: str) -> Markup:
    """Return a service's message as an HTML sentence, with backquoted text as <code>."""
    if reason.partition(" ")[0] in _OPENERS:  # Any other first word may be a machine's name.
        reason = reason[0].upper() + reason[1:]
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(plain(reason)))))


def iso(time: Timestamp) -> str:
    return from_timestamp(time).strftime("%Y-%m-%dT%H:%M:%SZ")


def short_number(number: int) -> str:
    for size, letter in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if number >= size:
            return f"{number / size:.1f}".removesuffix(".0") + letter
    return str(number)


def path_segment(id: str) -> str:
    return quote(id, safe="")


def folder_name(path: str) -> str:
    return PurePosixPath(path).name or path


def address(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{given}" if given else path


def conversation_page(conversation: Conversation) -> str:
    return _page_of(conversation.task, conversation.id)


def hit_page(hit: Hit, query: str) -> str:
    return address(_page_of(hit.task, hit.conversation_id), find=query, at=hit.seq)


def literal_for(hit: Hit) -> str:
    """Return a text that finds a pattern's hit. A search takes two characters or more."""
    before, match, after = hit.snippet.before, hit.snippet.match, hit.snippet.after
    if len(match) > 1:
        return match
    return match + after[0] if after[:1].strip() else before[-1:] + match


def is_web_address(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def flag_tone(flag: Flag) -> str:
    if flag.accepted:
        return ""
    return "red" if flags.word_for(flag.kind) in _GRAVE_FLAGS else "amber"


def has_ended(task: Task) -> bool:
    return task.state in ENDED


def task_state(task: Task) -> str:
    """Return a task's state as text, or the change that is under way, such as "pausing"."""
    if task.HasField("cancel_time") and not has_ended(task):
        return "cancelling"
    return "pausing" if word(task.pause, "state") == "pausing" else word(task, "state")


def after_move(card: Card, column: str) -> str:
    """Return a suffix for the "Moved" notice, if the move does not affect the task's state."""
    if column in ("now", "next"):
        return ""
    if word(card, "state") == "queued":
        return ". It stays queued, and does not start."
    return ". It goes on running." if card.state in UNDER_WAY else ""


def time_taken(task: Task) -> str:
    if not (task.HasField("start_time") and task.HasField("end_time")):
        return ""
    return format_duration(from_timestamp(task.end_time) - from_timestamp(task.start_time))


def _page_of(task: str, conversation: str) -> str:
    return f"/tasks/{task}" if task else f"/conversations/{path_segment(conversation)}"
