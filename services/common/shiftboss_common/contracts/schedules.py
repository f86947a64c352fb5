"""What the scheduler and its clients share about schedules: the default zone, and their wording."""

import json
import time
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from google.protobuf.json_format import MessageToDict
from google.protobuf.timestamp_pb2 import Timestamp

from shiftboss.scheduler.v1.schedules_pb2 import Occurrence, OccurrenceOutcome, Schedule
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.plain import enum_word
from shiftboss_common.text.units import format_duration
from shiftboss_common.times import from_timestamp


def local_zone() -> str:
    """Return the name of this machine's time zone."""
    import tzlocal

    try:
        # A container often names no zone, and then keeps UTC.
        name = tzlocal.get_localzone_name() or ("UTC" if time.tzname == ("UTC", "UTC") else "")
    except (ZoneInfoNotFoundError, ValueError):
        name = ""
    if not name:
        raise FailedPrecondition(
            "This machine's time zone has no clear name; give one, as in --zone Europe/Berlin."
        )
    return name


def describe_timing(schedule: Schedule) -> str:
    return schedule.cron or f"every {format_duration(schedule.every.ToTimedelta())}"


def describe_time(schedule: Schedule, timestamp: Timestamp) -> str:
    """Write a time as the clocks of the schedule's zone show it."""
    then = from_timestamp(timestamp).astimezone(ZoneInfo(schedule.zone))
    return then.strftime("%a %Y-%m-%d %H:%M %Z")


def outcome_word(occurrence: Occurrence) -> str:
    return enum_word(OccurrenceOutcome, occurrence.outcome)


def describe_options(task: Task) -> list[str]:
    """Return a line for each field that a stored task sets, besides its prompt."""
    fields = MessageToDict(task, preserving_proto_field_name=True)
    return [
        f"{name}: {value if isinstance(value, str) and value else json.dumps(value)}"
        for name, value in fields.items()
        if name not in ("prompt", "has_secrets")
    ]
