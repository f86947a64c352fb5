"""Assembles services into processes. Only the commands that start a process import this."""

from shiftboss_common.imports import without

with without("greenlet", "rich", "twisted"):
    import structlog  # noqa: F401
