"""Captures the events that the code under test logs."""

import contextlib
import logging

from shiftboss_common.logs import fields_of, log


@contextlib.contextmanager
def capture_logs():
    """Yield a list that gains a dictionary for each event, at every level."""
    entries = []

    class Collector(logging.Handler):
        def emit(self, record):
            entry = {"event": record.getMessage(), "log_level": record.levelname.lower()}
            error = {"exc_info": record.exc_info[1]} if record.exc_info else {}
            entries.append({**entry, **fields_of(record), **error})

    collector, level = Collector(), log.logger.level
    log.logger.addHandler(collector)
    log.setLevel(logging.DEBUG)
    try:
        yield entries
    finally:
        log.setLevel(level)
        log.logger.removeHandler(collector)
