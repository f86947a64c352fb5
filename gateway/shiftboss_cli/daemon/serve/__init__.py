"""Puts services into processes. Only the commands that start one import this."""

from shiftboss_common.imports import without

with without("greenlet", "rich", "twisted"):
    import structlog  # noqa: F401
