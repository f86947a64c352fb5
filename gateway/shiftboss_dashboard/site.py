"""The dashboard's address, and the Host and Origin checks that follow from it."""

import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from shiftboss_common.text.plain import one_line
from shiftboss_gateway.failures import Failure

_HINT = "if it is yours, set it as public_url under [server] in config.toml."


@dataclass(frozen=True)
class Site:
    public_url: str = ""  # Normalized as in a browser's Origin header.
    novnc_directory: str = ""

    def refusal(self, request: HTTPConnection) -> Failure | None:
        """Return the error for an unknown Host or a foreign Origin, or None.

        Other websites can make a browser send requests to loopback.
        """
        host = request.headers.get("host")
        if host is not None and not self._knows(_host_name(host), request):
            message = f'This server is not known as "{one_line(host, 100)}"; {_HINT}'
            return Failure("PERMISSION_DENIED", message, "HOST_UNKNOWN")
        origin = request.headers.get("origin")
        own = (f"http://{host}", f"https://{host}", self.public_url or None)
        if (origin is not None and origin not in own) or _is_embedded_elsewhere(request):
            page = one_line(origin or "another site", 100)
            message = f"A page at {page} may not call this server; {_HINT}"
            return Failure("PERMISSION_DENIED", message, "ORIGIN_FOREIGN")
        return None

    def _knows(self, name: str, request: HTTPConnection) -> bool:
        listening = (request.scope.get("server") or [""])[0]
        try:
            loopback = ipaddress.ip_address(name).is_loopback
        except ValueError:
            loopback = name == "localhost"
        return loopback or name in {listening, urlsplit(self.public_url).hostname} - {""}


def _host_name(host: str) -> str:
    try:
        return "" if "@" in host else urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_embedded_elsewhere(request: HTTPConnection) -> bool:
    """Return whether another site embeds this URL. Images and scripts send no Origin header."""
    foreign = request.headers.get("sec-fetch-site") in ("same-site", "cross-site")
    return foreign and request.headers.get("sec-fetch-dest") != "document"
