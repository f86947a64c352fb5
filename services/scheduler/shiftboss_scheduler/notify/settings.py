"""The `[notifications.NAME]` tables of config.toml. No error repeats an address or a header."""

import re
from datetime import time, timedelta
from typing import Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from shiftboss_common.settings import Duration, Section

Event = Literal[
    "needs_input",
    "failed",
    "finished",
    "merge_refused",
    "queue_empty",
    "load_alert",
    "machine_lost",
    "machine_crashing",
    "schedule_paused",
]
SUMMARY = "summary"  # An event that `summary_at` turns on, whatever `events` has.
Format = Literal["json", "text", "slack"]

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_FRAMING_HEADERS = ("content-length", "transfer-encoding")
_LONGEST_TIMEOUT = timedelta(minutes=5)


class TargetSettings(Section):
    url: str | None = Field(default=None, repr=False)
    headers: dict[str, str] = Field(default={}, repr=False)
    command: list[str] | None = Field(default=None, repr=False)
    format: Format | None = None
    events: list[Event] = list(get_args(Event))  # noqa: RUF012
    timeout: Duration = timedelta(seconds=15)
    summary_at: time | None = None

    def wants(self, event: str) -> bool:
        return self.summary_at is not None if event == SUMMARY else event in self.events

    @field_validator("summary_at", mode="before")
    @classmethod
    def _is_time_of_day(cls, given: object) -> time:
        found = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(:00)?", str(given).strip())
        if not found:
            raise ValueError('it is not a time of day; write it like "07:30", with 24 hours')
        return time(int(found[1]), int(found[2]))

    @field_validator("url")
    @classmethod
    def _is_web_address(cls, url: str) -> str:
        try:
            parts = urlsplit(url)
            sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            sound = False
        if not (sound and url.isprintable() and " " not in url):
            raise ValueError('it is not a web address; write it like "https://ntfy.sh/my-topic"')
        return url

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isprintable()):
                raise ValueError('write each on one line, like { Authorization = "Bearer TOKEN" }')
            if name.lower() in _FRAMING_HEADERS:
                raise ValueError(f"{name} depends on each notification; remove it")
        return {name: value.strip() for name, value in headers.items()}

    @field_validator("command")
    @classmethod
    def _can_be_run(cls, command: list[str]) -> list[str]:
        if not (command and command[0]) or any("\0" in word for word in command):
            raise ValueError('give a program and its arguments, like ["logger", "-t", "shiftboss"]')
        return command

    @field_validator("timeout")
    @classmethod
    def _is_bounded(cls, timeout: timedelta) -> timedelta:
        if not timedelta(0) < timeout <= _LONGEST_TIMEOUT:
            raise ValueError("it must be more than 0, and at most 5m")
        return timeout

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("give it either a url or a command; for both, make two tables")
        if self.command and self.headers:
            raise ValueError("headers go only with a url; remove them")
        return self
