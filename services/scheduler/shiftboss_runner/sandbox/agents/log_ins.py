"""The agents' log-in files, and the copies of them that a sandbox gets.

A copy has access tokens but no refresh token, since whoever spends that can end the user's log-in.
Nothing ever reads a copy back.
"""

import base64
import contextlib
import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

PLACEHOLDER = "kept-outside-the-shiftboss-sandbox"

_REFRESH_FIELDS = ("refreshToken", "idpRefreshToken", "refresh_token", "refresh")
_EXPIRY_FIELDS = ("expiresAt", "expiry_date", "expires")
_MAX_EPOCH_SECONDS = 10**11  # A later time is in milliseconds, as most are.
_USUAL_SECONDS = 3600
_READ_ATTEMPTS = 10
_READ_AGAIN_SECONDS = 0.05

Table = dict[str, Any]


@dataclass(frozen=True)
class LogIn:
    """A log-in that the runner can refresh: where its tokens are, and how the agent would ask."""

    file: str  # In the agent's folder.
    key: str  # Of the file's table that has the tokens, or "" if they are at its top.
    access_field: str
    refresh_field: str
    expiry_field: str  # In milliseconds. With "", only the access token says when it expires.
    url: str
    parameters: Mapping[str, str]
    sends_json: bool = False  # Else a form.
    asked_at: str = ""  # The URL that the agent asks inside, if that is another.
    agents_parameters: Sequence[str] = ()  # Taken from the agent's own request.
    # A pattern for the method and path of other requests to that host, which the runner passes on.
    relayed: str = ""

    def tokens_in(self, document: Table) -> Table:
        """Return the table with the tokens, or an empty one if they cannot be refreshed."""
        tokens = document.get(self.key) if self.key else document
        return tokens if isinstance(tokens, dict) and tokens.get(self.refresh_field) else {}

    def seconds_left(self, tokens: Table) -> float:
        if not tokens.get(self.access_field):
            return 0
        if self.expiry_field:
            return _seconds_until(tokens.get(self.expiry_field), 1000)
        return _seconds_until(_claims(tokens[self.access_field]).get("exp"), 1)

    def store(self, document: Table, answer: Table) -> None:
        """Put the vendor's answer into the file's content, as the agent would."""
        tokens, now = self.tokens_in(document), time.time()
        tokens[self.access_field] = answer["access_token"]
        if is_token(answer.get("refresh_token")):
            tokens[self.refresh_field] = answer["refresh_token"]
        if self.expiry_field:
            seconds = _number(answer.get("expires_in")) or _USUAL_SECONDS
            tokens[self.expiry_field] = int((now + seconds) * 1000)
        seconds = _number(answer.get("refresh_token_expires_in"))
        if seconds and "refreshTokenExpiresAt" in tokens:
            tokens["refreshTokenExpiresAt"] = int((now + seconds) * 1000)
        if "id_token" in tokens and _claims(answer.get("id_token")):
            tokens["id_token"] = answer["id_token"]
        if "last_refresh" in document:
            document["last_refresh"] = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"

    def answer_from(self, tokens: Table) -> Table:
        """Return what the token endpoint answers inside."""
        answer = {"access_token": tokens[self.access_field], "refresh_token": PLACEHOLDER}
        answer |= {"token_type": "Bearer", "expires_in": max(1, int(self.seconds_left(tokens)))}
        answer |= {name: tokens[name] for name in ("id_token", "scope") if name in tokens}
        return answer | {name: value for name, value in self.parameters.items() if name == "scope"}


def read(path: Path) -> Table:
    """Return a log-in file's content, or nothing. This may block."""
    for _ in range(_READ_ATTEMPTS):
        try:
            document = json.loads(path.read_bytes())
        except FileNotFoundError:
            break
        except ValueError:  # Codex and OpenCode write theirs in place.
            time.sleep(_READ_AGAIN_SECONDS)
        else:
            return document if isinstance(document, dict) else {}
    return {}


def withhold(document: Table, refreshed: Sequence[LogIn]) -> dict[str, float]:
    """Take out every refresh token. Return when each log-in expires that nobody will refresh."""
    known = [log_in.tokens_in(document) for log_in in refreshed]
    expiries = {}
    for name, tokens in _tables(document, ""):
        # Copilot's "refresh" is the key that each request needs, and is never spent.
        if name.startswith("github-copilot"):
            continue
        is_known = any(tokens is one for one in known)
        for field in filter(tokens.get, _REFRESH_FIELDS):
            tokens[field] = PLACEHOLDER if is_known else ""
            if not is_known and (expiry := max(_number(tokens.get(f)) for f in _EXPIRY_FIELDS)):
                expiries[name] = expiry / 1000 if expiry > _MAX_EPOCH_SECONDS else expiry
    return expiries


def is_token(value: object) -> bool:
    return isinstance(value, str) and bool(value)


def _tables(value: object, name: str) -> Iterator[tuple[str, Table]]:
    """Yield each table in a document, with the name of its provider or MCP server."""
    if isinstance(value, dict):
        yield name, value
        for key, inner in value.items():
            yield from _tables(inner, name if key == "tokens" else key.partition("|")[0])
    elif isinstance(value, list):
        for inner in value:
            yield from _tables(inner, name)


def _seconds_until(expiry: object, per_second: int) -> float:
    return _number(expiry) / per_second - time.time() if _number(expiry) else _USUAL_SECONDS


def _number(value: object) -> float:
    return value if isinstance(value, int | float) and math.isfinite(value) else 0


def _claims(token: object) -> Table:
    """Return what a JSON web token says, or nothing."""
    with contextlib.suppress(ValueError, TypeError):
        _, payload, _ = str(token).split(".")
        return dict(json.loads(base64.urlsafe_b64decode(f"{payload}==")))
    return {}
