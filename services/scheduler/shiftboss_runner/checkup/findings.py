"""The result of one check."""

from dataclasses import dataclass
from enum import StrEnum


class State(StrEnum):
    OK = "ok"
    NOTE = "note"  # Worth knowing, yet tasks can run.
    UNKNOWN = "unknown"
    FAULT = "fault"


@dataclass(frozen=True)
class Finding:
    subject: str
    check: str
    state: State
    detail: str
    fix: str = ""
