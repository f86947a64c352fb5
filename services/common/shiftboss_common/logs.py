"""Loggers that take an event's fields as keywords: `log.info("run ended", task=id)`."""

import logging
from collections.abc import Mapping
from typing import Any

_FIELDS = "fields"


class _FieldLogger(logging.LoggerAdapter[logging.Logger]):
    def process(self, msg: Any, kwargs: Any) -> tuple[Any, dict[str, Any]]:
        return msg, {"exc_info": kwargs.pop("exc_info", None), "extra": {_FIELDS: kwargs}}


# The parent of no library's logger, so its level applies to Shiftboss's own events only.
log = _FieldLogger(logging.getLogger("shiftboss"))


def fields_of(record: logging.LogRecord) -> Mapping[str, object]:
    """Return the fields of one of our events, or the logger's name for a library's record."""
    return getattr(record, _FIELDS, {"logger": record.name})
