"""Refreshes the user's log-in outside the sandbox, when an agent inside asks for a new token.

A refresh token works once, and a vendor that sees it twice may end the log-in. So one refresh runs
at a time, and an agent that asks after another's gets that one's access token.
"""

import contextlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from shiftboss_common.text.units import KIB
from shiftboss_runner.sandbox.agents import log_ins, settings
from shiftboss_runner.sandbox.agents.locks import locked
from shiftboss_runner.sandbox.agents.log_ins import LogIn, Table
from shiftboss_runner.sandbox.spec import HttpRequest, HttpResponse

# Claude Code's own lock, which is a folder, so that those outside a sandbox take turns too.
LOCK = ".oauth_refresh.lock"
_STALE_SECONDS = 60  # As in Claude Code.
_POLL_SECONDS = 0.1
_EXPIRING_SECONDS = 360  # The agents ask up to five minutes early.
# How long a sandbox waits between requests to the vendor, if its token is expiring and if not. An
# agent also asks when the vendor refuses a token, which the runner cannot check.
_RETRY_SECONDS = 60
_EARLY_SECONDS = 600
_SPARE_BYTES = 64 * KIB

# This sends a request to the host of a URL, or raises OSError.
Send = Callable[[str, HttpRequest], HttpResponse]


class NotRefreshed(Exception):
    """The agent gets the status and the body, from which it tells whether to try again."""

    def __init__(self, why: str, status: int = 503, body: bytes = b"") -> None:
        super().__init__(why)
        self.response = HttpResponse(status, body or json.dumps({"error": why}).encode())


class Refreshes:
    """Gets access tokens of one log-in for one sandbox. This blocks."""

    def __init__(self, log_in: LogIn, folder: Path, given: object, send: Send) -> None:
        self.log_in = log_in
        self.path = folder / log_in.file
        self.failure: NotRefreshed | None = None
        self._given = given  # The access token that the sandbox has.
        self._send = send
        self._tried_at = float("-inf")

    def answer(self, asked: Mapping[str, object]) -> Table:
        """Return the answer to an agent's request for a token, or raise `NotRefreshed`."""
        try:
            tokens = self._tokens()
            if self._is_due(tokens):
                with _turn(self.path.parent):
                    if self._is_due(tokens := self._tokens()):
                        self._tried_at = time.monotonic()
                        tokens = self._refresh(tokens, asked)
                        self.failure = None
            if self.failure and not self._is_better(tokens):
                raise self.failure.with_traceback(None)
        except (NotRefreshed, OSError) as error:
            self.failure = error if isinstance(error, NotRefreshed) else NotRefreshed(str(error))
            raise self.failure from None
        if self._is_better(tokens):  # Or an agent that asks twice would have this one replaced.
            self._tried_at = time.monotonic()
        self.failure, self._given = None, tokens[self.log_in.access_field]
        return self.log_in.answer_from(tokens)

    def _tokens(self) -> Table:
        if not (tokens := self.log_in.tokens_in(log_ins.read(self.path))):
            raise NotRefreshed("you have logged out", 401)
        return tokens

    def _is_better(self, tokens: Table) -> bool:
        is_new = tokens.get(self.log_in.access_field) != self._given
        return is_new and not self._is_expiring(tokens)

    def _is_expiring(self, tokens: Table) -> bool:
        return self.log_in.seconds_left(tokens) < _EXPIRING_SECONDS

    def _is_due(self, tokens: Table) -> bool:
        wait = _RETRY_SECONDS if self._is_expiring(tokens) else _EARLY_SECONDS
        return not self._is_better(tokens) and time.monotonic() - self._tried_at >= wait

    def _refresh(self, tokens: Table, asked: Mapping[str, object]) -> Table:
        log_in, path = self.log_in, self.path.resolve()
        spent = tokens[log_in.refresh_field]
        with _reserved(path) as save:
            answer = self._ask_vendor(str(spent), asked)
            document = log_ins.read(path)
            # Else the user has logged out or in meanwhile, and that counts.
            if log_in.tokens_in(document).get(log_in.refresh_field) == spent:
                log_in.store(document, answer)
                save(json.dumps(document, indent=2).encode())
        return self._tokens()

    def _ask_vendor(self, refresh_token: str, asked: Mapping[str, object]) -> Table:
        log_in = self.log_in
        fields = {name: str(asked.get(name, "")) for name in log_in.agents_parameters}
        fields |= {**log_in.parameters, "grant_type": "refresh_token"}
        fields["refresh_token"] = refresh_token
        kind, text = "x-www-form-urlencoded", urlencode(fields)
        if log_in.sends_json:
            kind, text = "json", json.dumps(fields)
        headers = {"content-type": f"application/{kind}", "accept": "application/json"}
        request = HttpRequest("POST", urlsplit(log_in.url).path, headers, text.encode())
        response = self._send(log_in.url, request)
        status, body = response.status, response.body
        if status != 200:
            # An error may quote the token.
            body = body.replace(refresh_token.encode(), log_ins.PLACEHOLDER.encode())
            why = f"{log_in.url} answered {status}"
            raise NotRefreshed(why, status, body) if status >= 400 else NotRefreshed(why)
        if not log_ins.is_token((answer := settings.parse_json(body)).get("access_token")):
            raise NotRefreshed(f"{log_in.url} answered with no token")
        return answer


@contextlib.contextmanager
def _reserved(path: Path) -> Iterator[Callable[[bytes], None]]:
    """Yield a function that replaces a file at once.

    Its space is taken first, so that a full disk fails a refresh before the token is spent.
    """
    descriptor, draft = tempfile.mkstemp(prefix=".shiftboss-", dir=path.parent)

    def write(content: bytes) -> None:
        file.seek(0)
        file.write(content)
        file.truncate()
        os.fsync(descriptor)

    def save(content: bytes) -> None:
        write(content)
        try:
            Path(draft).replace(path)
        except OSError:  # It is a mount of its own, and the old token is spent by now.
            with path.open("r+b") as original:
                original.write(content)
                original.truncate()

    try:
        with os.fdopen(descriptor, "wb") as file:
            write(os.urandom(path.stat().st_size + _SPARE_BYTES))
            yield save
    finally:
        Path(draft).unlink(missing_ok=True)


@contextlib.contextmanager
def _turn(folder: Path) -> Iterator[None]:
    lock = folder / LOCK
    with locked(folder):  # Or two could find it stale, and one remove the other's new lock.
        while True:
            with contextlib.suppress(FileNotFoundError):
                if abs(time.time() - lock.stat().st_mtime) > _STALE_SECONDS:
                    lock.rmdir()
            with contextlib.suppress(FileExistsError):
                lock.mkdir()
                break
            time.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                lock.rmdir()
