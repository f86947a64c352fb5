"""The web origins at which passkeys work. A caller may choose one, but cannot add one."""

import ipaddress
from collections.abc import Sequence
from urllib.parse import urlsplit

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import listing, one_line

_DEFAULT_PORTS = (("http", 80), ("https", 443))


def passkey_origins(gateway: str, public_url: str) -> list[str]:
    """Return localhost at the gateway's port, and `public_url` if browsers allow passkeys there."""
    parts = urlsplit(gateway)
    port = "" if (parts.scheme, parts.port) in _DEFAULT_PORTS else f":{parts.port}"
    local = [f"{parts.scheme}://localhost{port}"] if gateway else []
    return local + [public_url] * (_takes_passkeys(public_url) and public_url not in local)


def host_of(origin: str) -> str:
    return urlsplit(origin).hostname or ""


def checked_origin(origin: str, known: Sequence[str]) -> str:
    if origin not in known:
        hint = f"use {listing(known, 'or')}" if known else "start the gateway"
        raise InvalidArgument(
            f'Passkeys do not work at "{one_line(origin, 100)}". They need localhost, or a'
            f" public_url that is a name with a trusted certificate; {hint}.",
            reason="ORIGIN_UNKNOWN",
        )
    return origin


def _takes_passkeys(origin: str) -> bool:
    host = host_of(origin)
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return origin.startswith("https://") or f".{host}".endswith(".localhost")
    return False
