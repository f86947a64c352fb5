"""Reconnects a watch when the scheduler restarts."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import grpc

from shiftboss_common.errors import Unavailable

T = TypeVar("T")

RETRY_SECONDS = 0.25


def through_outages(
    watch: Callable[[], Iterator[T]], notify: Callable[[str], None], *, reached: bool = False
) -> Iterator[T]:
    """Yield a watch's messages, and restart the watch whenever it is interrupted.

    If the scheduler was never reached, raise the error instead of waiting.
    """
    warned = False
    while True:
        try:
            for message in watch():
                reached, warned = True, False
                yield message
        except (grpc.RpcError, Unavailable) as error:
            if not (reached and is_outage(error)):
                raise
            if not warned:
                notify("The scheduler is away; waiting for it to come back.")
                warned = True
        time.sleep(RETRY_SECONDS)


def is_outage(error: Exception) -> bool:
    """Return whether a retry could succeed once the service is back."""
    codes = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.OUT_OF_RANGE)
    return error.code() in codes if isinstance(error, grpc.RpcError) else True
