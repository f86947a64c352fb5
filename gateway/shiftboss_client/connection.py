"""Locates each service, adds the token to calls, and retries those that were lost."""

import contextlib
import copy
import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partialmethod
from pathlib import Path
from typing import Any, Self, cast

import grpc

from shiftboss_client.endpoints import Endpoints
from shiftboss_client.remote_errors import explain_remote
from shiftboss_client.retries import Call, Retrier, is_change, new_key
from shiftboss_common.errors import (
    FailedPrecondition,
    InvalidArgument,
    ShiftbossError,
    Unauthenticated,
    Unavailable,
)
from shiftboss_common.home import Home
from shiftboss_common.rpc.idempotency import IDEMPOTENCY_KEY
from shiftboss_common.rpc.links import CHANNEL_OPTIONS, Link
from shiftboss_common.rpc.reasons import reason_of
from shiftboss_common.rpc.remote import Remote
from shiftboss_common.rpc.request_ids import REQUEST_ID_KEY, new_request_id, set_request_id
from shiftboss_common.text.toml_files import read_toml

_LOGGER = logging.getLogger("shiftboss_client")
_UNARY_TIMEOUT_SECONDS = 60  # Longer than a call waits for a teardown.


class Connection:
    """Channels to the services. They keep working if a port changes."""

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        notify: Callable[[str], None] = _LOGGER.warning,
        dial: Callable[[str], grpc.Channel] | None = None,
    ) -> None:
        """Connect on first use, to the server of `home`, or else of the command's home.

        `notify` is given a sentence whenever a call has to wait for a service to come back.
        """
        self.notify = notify
        self.retrier = Retrier(notify)
        self._home = home
        self._dial = dial or self._dial_server
        self._channels: dict[str, grpc.Channel] = {}
        self._closed = False
        self._last_called = ("", "")
        self._request_id = new_request_id()  # Shared by all of this client's calls.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the calls that are under way, and close the connections."""
        self._closed = True
        self.retrier.stop()
        for channel in [*self._channels.values()]:
            channel.close()

    def check_open(self) -> None:
        if self._closed:
            raise FailedPrecondition("This client is closed; make a new one.")

    @cached_property
    def home(self) -> Home:
        if self._home is None:
            return Home.locate()
        return Home(Path(self._home).expanduser().absolute())

    @cached_property
    def membership(self) -> Remote | None:
        """The server that this machine has joined."""
        return Remote.read(self.home.membership)

    @cached_property
    def remote(self) -> Remote | None:
        """The server that commands go to, or None if it is on this machine."""
        return Remote.read(self.home.login) or self.membership

    @property
    def machine_name(self) -> str:
        """The machine that paths in commands refer to, or "" on the server's own machine."""
        return self.membership.machine if self.membership else ""

    def channel(self, service: str) -> grpc.Channel:
        return cast(grpc.Channel, _ServiceChannel(self, service))

    def link(self, service: str) -> Link:
        """Return an asyncio connection to the service, for a command that runs an event loop."""
        set_request_id(self._request_id)
        if self.remote:
            return replace(self.remote, token=self.token).link()
        return Link(lambda: self._address_of(service), self.token)

    def explain(self, error: grpc.RpcError) -> str:
        """Return the sentence to show for a failed call."""
        service, address = self._last_called
        ours = bool(reason_of(error))
        if self.remote and (sentence := explain_remote(self.remote, error, ours)):
            return sentence
        match None if ours else error.code():
            case grpc.StatusCode.UNAVAILABLE:
                start = f"serve {service}" if service in self.apart else "up -d"
                return (
                    f"The {service} service does not answer at {address};"
                    f" start it with `shiftboss {start}`."
                )
            case grpc.StatusCode.UNIMPLEMENTED:
                return (
                    f"The server at {address} does not offer this call of the {service} service;"
                    " check [services] in config.toml, or restart the server after an upgrade."
                )
            case grpc.StatusCode.DEADLINE_EXCEEDED:
                return (
                    f"The {service} service at {address} did not answer in time;"
                    f" its log is in {self.home.path / 'logs'}."
                )
        return error.details() or error.code().name

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """Raise gRPC's errors as the ShiftbossError of their status, with `explain`'s sentence."""
        try:
            yield
        except grpc.RpcError as error:
            kinds = {kind.status: kind for kind in ShiftbossError.__subclasses__()}
            kind = kinds.get(error.code().name, ShiftbossError)
            raise kind(self.explain(error), reason=reason_of(error) or error.code().name) from error

    def _dial_server(self, address: str) -> grpc.Channel:
        if self.remote:
            return self.remote.dial()
        return grpc.insecure_channel(address, CHANNEL_OPTIONS)

    def _address_of(self, service: str) -> str:
        if self.remote:
            return self.remote.address
        endpoints = Endpoints.read(self.home)
        address = endpoints.address_of(service, self.apart)
        if not address:
            what = f"The {service} service" if endpoints.pids else "Shiftboss"
            raise Unavailable(
                f"{what} is not running in {self.home.path}; start it with `shiftboss up -d`."
            )
        return address

    def _open(self, service: str) -> grpc.Channel:
        self.check_open()
        address = self._address_of(service)
        self._last_called = service, address
        if address not in self._channels:
            self._channels[address] = self._dial(address)
        return self._channels[address]

    @cached_property
    def apart(self) -> dict[str, str]:
        """The addresses under [services] in config.toml."""
        try:
            services = read_toml(self.home.config).get("services", {})
            return {name: value for name, value in services.items() if isinstance(value, str)}
        except (InvalidArgument, OSError, AttributeError):
            # A half-edited config.toml must not lock the user out of a running server.
            return {}

    @cached_property
    def token(self) -> str:
        """The token for calls: from the environment, or else the log-in, or else the home.

        An invalid variable is an error. Falling back on the home's token could grant more rights.
        """
        if path := os.environ.get("SHIFTBOSS_TOKEN_FILE"):
            token = Path(path).read_text("utf-8-sig", "replace")
            problem = f"{path} does not hold a token; correct it, or unset SHIFTBOSS_TOKEN_FILE."
        elif token := os.environ.get("SHIFTBOSS_TOKEN", ""):
            problem = (
                "SHIFTBOSS_TOKEN does not hold a token; correct it, or unset it to use the home's."
            )
        elif self.remote:
            token = "" if self.remote is self.membership else self.remote.token
            problem = (
                f"This machine runs tasks for {self.remote.address}, but its commands are not"
                " logged in; give `shiftboss login` an invitation from `shiftboss invite --role"
                " owner` on the server, or set SHIFTBOSS_TOKEN."
            )
        else:
            if self.home.token.exists():
                token = self.home.token.read_text("utf-8-sig", "replace")
            problem = (
                f"There is no usable token in {self.home.token}; set SHIFTBOSS_TOKEN, or"
                " restart the server, which writes the file anew."
            )
        token = token.strip()
        if not (token and token.isascii() and token.isprintable() and len(token) < 4096):
            raise Unauthenticated(problem)
        return token

    @property
    def _metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.token}"), (REQUEST_ID_KEY, self._request_id))


