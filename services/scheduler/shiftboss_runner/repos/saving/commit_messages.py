"""Writes the messages of a task's commits: a subject, the agent's own account, and a trailer."""

import re
import textwrap

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_secrets import masker_of
from shiftboss_common.text.masking import current_masker
from shiftboss_common.text.plain import encodable, one_line, plain
from shiftboss_runner.host.profiles import SHELL

TRAILER = "Shiftboss-Task"
_WIDTH = 72
_MAX_BODY_LINES = 60
_MAX_LINE_CHARACTERS = 500
_TRAILER_LINE = re.compile(rf"^[ \t]*{TRAILER}[ \t]*:(.*)\n?", re.IGNORECASE | re.MULTILINE)
_TRAILER_BLOCK = re.compile(r"\n\n([\w-]+: .*\n)+\Z")
# `git am` and `git interpret-trailers` take these lines for the end of the message.
_DIVIDER = re.compile(r"^(?=---(\s|$)|diff -|Index: |# -+ >8 -+$)", re.MULTILINE)
_LIST_MARKER = re.compile(r" *(([-*+]|\d+[.)]) +)?")
_OLD_BODY = re.compile(r"^What task \d+ left uncommitted, saved by Shiftboss\.$", re.MULTILINE)


def for_task(task: Task, account: str | None = None, *, follow_up: bool = False) -> str:
    """Return a commit's message. The `account` is by default the task's last message.

    The subject is the task's title or, for a follow-up, the first line of the account.
    """
    subject, body = subject_of(task), account_of(task, account)
    if follow_up and body:
        first, _, rest = body.partition("\n")
        line = first.lstrip("#*-> ").rstrip("*:. ")
        subject = one_line(line, _WIDTH) or subject
        body = rest if len(line) <= _WIDTH else body
    return compose(task, subject, wrapped(body))


def subject_of(task: Task) -> str:
    return one_line(_safe(task, task.title), _WIDTH) or f"Task {task.id}"


def account_of(task: Task, account: str | None = None) -> str:
    """Return what an agent said of its work. A command's output is not meant for publishing."""
    if task.agent == SHELL:
        return ""
    return _safe(task, task.last_message if account is None else account).strip()


def compose(task: Task, *paragraphs: str) -> str:
    """Join paragraphs, and end them with the task's trailer as a paragraph of its own."""
    text = "\n\n".join(filter(None, (without_trailer(one).strip("\n") for one in paragraphs)))
    return f"{_DIVIDER.sub(' ', text) or subject_of(task)}\n\n{TRAILER}: {task.id}\n"


def with_trailer(task: Task, message: str) -> str:
    """Return the message of a task's own commit, with a trailer for that task and no other."""
    text = _safe(task, _OLD_BODY.sub("", message)).strip() + "\n"
    if _TRAILER_BLOCK.search(text):  # Git reads only the last paragraph's trailers.
        return f"{text}{TRAILER}: {task.id}\n"
    return compose(task, text)


def without_trailer(message: str) -> str:
    return _TRAILER_LINE.sub("", message)


def tasks_named(message: str) -> list[str]:
    return [value.strip() for value in _TRAILER_LINE.findall(message)]


def is_outdated(message: str) -> bool:
    """Return whether this is the message of release 0.1.0's automatic commit."""
    return bool(_OLD_BODY.search(message))


def has_secret(task: Task, message: str) -> bool:
    return any(_masked(task, text) != text for text in (message, plain(message)))


def wrapped(text: str) -> str:
    """Wrap prose and lists, leave code and tables as they are, and shorten a long text."""
    lines: list[str] = []
    in_code = False
    for line in map(str.rstrip, text.split("\n")):
        in_code ^= line.lstrip().startswith("```")
        if in_code or len(line) <= _WIDTH or line.startswith(("    ", "\t", "|")):
            lines.append(line)
            continue
        indent = " " * (marker.end() if (marker := _LIST_MARKER.match(line)) else 0)
        lines += textwrap.wrap(
            line, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )
    if len(lines) > _MAX_BODY_LINES:
        lines[_MAX_BODY_LINES:] = ["…"]
    return "\n".join(line[:_MAX_LINE_CHARACTERS] for line in lines)


def _safe(task: Task, text: str) -> str:
    return without_trailer(encodable(_masked(task, plain(text))))


def _masked(task: Task, text: str) -> str:
    return masker_of(task).mask_excerpts(current_masker.get().mask_excerpts(text))
