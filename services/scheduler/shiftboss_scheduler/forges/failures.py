"""How a failed request to a forge is told to the user. A library's message may hold a secret."""

import contextlib
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

from pydantic import BaseModel, ValidationError

from shiftboss_common.text.plain import one_line
from shiftboss_scheduler.forges.contract import ForgeError

# GitHub's limits last an hour at most, so a longer wait is a mistake.
LONGEST_LIMIT_SECONDS = 3600


class _Detail(BaseModel):
    message: str = ""
    field: str = ""
    code: str = ""


class _Explanation(BaseModel):
    message: str
    errors: list[_Detail | str] | None = None


def down(host: str, cause: str, status: int = 0) -> ForgeError:
    return ForgeError(f"{host} is not available: {cause}.", reason="FORGE_DOWN", http_status=status)


def nonsense(host: str, what: str, status: int = 0) -> ForgeError:
    return down(host, f"it answered with {what}; check the forge's address and any proxy", status)


def wrong_shape(host: str, error: ValidationError) -> ForgeError:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return nonsense(host, "something other than JSON")
    place = ".".join(part for part in first["loc"] if isinstance(part, str))
    return nonsense(host, f"JSON of the wrong shape{f' at {place}' if place else ''}")


def elsewhere(host: str) -> ForgeError:
    return nonsense(host, "a link to another address, which is not followed")


def storage(host: str, cause: str) -> ForgeError:
    """It is not FORGE_DOWN, since a firewall may block that other host for good."""
    message = f"The storage of {host} is not available: {cause}."
    return ForgeError(message, reason="FORGE_REFUSED")


def too_long(host: str) -> ForgeError:
    message = f"{host} has more to read here than Shiftboss takes. Read it on the forge."
    return ForgeError(message, reason="FORGE_REFUSED")


def malformed_token(host: str) -> ForgeError:
    message = f"The token for {host} has a space or another character that no token has."
    return ForgeError(f"{message} Give it again.", reason="FORGE_TOKEN")


def limited(host: str, end: datetime) -> ForgeError:
    message = f"The rate limit of {host} is reached. Try again after {end:%H:%M:%S} UTC."
    return ForgeError(message, reason="FORGE_LIMITED", retry_time=end)


def refusal(host: str, status: int, said: str | None) -> ForgeError:
    """`said` is the forge's explanation. Without one, the answer may well be a proxy's."""
    if status == 401:
        reason, message = "FORGE_TOKEN", "rejected the token. Log in again, or give a new token."
    elif status >= 500 or status == 408:
        return down(host, f"it answered {status}; try again later", status)
    elif said is None or status < 400:
        return nonsense(host, f"status {status} and no explanation", status)
    elif status in (404, 410):
        reason = "FORGE_NOT_FOUND"
        message = "did not find it. Check the name or number, and that the token may read it."
    else:
        reason = "FORGE_REFUSED"
        way_out = " Check what the token may do." if status == 403 else ""
        message = f"refused: {said.rstrip('.') or status}.{way_out}"
    return ForgeError(f"{host} {message}", reason=reason, http_status=status)


def explanation(content: bytes | bytearray, token: str) -> str | None:
    try:
        found = _Explanation.model_validate_json(content)
    except ValidationError:
        return None
    details = [
        detail if isinstance(detail, str) else detail.message or f"{detail.field} {detail.code}"
        for detail in found.errors or ()
    ]
    # Masked after cleaning, which can join a token's parts, and before cutting, which splits it.
    said = one_line(": ".join([found.message, *details]), len(content) + 1)
    return one_line(said.replace(token, "***") if token else said, 300)


def is_limit(status: int, headers: Mapping[str, str], said: str | None) -> bool:
    return status == 429 or (
        status == 403
        and (
            "retry-after" in headers
            or headers.get("x-ratelimit-remaining") == "0"
            or "rate limit" in (said or "").lower()
        )
    )


def limit_end(headers: Mapping[str, str], now: datetime, earlier_limits: int) -> datetime:
    """Return when to try again, in the order of GitHub's advice."""
    seconds = 60.0 * 2 ** min(earlier_limits, 6)
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        # The forge's times are by its own clock.
        forge_now = _seconds(headers["date"]) if "date" in headers else now.timestamp()
        if after := headers.get("retry-after"):
            seconds = int(after) if after.isdecimal() else _seconds(after) - forge_now
        elif headers["x-ratelimit-remaining"] == "0":
            seconds = int(headers["x-ratelimit-reset"]) - forge_now
    return now + timedelta(seconds=min(max(seconds, 1), LONGEST_LIMIT_SECONDS))


def _seconds(http_date: str) -> float:
    return parsedate_to_datetime(http_date).replace(tzinfo=UTC).timestamp()
