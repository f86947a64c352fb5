"""Brings a sandbox's conversations back to the user's folder, and loses none.

What cannot be saved is kept in Shiftboss's home, and the agent's later runs try again.
"""

import asyncio
import contextlib
import json
import shutil
import sqlite3
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from shiftboss_common.disks import DISK_FULL, is_disk_full
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.logs import log
from shiftboss_common.text.plain import encodable
from shiftboss_runner.sandbox.agents import claude, codex, copilot, gemini, opencode, qwen, vibe
from shiftboss_runner.sandbox.agents.histories import History, Places
from shiftboss_runner.sandbox.agents.locks import locked

FOLDER = "agent"  # In the keeper's.
STATE = "state"  # The part of it that the sandbox has.
RECORD = "lent.json"
HISTORIES: dict[str, History] = {
    "claude": claude.HISTORY,
    "codex": codex.HISTORY,
    "gemini": gemini.HISTORY,
    "opencode": opencode.HISTORY,
    "copilot": copilot.HISTORY,
    "qwen": qwen.HISTORY,
    "vibe": vibe.HISTORY,
}

WithSpace = Callable[[Callable[[], Awaitable[None]]], Awaitable[None]]

_ERRORS = (OSError, sqlite3.Error, LookupError, ValueError)


async def once(step: Callable[[], Awaitable[None]]) -> None:
    await step()


async def collect(folder: Path, with_space: WithSpace = once) -> str:
    """Save what is in a keeper's folder, also after a crash. Return what failed, or ""."""
    lent = folder / FOLDER
    if "places" in (record := _record_in(lent)):
        try:
            await with_space(partial(asyncio.to_thread, _save, lent, record))
        except ShiftbossError as error:
            outcome = await asyncio.to_thread(_keep, lent, Path(record["unsaved"]), record["task"])
            return encodable(f"{error} {outcome}")
    await asyncio.to_thread(_remove, lent)
    return ""


def try_again(unsaved: Path, users: Path, directory: Path) -> None:
    """Save the conversations of a new run's directory that are in the kept folders."""
    for lent in unsaved.iterdir():
        with contextlib.suppress(OSError), locked(lent):
            record = _record_in(lent)
            kept_for = (record.get("users"), record.get("places", {}).get("directory"))
            if kept_for != (str(users), str(directory)):
                continue
            try:
                _save(lent, record)
                _remove(lent)
            except ShiftbossError as error:
                log.warning("an agent's state is still unsaved", path=str(lent), error=str(error))


def _record_in(lent: Path) -> dict[str, Any]:
    with contextlib.suppress(FileNotFoundError):
        return dict(json.loads((lent / RECORD).read_bytes()))
    return {}


def _save(lent: Path, record: dict[str, Any]) -> None:
    """This can be repeated."""
    users = Path(record["users"])
    try:
        HISTORIES[record["like"]].collect(Places(users, lent / STATE, **record["places"]))
    except _ERRORS as error:
        is_full = (
            is_disk_full(error) or getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL
        )
        raise FailedPrecondition(
            f"The agent's conversation could not be saved in {users}: {error}.",
            reason=DISK_FULL if is_full else "UNSAVED",
        ) from None


def _keep(lent: Path, unsaved: Path, task_id: str) -> str:
    try:
        kept = shutil.move(lent, unsaved / f"{task_id}-{uuid.uuid4().hex[:12]}")
    except OSError as error:
        return f"Nor could it be kept in {unsaved}: {error}."
    return f"It is kept in {kept}, and the agent's next run in this directory tries again."


def _remove(lent: Path) -> None:
    (lent / RECORD).unlink(missing_ok=True)  # First, so that no part is taken for the whole.
    shutil.rmtree(lent, ignore_errors=True)
