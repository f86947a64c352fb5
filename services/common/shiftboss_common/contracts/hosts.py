"""The hosts that a sandbox may reach: how one is written, and which others it covers."""

import contextlib
import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

from shiftboss_common.errors import InvalidArgument

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

LOCALHOST = "localhost"
# A connection to an unspecified address reaches the loopback.
_LOCALHOST_NAMES = (LOCALHOST, "127.0.0.1", "::1", "0.0.0.0", "::")
_WEB_PORTS = {"http": 80, "https": 443}
_MAX_NAME_CHARACTERS = 253
_MAX_PORT = 65535
_WITH_PORT = re.compile(r"(?:\[(?P<v6>[^]]*:[^]]*)\]|(?P<name>[^:]*))(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"(\*\.)?([a-z0-9_][a-z0-9_-]{0,62}\.)*(?P<last>[a-z0-9_][a-z0-9_-]{0,62})")
# Resolvers read a name such as 0x7f.1 as an address, which would hide where it leads.
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")


@dataclass(frozen=True)
class Host:
    name: str  # In lower case. An address is in its shortest form, without brackets.
    port: int = 0  # 0 stands for every port.

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name

    @property
    def address(self) -> Address | None:
        return address_of(self.name)

    @property
    def is_localhost(self) -> bool:
        return self.name in _LOCALHOST_NAMES

    @property
    def is_loopback(self) -> bool:
        return self.is_localhost or bool((address := self.address) and address.is_loopback)

    @property
    def is_wildcard(self) -> bool:
        return self.name.startswith("*.")

    def covers(self, other: "Host") -> bool:
        if self.port not in (0, other.port):
            return False
        if self.is_wildcard:
            return other.name.endswith(self.name[1:])
        return self.name == other.name or (self.is_localhost and other.is_localhost)

    def to_allow(self) -> "Host":
        """Return what a person is asked to allow for a connection to this host."""
        is_web = self.port in _WEB_PORTS.values() and not (self.is_loopback or self.address)
        return Host(self.name) if is_web else self


def parse(text: str) -> Host:
    """Parse NAME, *.NAME or an address, with an optional port. `str` gives its normal form."""
    shown = ascii(text[: _MAX_NAME_CHARACTERS + 20])
    if "://" in text:
        example = of_url(text) or "example.com"
        raise InvalidArgument(f"{shown} is a URL; give only its host, as in {example}.")
    if not text.isascii():
        raise InvalidArgument(f"{shown} is not in ASCII; write the name in its xn-- form.")
    if (host := _parsed(text.lower())) is None:
        raise InvalidArgument(
            f"{shown} is not a host; write it like example.com, *.example.com, 192.0.2.7 or"
            f" localhost:5432, with a port from 1 to {_MAX_PORT} if you give one."
        )
    if host.is_loopback and not host.port:
        raise InvalidArgument(
            f"{shown} would open every local server; add the port, as in {host}:5432."
        )
    return host


def is_covered(host: str, allowed: Iterable[str]) -> bool:
    """Return whether one of the allowed hosts covers a host. Text that is no host never does."""
    wanted = parse_valid([host])
    return any(one.covers(other) for one in parse_valid(allowed) for other in wanted)


def parse_valid(texts: Iterable[str]) -> list[Host]:
    """Parse hosts, and leave out what is not one."""
    found = []
    for text in texts:
        with contextlib.suppress(InvalidArgument):
            found.append(parse(text))
    return found


def of_url(url: str) -> str:
    """Return the host to allow so that a URL can be reached, or "" if it names none."""
    try:
        parts = urlsplit(url.strip())
        host = Host(parts.hostname or "", parts.port or _WEB_PORTS.get(parts.scheme, 0))
        found = parse(str(host))
    except (ValueError, InvalidArgument):
        return ""
    return "" if found.is_wildcard else str(found.to_allow())


def address_of(name: str) -> Address | None:
    """Parse an IP address. An IPv4 address that is written as an IPv6 one is returned as itself."""
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _parsed(text: str) -> Host | None:
    if "%" in text:  # An address's zone may be any text.
        return None
    if address := address_of(text):
        return Host(str(address))
    if not (parts := _WITH_PORT.fullmatch(text)):
        return None
    port = int(parts["port"] or 0)
    if parts["port"] and not 0 < port <= _MAX_PORT:
        return None
    name = parts["v6"] or parts["name"].removesuffix(".")
    if address := address_of(name):
        return Host(str(address), port)
    labels = _NAME.fullmatch(name) if len(name) <= _MAX_NAME_CHARACTERS else None
    return Host(name, port) if labels and not _NUMBER.fullmatch(labels["last"]) else None
