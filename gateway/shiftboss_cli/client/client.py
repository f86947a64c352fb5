"""The CLI's gRPC client: locates each service, adds the token, and retries lost calls."""

import copy
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partialmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import grpc

from shiftboss_cli.client.endpoints import Endpoints
from shiftboss_cli.client.membership import unreachable
from shiftboss_cli.client.retries import Call, Retrier, is_change, new_key
from shiftboss_common.disks import disk_full, is_disk_full
from shiftboss_common.errors import InvalidArgument, ShiftbossError, Unauthenticated, Unavailable
from shiftboss_common.home import Home
from shiftboss_common.rpc.idempotency import IDEMPOTENCY_KEY
from shiftboss_common.rpc.links import CHANNEL_OPTIONS, Link
from shiftboss_common.rpc.reasons import reason_of
from shiftboss_common.rpc.remote import Remote
from shiftboss_common.rpc.request_ids import REQUEST_ID_KEY, new_request_id, set_request_id
from shiftboss_common.text.toml_files import read_toml

if TYPE_CHECKING:
    from shiftboss.access.v1.access_pb2_grpc import AccessServiceStub
    from shiftboss.chat.v1.chat_pb2_grpc import ChatServiceStub
    from shiftboss.desktops.v1.desktops_pb2_grpc import DesktopServiceStub
    from shiftboss.load.v1.load_pb2_grpc import LoadServiceStub
    from shiftboss.scheduler.v1.agents_pb2_grpc import AgentServiceStub
    from shiftboss.scheduler.v1.board_pb2_grpc import BoardServiceStub
    from shiftboss.scheduler.v1.comments_pb2_grpc import CommentServiceStub
    from shiftboss.scheduler.v1.forge_pb2_grpc import ForgeServiceStub
    from shiftboss.scheduler.v1.machines_pb2_grpc import MachineServiceStub
    from shiftboss.scheduler.v1.review_pb2_grpc import ReviewServiceStub
    from shiftboss.scheduler.v1.scheduler_pb2_grpc import SchedulerServiceStub
    from shiftboss.scheduler.v1.schedules_pb2_grpc import ScheduleServiceStub
    from shiftboss.scheduler.v1.source_pb2_grpc import SourceServiceStub
    from shiftboss.scheduler.v1.storage_pb2_grpc import StorageServiceStub
    from shiftboss.scheduler.v1.templates_pb2_grpc import TemplateServiceStub
    from shiftboss.scheduler.v1.workspaces_pb2_grpc import WorkspaceServiceStub

Page = TypeVar("Page")

_UNARY_TIMEOUT_SECONDS = 60  # Longer than a call waits for a teardown.
_TOKEN_VARIABLES = ("SHIFTBOSS_TOKEN", "SHIFTBOSS_TOKEN_FILE")


