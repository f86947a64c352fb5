"""Configures logging for every long-running process."""

import faulthandler
import json
import logging
import os
import re
import textwrap
import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from shiftboss_cli.daemon.serve.log_files import LogFile
from shiftboss_common.logs import fields_of, log
from shiftboss_common.rpc.request_ids import current_request_id
from shiftboss_common.settings import Section
from shiftboss_common.text.masking import current_masker
from shiftboss_common.text.plain import plain

_Entry = dict[str, Any]

_STANDARD_ERROR = 2
_NEEDS_NO_QUOTES = re.compile(r"[A-Za-z0-9._:/@+-]+")


class LogSettings(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["text", "json"] = "text"


def log_to_standard_error(settings: LogSettings, path: Path | None = None) -> None:
    """Send all logs to standard error, and rotate it if it is the file at `path`."""
    # On a terminal, log only warnings and errors, unless config.toml sets a level.
    quiet = os.isatty(_STANDARD_ERROR) and "level" not in settings.model_fields_set
    log.setLevel("WARNING" if quiet else settings.level.upper())
    render = _as_json if settings.format == "json" else _as_text
    handler = _Handler(LogFile(_STANDARD_ERROR, path), render)
    handler.setLevel(log.getEffectiveLevel())
    # Never below warnings: at debug, libraries log the requests that they send, secrets and all.
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    faulthandler.enable(_STANDARD_ERROR)


class _Handler(logging.Handler):
    """Writes our own events, and the records of libraries such as asyncio and uvicorn."""

    def __init__(self, file: LogFile, render: Callable[[_Entry], str]) -> None:
        super().__init__()
        self._file = file
        self._render = render

    def emit(self, record: logging.LogRecord) -> None:
        self._file.write(self._render(_mask_secrets(_entry_of(record))))


def _entry_of(record: logging.LogRecord) -> _Entry:
    try:
        event = record.getMessage().strip()
    except (TypeError, ValueError):
        event = str(record.msg)
    entry = {
        "timestamp": f"{datetime.fromtimestamp(record.created, UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
        "level": logging.getLevelName(min(record.levelno, logging.ERROR)).lower(),
        "event": event,
        **fields_of(record),
    }
    if id := current_request_id():
        entry["request_id"] = id
    if record.exc_info and (error := record.exc_info[1]) is not None:
        entry["exception"] = "".join(traceback.format_exception(error)).removesuffix("\n")
    return entry


def _mask_secrets(entry: _Entry) -> _Entry:
    masker = current_masker.get()
    for name, value in entry.items():
        if (masked := masker.mask_excerpts(text := str(value))) != text:
            entry[name] = masked
    return entry


def _as_json(entry: _Entry) -> str:
    return json.dumps(entry, default=str)


def _as_text(entry: _Entry) -> str:
    """Format an entry as text, escaped and indented so that no value can forge a log line."""
    event, trace = str(entry.pop("event")), entry.pop("exception", "")
    words = [entry.pop("timestamp"), f"{entry.pop('level'):7}"]
    words.append(event if event.isprintable() else repr(event))
    for name, value in entry.items():
        text = str(value)
        words.append(f"{name}={text if _NEEDS_NO_QUOTES.fullmatch(text) else repr(text)}")
    line = " ".join(words)
    return f"{line}\n{textwrap.indent(plain(trace), '    ')}" if trace else line
