"""Stands in for the vendors' token endpoints, at which a sandboxed agent shows its placeholder.

Each agent then refreshes in its usual way, whenever it sees the need. Passing new tokens in through
its file would not do: Gemini CLI reads that only once.
"""

import asyncio
import json
import re
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from shiftboss_common.contracts.hosts import Host
from shiftboss_common.home import write_private
from shiftboss_runner.sandbox.agents import certificates, log_ins, settings
from shiftboss_runner.sandbox.agents.needs import Needs, Start
from shiftboss_runner.sandbox.agents.refreshes import NotRefreshed, Refreshes
from shiftboss_runner.sandbox.network import upstream
from shiftboss_runner.sandbox.spec import Grant, HttpRequest, HttpResponse, StandIn

_TRUSTED = "shiftboss-certificates.pem"
_REQUEST_SECONDS = 25  # To connect, and again to answer. After 60, Claude Code breaks the lock.
_RELAYED_HEADERS = ("content-type", "accept", "authorization", "location")
_REFUSAL = b'{"error": "A Shiftboss sandbox may only refresh its log-in at this host."}'


class TokenEndpoints:
    """Those of one sandbox."""

    def __init__(self, start: Start, proxies: Mapping[str, str]) -> None:
        self._start = start
        self._proxies = proxies
        self._certificates: list[Path] = []
        self._refreshes: list[Refreshes] = []
        self._expiries: dict[str, float] = {}
        # A thread finishes a refresh even if the run ends, and a spent token is not left unsaved.
        self._thread = ThreadPoolExecutor(1)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def lend(self, needs: Needs, own: Path) -> Grant:
        """Copy the log-ins into the run's own folder. This blocks."""
        for name in needs.log_in_files:
            path = needs.folder / name
            if self._start.trusts(path) and path.is_file() and (document := log_ins.read(path)):
                known = [one for one in needs.log_ins if one.file == name]
                for log_in in known:
                    if tokens := log_in.tokens_in(document):
                        given = tokens.get(log_in.access_field)
                        self._refreshes.append(Refreshes(log_in, needs.folder, given, self._send))
                self._expiries |= log_ins.withhold(document, known)
                write_private(own / name, json.dumps(document, indent=2).encode())
        if not self._refreshes:
            return Grant()
        named = [self._start.variables.get("NODE_EXTRA_CA_CERTS", ""), *needs.certificates]
        paths = (settings.path_in(self._start, word) for word in named)
        self._certificates = [path for path in paths if path and path.is_file()]
        by_host = {str(urlsplit(_asked_at(one)).hostname): one for one in self._refreshes}
        tls, certificate = certificates.self_signed(list(by_host), own.parent)
        (own / _TRUSTED).write_bytes(certificates.bundle(certificate, self._certificates))
        return Grant(
            variables={"NODE_EXTRA_CA_CERTS": str(needs.folder / _TRUSTED)},
            stand_ins={h: StandIn(tls, partial(self._answer, one)) for h, one in by_host.items()},
        )

    def problems(self) -> Iterator[str]:
        for one in self._refreshes:
            if one.failure:
                yield (
                    f"The log-in in {one.path} could not be refreshed: {one.failure}. If that"
                    " lasts, log in to the agent again."
                )
        for name, expiry in self._expiries.items():
            if expiry < time.time():
                yield (
                    f"The agent's log-in to {name} has expired, and cannot be refreshed in a"
                    " sandbox. If the task needs it, use it once in the agent outside Shiftboss,"
                    " give the agent an API key for it, or use --no-sandbox."
                )

    async def _answer(self, refreshes: Refreshes, request: HttpRequest) -> HttpResponse:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._thread, self._answer_in_thread, refreshes, request)

    def _answer_in_thread(self, refreshes: Refreshes, request: HttpRequest) -> HttpResponse:
        text = request.body.decode(errors="replace")
        asked = settings.parse_json(text) or dict(parse_qsl(text))
        is_ours = asked.get("refresh_token") == log_ins.PLACEHOLDER
        if is_ours and request.path == urlsplit(_asked_at(refreshes)).path:
            try:
                return HttpResponse(200, json.dumps(refreshes.answer(asked)).encode())
            except NotRefreshed as failure:
                return failure.response
        if re.fullmatch(refreshes.log_in.relayed, f"{request.method} {request.path}"):
            return self._send(refreshes.log_in.url, request)
        # Such as a request to revoke the access token, which can end the whole log-in.
        return HttpResponse(403, _REFUSAL)

    def _send(self, url: str, request: HttpRequest) -> HttpResponse:
        import httpx2  # It is slow to load, and most runs refresh nothing.

        trusted = httpx2.create_ssl_context()
        for path in filter(self._start.trusts, self._certificates):
            trusted.load_verify_locations(path)
        parts, proxy = urlsplit(url), None
        if via := upstream.for_host(Host(parts.hostname or ""), parts.scheme, self._proxies):
            scheme, tls = ("https", trusted) if via.uses_tls else ("http", None)
            proxy = httpx2.Proxy(f"{scheme}://{via.host}", ssl_context=tls, headers=via.headers)
        try:
            answer = httpx2.request(
                request.method,
                f"{parts.scheme}://{parts.netloc}{request.path}",
                headers=_relayed(request.headers) | {"user-agent": "shiftboss"},
                content=request.body,
                proxy=proxy,
                verify=trusted,
                timeout=_REQUEST_SECONDS,
                trust_env=False,
            )
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise ConnectionError(f"{url} could not be reached ({error})") from None
        return HttpResponse(answer.status_code, answer.content, _relayed(answer.headers))


def _relayed(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in _RELAYED_HEADERS if name in headers}


def _asked_at(refreshes: Refreshes) -> str:
    return refreshes.log_in.asked_at or refreshes.log_in.url
