"""Reads figures that an agent keeps in its own files, and does not send. These functions block.

A sandbox can write those files, so whatever cannot be read counts as absent.
"""

import contextlib
import json
import os
import shutil
import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from shiftboss_common.text.units import KIB
from shiftboss_runner.sandbox.agents import untrusted
from shiftboss_runner.sandbox.agents.histories import MAX_BYTES

_TAIL_BYTES = 256 * KIB
_QUERY_SECONDS = 5
_OPENCODE_DATABASE = "opencode.db"
_OPENCODE_TOTALS = """
    SELECT
        total(json_extract(data, '$.tokens.input'))
            + total(json_extract(data, '$.tokens.cache.read'))
            + total(json_extract(data, '$.tokens.cache.write')),
        total(json_extract(data, '$.tokens.output'))
            + total(json_extract(data, '$.tokens.reasoning')),
        total(json_extract(data, '$.cost')),
        (SELECT total(json_extract(data, '$.cost')) FROM message WHERE session_id = :id)
    FROM message
    WHERE session_id IN (SELECT id FROM session WHERE :id IN (id, parent_id))
        AND time_created >= :since
"""


class Totals(NamedTuple):
    read: float
    written: float
    cost: float
    conversation_cost: float  # What OpenCode would send: from the start, and without subagents.


def codex_limits(
    environment: Mapping[str, str], state: Path | None, conversation_id: str
) -> tuple[object, datetime] | None:
    """Return the latest `rate_limits` in a conversation of Codex's, and their time."""
    folder = state or _folder(environment, "CODEX_HOME", ".codex")
    with contextlib.suppress(OSError):
        files = folder.glob("sessions/*/*/*/rollout-*.jsonl")
        for path in (path for path in files if conversation_id in path.name):
            with untrusted.opened(folder, str(path.relative_to(folder)), sys.maxsize) as file:
                file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
                lines = file.read(_TAIL_BYTES).splitlines()
            return next(filter(None, map(_limits_in, reversed(lines))), None)
    return None


def opencode_totals(
    environment: Mapping[str, str], state: Path | None, conversation_id: str, since: float
) -> Totals | None:
    """Return what a conversation and its subagents have used since a time.

    OpenCode sends only the tokens of a turn's last model call, and its cost only at the end.
    """
    folder = _folder(environment, "XDG_DATA_HOME", ".local/share") / "opencode"
    usual = contextlib.nullcontext(folder / (environment.get("OPENCODE_DB") or _OPENCODE_DATABASE))
    deadline = time.monotonic() + _QUERY_SECONDS
    with (
        contextlib.suppress(OSError, sqlite3.Error),
        _copied(state) if state else usual as path,
        contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db,
    ):
        db.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
        db.execute("PRAGMA trusted_schema = OFF")
        values = {"id": conversation_id, "since": int(since * 1000)}
        return Totals(*(one or 0 for one in db.execute(_OPENCODE_TOTALS, values).fetchone()))
    return None


@contextlib.contextmanager
def _copied(state: Path) -> Iterator[Path]:
    """Copy a sandbox's database, since SQLite would follow links."""
    with tempfile.TemporaryDirectory(dir=state.parent) as scratch:
        for name in (_OPENCODE_DATABASE, f"{_OPENCODE_DATABASE}-wal"):
            with (
                contextlib.suppress(FileNotFoundError),
                untrusted.opened(state, name, MAX_BYTES) as file,
                Path(scratch, name).open("wb") as copy,
            ):
                shutil.copyfileobj(file, copy)
        yield Path(scratch, _OPENCODE_DATABASE)


def _limits_in(line: bytes) -> tuple[object, datetime] | None:
    with contextlib.suppress(ValueError, OverflowError, RecursionError):
        match json.loads(line):
            case {"timestamp": str(time), "payload": {"rate_limits": {"primary": {}} as limits}}:
                written = datetime.fromisoformat(time).astimezone()
                return limits, min(written, datetime.now(written.tzinfo))
    return None


def _folder(environment: Mapping[str, str], variable: str, in_home: str) -> Path:
    home = Path(environment.get("HOME") or Path.home())
    return Path(os.path.realpath(environment.get(variable) or home / in_home))