class _ServiceChannel:
    """A channel proxy. It implements only the four methods that generated stubs use.

    A call with a unary response is retried if that is lost, unless `wait_for_ready=False` is
    passed.
    """

    def __init__(self, client: Connection, service: str) -> None:
        self._client = client
        self._service = service

    def _method(self, kind: str, path: str, **codecs: Any) -> Callable[..., Any]:
        client, name = self._client, path.rpartition("/")[2]

        def call(request: Any, **options: Any) -> Any:
            default = _UNARY_TIMEOUT_SECONDS if kind == "unary_unary" else None
            timeout = options.pop("timeout", default)
            key: tuple[tuple[str, str], ...] = ()

            def attempt(timeout: float | None) -> Any:
                method = getattr(client._open(self._service), kind)(path, **codecs)
                sent = iter(request) if kind.startswith("stream") else request
                return method(sent, metadata=client._metadata + key, timeout=timeout, **options)

            if kind.endswith("stream") or options.get("wait_for_ready") is False:
                return attempt(timeout)
            if kind == "stream_unary":
                request = list(request)
            if is_change(name, request):
                id = new_key()
                key = ((IDEMPOTENCY_KEY, id),)
                if getattr(request, "request_id", None) == "":
                    request = copy.copy(request)  # The caller may reuse its request for a new call.
                    request.request_id = id
            return client.retrier.call(Call(self._service, name, request, timeout, attempt))

        return call

    unary_unary = partialmethod(_method, "unary_unary")
    unary_stream = partialmethod(_method, "unary_stream")
    stream_unary = partialmethod(_method, "stream_unary")
    stream_stream = partialmethod(_method, "stream_stream")
