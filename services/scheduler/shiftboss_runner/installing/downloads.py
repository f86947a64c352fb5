"""Downloads a URL within a size limit, over TLS unless it is on this machine."""

from collections.abc import Callable
from urllib.parse import urlsplit

from shiftboss_common.contracts.hosts import Host
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.text.network_errors import network_cause
from shiftboss_common.text.plain import one_line
from shiftboss_common.text.units import format_size

_SILENT_SECONDS = 30


def is_safe(url: str) -> bool:
    """Return whether nobody on the network can change what a URL gives."""
    try:
        parts = urlsplit(url)
        return parts.scheme == "https" or (
            parts.scheme == "http" and Host(parts.hostname or "").is_loopback
        )
    except ValueError:
        return False


def download(url: str, write: Callable[[bytes], object], max_bytes: int) -> None:
    import httpx2  # It is slow to load, and our own table needs none of this.

    def refusal(cause: str) -> FailedPrecondition:
        return FailedPrecondition(f"{one_line(url, 300)} was not downloaded: {cause}.")

    def check(request: httpx2.Request) -> None:  # Also called for each redirect.
        is_downgrade = url.startswith("https:") and request.url.scheme != "https"
        if is_downgrade or not is_safe(str(request.url)):
            raise refusal("it does not use https throughout, so anyone on the way could change it")

    hooks = {"request": [check]}
    try:
        with (
            httpx2.Client(follow_redirects=True, timeout=_SILENT_SECONDS, event_hooks=hooks) as web,
            web.stream("GET", url) as answer,
        ):
            if not answer.is_success:
                raise refusal(f"its server answered {answer.status_code}; try again later")
            size = 0
            for chunk in answer.iter_bytes():
                if (size := size + len(chunk)) > max_bytes:
                    raise refusal(f"it is larger than {format_size(max_bytes)}")
                write(chunk)
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise refusal(network_cause(error)) from None
