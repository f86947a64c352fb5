"""The type of the flags that take a time in the past."""

import contextlib
from datetime import UTC, date, datetime, time, timedelta

import click
from google.protobuf.timestamp_pb2 import Timestamp

from shiftboss_common.text.units import parse_duration
from shiftboss_common.text.when import latest_time
from shiftboss_common.times import to_timestamp

FORMS = '22:00, 3d (ago), yesterday, 2026-03-02 or "2026-03-02 22:00"'


class PastTime(click.ParamType[Timestamp]):
    """A duration ago, or a local date or time. A range that ends with a date includes that day."""

    name = "when"

    def __init__(self, *, ends: bool = False) -> None:
        self._ends = ends

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> Timestamp:
        for read in (self._day, datetime.fromisoformat, _ago, _on_the_clock):
            with contextlib.suppress(ValueError, OverflowError):
                return to_timestamp(read(value).astimezone(UTC))
        raise click.BadParameter(f"write it like {FORMS}.", ctx, param)

    def _day(self, value: str) -> datetime:
        today = datetime.now(UTC).astimezone().date()
        named = {"today": today, "yesterday": today - timedelta(days=1)}.get(value.lower())
        day = named or date.fromisoformat(value)
        return datetime.combine(day + timedelta(days=self._ends), time())


def _ago(value: str) -> datetime:
    return datetime.now(UTC) - parse_duration(value.removesuffix(" ago"))


def _on_the_clock(value: str) -> datetime:
    return latest_time(value, datetime.now(UTC))
