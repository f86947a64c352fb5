"""A client's connection to another service."""

import asyncio
from collections.abc import Callable
from functools import partialmethod
from typing import Any, cast

import grpc

from shiftboss_common.rpc.request_ids import REQUEST_ID_KEY, current_request_id

MAX_MESSAGE_BYTES = 4 << 20
CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),  # A proxy in the environment cannot reach our loopback.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Without this, channels to one address share their back-off, new ones included.
    ("grpc.use_local_subchannel_pool", 1),
)


def _dial_loopback(address: str) -> grpc.aio.Channel:
    return grpc.aio.insecure_channel(address, CHANNEL_OPTIONS)


class Link:
    """A channel to one service, which adds a token and the current request id to each call.

    The address is looked up at every call, since a server can restart on another port.
    """

    def __init__(
        self,
        address: Callable[[], str],
        token: str | None = None,
        dial: Callable[[str], grpc.aio.Channel] = _dial_loopback,
    ) -> None:
        self._address = address
        self._dial = dial
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._channels: dict[str, grpc.aio.Channel] = {}

    @property
    def channel(self) -> grpc.aio.Channel:
        """Return this link as a channel for a generated stub, which uses only four methods."""
        return cast(grpc.aio.Channel, self)

    @property
    def address(self) -> str:
        return self._address()

    async def close(self) -> None:
        await asyncio.gather(*(channel.close() for channel in self._channels.values()))

    def _method(self, kind: str, path: str, **codecs: Any) -> Callable[..., Any]:
        by_address: dict[str, Callable[..., Any]] = {}

        def call(*request: Any, **options: Any) -> Any:
            address = self._address()
            if address not in by_address:
                by_address[address] = getattr(self._channel_to(address), kind)(path, **codecs)
            options.setdefault("metadata", self._metadata)
            if id := current_request_id():
                options["metadata"] = (*(options["metadata"] or ()), (REQUEST_ID_KEY, id))
            return by_address[address](*request, **options)

        return call

    unary_unary = partialmethod(_method, "unary_unary")
    unary_stream = partialmethod(_method, "unary_stream")
    stream_unary = partialmethod(_method, "stream_unary")
    stream_stream = partialmethod(_method, "stream_stream")

    def _channel_to(self, address: str) -> grpc.aio.Channel:
        if address not in self._channels:
            self._channels[address] = self._dial(address)
        return self._channels[address]
