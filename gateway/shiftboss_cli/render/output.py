"""Printing: data on standard output, messages on standard error, and colour only on a terminal."""

import os
import re
import sys
from datetime import UTC, datetime
from typing import Any

import click
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from shiftboss_common.text.plain import plain
from shiftboss_common.text.units import format_duration
from shiftboss_common.times import from_timestamp

# JSON escapes the control characters below U+0020 by itself, but not these.
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def styled(text: str, **style: Any) -> str:
    """Return text that is safe to print, with click's styles if they would be seen."""
    text = plain(text)
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    if not (text and style and colour) or os.environ.get("TERM") == "dumb":
        return text
    return click.style(text, **style)


def remark(text: str) -> None:
    click.echo(plain(text), err=True)


def full_stop(text: object) -> str:
    """Add a full stop, unless the text already ends with a sentence's punctuation."""
    return f"{text}{'' if str(text).endswith(('.', '?', '!')) else '.'}"


def print_json(message: Message, *, one_line: bool = False) -> None:
    """Print a response as the HTTP gateway would. Use `one_line` for the messages of a stream."""
    from google.protobuf.json_format import MessageToJson

    text = MessageToJson(
        message,
        indent=None if one_line else 2,
        always_print_fields_with_no_presence=True,
        ensure_ascii=(sys.stdout.encoding or "").lower() != "utf-8",
    )
    click.echo(_UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text))


def local_time(timestamp: Timestamp) -> str:
    return from_timestamp(timestamp).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def clock_time(timestamp: Timestamp) -> str:
    """Format a future time as "22:30", "tomorrow 09:00", or with its date."""
    then = from_timestamp(timestamp).astimezone()
    days = (then.date() - datetime.now(UTC).astimezone().date()).days
    return then.strftime({0: "%H:%M", 1: "tomorrow %H:%M"}.get(days, "%Y-%m-%d %H:%M"))


def age(timestamp: Timestamp) -> str:
    return format_duration(datetime.now(UTC) - from_timestamp(timestamp))
