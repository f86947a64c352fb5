"""Finds the user's own proxy for a host, from the usual environment variables."""

import base64
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import ip_network
from urllib.parse import unquote, urlsplit

from shiftboss_common.contracts.hosts import Host

_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Upstream:
    host: Host
    uses_tls: bool
    headers: tuple[tuple[bytes, bytes], ...]  # Its log-in, which never enters the sandbox.


def for_host(host: Host, scheme: str, variables: Mapping[str, str]) -> Upstream | None:
    """Return the proxy for "http" or "https" connections to a host, or None to connect directly."""
    url = _value(f"{scheme}_proxy", variables) or _value("all_proxy", variables)
    exceptions = _value("no_proxy", variables).replace(",", " ").lower().split()
    if not url or host.is_loopback or any(_matches(entry, host) for entry in exceptions):
        return None
    with contextlib.suppress(ValueError, KeyError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        usual_port = _PORTS[parts.scheme]
        log_in = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
        headers = ((b"proxy-authorization", b"Basic " + log_in),) if parts.username else ()
        if parts.hostname:
            proxy = Host(parts.hostname, parts.port or usual_port)
            return Upstream(proxy, parts.scheme == "https", headers)
    # Without the URL, which may hold a password.
    raise ConnectionError(f"the runner's {scheme.upper()}_PROXY must be an http:// or https:// URL")


def _value(name: str, variables: Mapping[str, str]) -> str:
    return variables.get(name) or variables.get(name.upper(), "")


def _matches(entry: str, host: Host) -> bool:
    if entry == "*":
        return True
    if address := host.address:
        with contextlib.suppress(ValueError):
            return address in ip_network(entry, strict=False)
    domain = entry.lstrip("*.")
    return any(f".{name}".endswith(f".{domain}") for name in (Host(host.name), host))