class Client:
    """Stubs for all services, imported on first use. They keep working if a port changes."""

    def __init__(self, dial: Callable[[str], grpc.Channel] | None = None) -> None:
        self._dial = dial or self._dial_server
        self._channels: dict[str, grpc.Channel] = {}
        self._last_called = ("", "")
        self._request_id = new_request_id()  # Shared by all the calls of one command.
        self.retrier = Retrier()

    @cached_property
    def home(self) -> Home:
        return Home.locate()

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

    @cached_property
    def scheduler(self) -> "SchedulerServiceStub":
        from shiftboss.scheduler.v1.scheduler_pb2_grpc import SchedulerServiceStub

        return SchedulerServiceStub(self.channel("scheduler"))

    @cached_property
    def machines(self) -> "MachineServiceStub":
        from shiftboss.scheduler.v1.machines_pb2_grpc import MachineServiceStub

        return MachineServiceStub(self.channel("scheduler"))

    @cached_property
    def workspaces(self) -> "WorkspaceServiceStub":
        from shiftboss.scheduler.v1.workspaces_pb2_grpc import WorkspaceServiceStub

        return WorkspaceServiceStub(self.channel("scheduler"))

    @cached_property
    def agents(self) -> "AgentServiceStub":
        from shiftboss.scheduler.v1.agents_pb2_grpc import AgentServiceStub

        return AgentServiceStub(self.channel("scheduler"))

    @cached_property
    def reviews(self) -> "ReviewServiceStub":
        from shiftboss.scheduler.v1.review_pb2_grpc import ReviewServiceStub

        return ReviewServiceStub(self.channel("scheduler"))

    @cached_property
    def comments(self) -> "CommentServiceStub":
        from shiftboss.scheduler.v1.comments_pb2_grpc import CommentServiceStub

        return CommentServiceStub(self.channel("scheduler"))

    @cached_property
    def forges(self) -> "ForgeServiceStub":
        from shiftboss.scheduler.v1.forge_pb2_grpc import ForgeServiceStub

        return ForgeServiceStub(self.channel("scheduler"))

    @cached_property
    def schedules(self) -> "ScheduleServiceStub":
        from shiftboss.scheduler.v1.schedules_pb2_grpc import ScheduleServiceStub

        return ScheduleServiceStub(self.channel("scheduler"))

    @cached_property
    def sources(self) -> "SourceServiceStub":
        from shiftboss.scheduler.v1.source_pb2_grpc import SourceServiceStub

        return SourceServiceStub(self.channel("scheduler"))

    @cached_property
    def templates(self) -> "TemplateServiceStub":
        from shiftboss.scheduler.v1.templates_pb2_grpc import TemplateServiceStub

        return TemplateServiceStub(self.channel("scheduler"))

    @cached_property
    def storage(self) -> "StorageServiceStub":
        from shiftboss.scheduler.v1.storage_pb2_grpc import StorageServiceStub

        return StorageServiceStub(self.channel("scheduler"))

    @cached_property
    def board(self) -> "BoardServiceStub":
        from shiftboss.scheduler.v1.board_pb2_grpc import BoardServiceStub

        return BoardServiceStub(self.channel("scheduler"))

    @cached_property
    def chat(self) -> "ChatServiceStub":
        from shiftboss.chat.v1.chat_pb2_grpc import ChatServiceStub

        return ChatServiceStub(self.channel("chat"))

    @cached_property
    def load(self) -> "LoadServiceStub":
        from shiftboss.load.v1.load_pb2_grpc import LoadServiceStub

        return LoadServiceStub(self.channel("load"))

    @cached_property
    def desktops(self) -> "DesktopServiceStub":
        from shiftboss.desktops.v1.desktops_pb2_grpc import DesktopServiceStub

        return DesktopServiceStub(self.channel("desktops"))

    @cached_property
    def access(self) -> "AccessServiceStub":
        from shiftboss.access.v1.access_pb2_grpc import AccessServiceStub

        return AccessServiceStub(self.channel("access"))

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
        if self.remote and (sentence := _explain_remote(self.remote, error, ours)):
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

    def explain_locally(self, error: ShiftbossError | OSError) -> str:
        """Return the sentence to show for a failure in this process."""
        if not (isinstance(error, OSError) and error.strerror):
            return str(error)
        if is_disk_full(error) and isinstance(error.filename, str | Path):
            return str(disk_full(error.filename))
        if not isinstance(error.filename, str | Path):
            return f"{error.strerror}; mend that and try again."
        path, home = Path(error.filename), self.home.path
        cause = "Not a directory" if isinstance(error, FileExistsError) else error.strerror
        if (path.is_relative_to(home) or home.is_relative_to(path)) and (
            path == home or not os.path.isdir(home)  # noqa: PTH112 - Path.is_dir can raise.
        ):
            return (
                f"Cannot use {home} as the home ({cause});"
                " set SHIFTBOSS_HOME to a folder that you can write to."
            )
        return f"Cannot use {path} ({cause}); check it, its permissions and its disk."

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


def _explain_remote(server: Remote, error: grpc.RpcError, ours: bool) -> str:
    match error.code():
        case grpc.StatusCode.UNAVAILABLE | grpc.StatusCode.DEADLINE_EXCEEDED if not ours:
            return unreachable(server, error)
        case grpc.StatusCode.UNIMPLEMENTED if not ours:
            return f"The server at {server.address} is too old for this command; upgrade it."
        case grpc.StatusCode.UNAUTHENTICATED if reason_of(error) == "TOKEN_SUSPENDED":
            return ""  # The server's own message says what to do.
        case grpc.StatusCode.UNAUTHENTICATED if not any(map(os.environ.get, _TOKEN_VARIABLES)):
            return (
                f"The log-in to {server.address} has ended; give `shiftboss login` a new invitation"
                " from `shiftboss invite --role owner` on the server."
            )
    return ""


def pages(call: Callable[[Any], Page], request: Any) -> Iterator[Page]:
    """Yield every page of a List call."""
    request.page_size = 1000
    while True:
        page: Any = call(request)
        yield page
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


class _ServiceChannel:
    """A channel proxy. It implements only the four methods that generated stubs use.

    A call with a unary response is retried if that is lost, unless `wait_for_ready=False` is
    passed.
    """

    def __init__(self, client: Client, service: str) -> None:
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
