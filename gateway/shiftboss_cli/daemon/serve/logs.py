"""Configures logging for every long-running process."""

import faulthandler
import json
import logging
import os
import re
import textwrap
from pathlib import Path
from typing import Literal

import structlog
from structlog.typing import EventDict

from shiftboss_cli.daemon.serve.log_files import LogFile
from shiftboss_common.rpc.request_ids import current_request_id
from shiftboss_common.settings import Section
from shiftboss_common.text.masking import current_masker
from shiftboss_common.text.plain import plain

_STANDARD_ERROR = 2
_NEEDS_NO_QUOTES = re.compile(r"[A-Za-z0-9._:/@+-]+")


class LogSettings(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["text", "json"] = "text"


def log_to_standard_error(settings: LogSettings, path: Path | None = None) -> None:
    """Send all logs to standard error, and rotate it if it is the file at `path`."""
    # On a terminal, log only warnings and errors, unless config.toml sets a level.
    quiet = os.isatty(_STANDARD_ERROR) and "level" not in settings.model_fields_set
    file = LogFile(_STANDARD_ERROR, path)
    structlog.configure(
        processors=[
            _add_request_id,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="%Y-%m-%dT%H:%M:%S.%fZ", utc=True),
            # The plain form: a rich traceback shows local variables, which can hold secrets.
            structlog.processors.format_exc_info,
            _mask_secrets,
            _as_json if settings.format == "json" else _as_text,
        ],
        wrapper_class=structlog.make_filtering_bound_logger("warning" if quiet else settings.level),
        logger_factory=lambda *_: file,
        cache_logger_on_first_use=True,
    )
    # Never below warnings: at debug, libraries log the requests that they send, secrets and all.
    logging.basicConfig(level=logging.WARNING, handlers=[_Forwarder()])
    logging.captureWarnings(True)
    faulthandler.enable(_STANDARD_ERROR)


class _Forwarder(logging.Handler):
    """Forwards standard-library log records, as from asyncio and uvicorn, to structlog."""

    def emit(self, record: logging.LogRecord) -> None:
        level = logging.ERROR if record.levelno >= logging.ERROR else logging.WARNING
        try:
            event = record.getMessage().strip()
        except (TypeError, ValueError):
            event = str(record.msg)
        structlog.get_logger().log(level, event, logger=record.name, exc_info=record.exc_info)


def _add_request_id(_logger: object, _level: str, entry: EventDict) -> EventDict:
    if id := current_request_id():
        entry["request_id"] = id
    return entry


def _mask_secrets(_logger: object, _level: str, entry: EventDict) -> EventDict:
    masker = current_masker.get()
    for name, value in entry.items():
        if (masked := masker.mask_excerpts(text := str(value))) != text:
            entry[name] = masked
    return entry


def _as_json(_logger: object, _level: str, entry: EventDict) -> str:
    first = {name: entry.pop(name) for name in ("timestamp", "level", "event")}
    return json.dumps({**first, **entry}, default=str)


def _as_text(_logger: object, _level: str, entry: EventDict) -> str:
    """Format an entry as text, escaped and indented so that no value can forge a log line."""
    event, traceback = str(entry.pop("event")), entry.pop("exception", "")
    words = [entry.pop("timestamp"), f"{entry.pop('level'):7}"]
    words.append(event if event.isprintable() else repr(event))
    for name, value in entry.items():
        text = str(value)
        words.append(f"{name}={text if _NEEDS_NO_QUOTES.fullmatch(text) else repr(text)}")
    line = " ".join(words)
    return f"{line}\n{textwrap.indent(plain(traceback), '    ')}" if traceback else line
