"""A server on another machine: its address, its certificate authority, and our token for it."""

import ipaddress
import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

import grpc

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import write_private
from shiftboss_common.rpc.links import CHANNEL_OPTIONS, Link
from shiftboss_common.text.plain import one_line

DEFAULT_PORT = 7422
# For both ends of a connection: a ping after 15 quiet seconds, and 10 more for its answer.
KEEPALIVE_OPTIONS = (
    ("grpc.keepalive_time_ms", 15_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
)
_HOST_AND_PORT = re.compile(
    r"(?:\[(?P<numbers>[^]]+)\]|(?P<name>\w[\w.-]{0,252}))(?::(?P<port>\d{1,5}))?", re.ASCII
)


@dataclass(frozen=True)
class Address:
    host: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Read HOST or HOST:PORT, or raise a ValueError."""
        found = _HOST_AND_PORT.fullmatch(f"[{text}]" if _is_ip_version_6(text) else text)
        if (
            not found
            or (found["numbers"] and not _is_ip_version_6(found["numbers"]))
            or (found["name"] or "").isdecimal()
            or int(found["port"] or 0) > 65_535
        ):
            raise ValueError(
                f'"{one_line(text, 100)}" is not an address; write a host with or without a port,'
                f' like "boss.example.net" or "0.0.0.0:{DEFAULT_PORT}"'
            )
        return cls(found["numbers"] or found["name"], int(found["port"]) if found["port"] else None)

    @classmethod
    def to_dial(cls, text: str) -> "Address":
        """Like `parse`, but refuse a wildcard host or port 0, which only a listener can use."""
        address = cls.parse(text)
        if address.is_wildcard or address.port == 0:
            raise ValueError(f"no machine can dial {address}; give this one's own name or address")
        return address

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        try:
            return ipaddress.ip_address(self.host)
        except ValueError:
            return None

    @property
    def is_wildcard(self) -> bool:
        return bool(self.ip and self.ip.is_unspecified)

    def or_port(self, port: int) -> "Address":
        return Address(self.host, port) if self.port is None else self

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"


@dataclass(frozen=True)
class Remote:
    """What a runner or the CLI needs to reach the server. It holds a token, so keep it secret."""

    address: str
    authority: str = ""  # The only certificates to trust, as PEM. Empty trusts the public ones.
    server_name: str = ""  # The name in the server's certificate, if not the address's host.
    token: str = field(default="", repr=False)
    machine: str = ""  # This machine's name on the server.
    proxy: str = ""  # The URL of an HTTP proxy, for a client in a sandbox.

    @classmethod
    def read(cls, path: Path) -> "Remote | None":
        try:
            fields = json.loads(path.read_bytes())
            remote = cls(**fields)
            if all(isinstance(value, str) for value in fields.values()):
                Address.to_dial(remote.address)
                return remote
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, TypeError):
            pass
        raise FailedPrecondition(
            f"{path} is damaged; restore it, or delete it and use a new invitation."
        )

    def write(self, path: Path) -> None:
        fields = {name: value for name, value in asdict(self).items() if value or name != "proxy"}
        write_private(path, f"{json.dumps(fields, indent=2)}\n".encode())

    def is_same_server(self, other: "Remote") -> bool:
        """Return whether both name the same server, by its authority and its certificate's name.

        A Shiftboss certificate authority signs for only one server, even if its address changes.
        """
        ours = (self.authority, self.server_name or self.address)
        return ours == (other.authority, other.server_name or other.address)

    def dial(self) -> grpc.Channel:
        """Open a TLS channel, which sends nothing until the server's certificate is verified."""
        return grpc.secure_channel(*self._channel_arguments())

    def link(self) -> Link:
        return Link(
            lambda: self.address,
            self.token,
            lambda _: grpc.aio.secure_channel(*self._channel_arguments()),
        )

    def _channel_arguments(
        self,
    ) -> tuple[str, grpc.ChannelCredentials, list[tuple[str, int | str]]]:
        options: dict[str, int | str] = dict([*CHANNEL_OPTIONS, *KEEPALIVE_OPTIONS])
        if self.server_name:
            options["grpc.ssl_target_name_override"] = self.server_name
        if self.proxy:
            options |= {"grpc.enable_http_proxy": 1, "grpc.http_proxy": self.proxy}
        trusted = grpc.ssl_channel_credentials(self.authority.encode() or None)
        # Without the scheme, gRPC would read a host named "unix" as a Unix socket.
        return f"dns:///{self.address}", trusted, list(options.items())


def _is_ip_version_6(text: str) -> bool:
    return isinstance(Address(text).ip, ipaddress.IPv6Address)
