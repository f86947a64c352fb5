"""The HTTP proxy through which a sandbox reaches the hosts that it may."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import h11
import psutil

from shiftboss_common.contracts import hosts
from shiftboss_common.contracts.hosts import Address, Host
from shiftboss_common.errors import InvalidArgument
from shiftboss_runner.sandbox.network import streams, upstream
from shiftboss_runner.sandbox.network.policy import Policy, Refused
from shiftboss_runner.sandbox.network.streams import Stream
from shiftboss_runner.sandbox.network.upstream import Upstream
from shiftboss_runner.sandbox.spec import HttpRequest, Request, StandIn

Headers = list[tuple[bytes, bytes]]

_CONNECT_SECONDS = 30
_NEXT_ADDRESS_SECONDS = 2  # For an address that stays silent, as IPv6 does on some networks.
_LOOKUP_THREADS = 8
_HOP_BY_HOP = (b"connection", b"keep-alive", b"upgrade", b"te", b"host")
_CLOSE = (b"Connection", b"close")


class Proxy:
    def __init__(self, request: Request, inherited: Mapping[str, str]) -> None:
        # An orchestrator chooses its tasks' variables, and could name a proxy that is its way out.
        given = request.task.env
        self._variables = {**inherited}
        self._variables |= {n: value for n, value in request.variables.items() if n not in given}
        # Slow lookups must not hold up the threads that the rest of the runner shares.
        self._lookups = ThreadPoolExecutor(_LOOKUP_THREADS)
        self._stand_ins = request.needs.stand_ins
        self.policy = Policy(request, self._resolve, _own_addresses)

    def close(self) -> None:
        self._lookups.shutdown(wait=False, cancel_futures=True)

    async def handle(self, stream: Stream) -> None:
        """Serve one request. A connection is never reused, so each request's host is checked."""
        client = _Peer(stream, h11.SERVER)
        try:
            if isinstance(request := await client.next_event(), h11.Request):
                await self._serve(client, request)
        except Refused as refusal:
            await client.fail(403, str(refusal))
        except (h11.ProtocolError, ValueError, InvalidArgument):
            await client.fail(400, "The Shiftboss sandbox's proxy takes CONNECT or an http:// URL")
        except OSError as error:
            why = error.strerror or str(error) or "timed out"
            await client.fail(502, f"The Shiftboss sandbox's proxy could not connect: {why}")

    async def _serve(self, client: "_Peer", request: h11.Request) -> None:
        is_tunnel = request.method == b"CONNECT"
        host, path = _target(request.target.decode(), is_tunnel=is_tunnel)
        if stand_in := self._stand_ins.get(host.name):
            if is_tunnel:
                await _answer_in_tunnel(client, stand_in)
            else:
                await _answer(client, request, path, stand_in)
            return
        addresses = await self._admit(client, host)
        via = upstream.for_host(host, "https" if is_tunnel else "http", self._variables)
        async with contextlib.AsyncExitStack() as connection:
            async with asyncio.timeout(_CONNECT_SECONDS):
                stream = await _connect(connection, host, addresses, via)
                early = await _tunnel_through(via, stream, host) if via and is_tunnel else b""
            if is_tunnel:
                await client.send(h11.Response(status_code=200, headers=[], reason=b"OK"))
                await client.stream.send(early)
                await stream.send(client.unread)
                await streams.splice(client.stream, stream)
            else:
                authority = str(Host(host.name) if host.port == 80 else host)
                target = f"http://{authority}{path}" if via else path
                headers = [(b"Host", authority.encode()), *_passed_on(request), _CLOSE]
                headers += via.headers if via else ()
                outgoing = h11.Request(method=request.method, target=target, headers=headers)
                await _exchange(client, _Peer(stream, h11.CLIENT), outgoing)

    async def _admit(self, client: "_Peer", host: Host) -> Sequence[Address]:
        """Ask the policy, for as long as the client waits."""
        if self.policy.allows(host):
            return await self.policy.admit(host)
        found: list[Address] = []

        async def admit() -> None:
            found.extend(await self.policy.admit(host))

        await streams.race(admit(), client.raise_when_gone())
        return found

    async def _resolve(self, host: Host) -> list[Address]:
        """Return a name's addresses. If it has none here, the user's own proxy may know it."""
        try:
            found = await asyncio.get_running_loop().run_in_executor(
                self._lookups, socket.getaddrinfo, host.name, None, 0, socket.SOCK_STREAM
            )
        except socket.gaierror:
            return []
        return _addresses(str(entry[4][0]) for entry in found)


class _Peer:
    """One side of an HTTP/1.1 exchange."""

    def __init__(self, stream: Stream, role: type[h11.CLIENT | h11.SERVER]) -> None:
        self.stream = stream
        self._http = h11.Connection(role, max_incomplete_event_size=streams.CHUNK_BYTES)
        self._has_sent = False

    @property
    def unread(self) -> bytes:
        return self._http.trailing_data[0]

    async def next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self.stream.receive())
        return event

    async def send(self, event: h11.Event) -> None:
        data = self._http.send(event)
        self._has_sent |= isinstance(event, h11.Response)
        await self.stream.send(data or b"")

    @contextlib.asynccontextmanager
    async def tunnel(self, tls: ssl.SSLContext) -> AsyncIterator["_Peer"]:
        """Accept a CONNECT, and yield the same client as it speaks inside TLS."""
        greeting = self._http.send(h11.Response(status_code=200, headers=[], reason=b"OK"))
        self._has_sent = True
        async with streams.as_tls_server(self.stream, greeting or b"", tls) as stream:
            yield _Peer(stream, h11.SERVER)

    async def raise_when_gone(self) -> None:
        """Keep what the peer sends meanwhile, up to a limit."""
        while len(self.unread) < streams.CHUNK_BYTES:
            if not (data := await self.stream.receive()):
                raise EOFError
            self._http.receive_data(data)
        await asyncio.Event().wait()

    async def fail(self, status: int, why: str) -> None:
        """Answer with an error. Many clients show only the status line of a failed CONNECT."""
        if not self._has_sent:
            text = ascii(why)[1:-1]
            head = f"Content-Type: text/plain\r\nContent-Length: {len(text) + 2}\r\n"
            answer = f"HTTP/1.1 {status} {text}\r\n{head}Connection: close\r\n\r\n{text}.\n"
            await self.stream.send(answer.encode())


def _target(text: str, *, is_tunnel: bool) -> tuple[Host, str]:
    """Return the host that a request is for, and the path on it."""
    url = urlsplit(f"//{text}" if is_tunnel else text)
    if not is_tunnel and url.scheme != "http":
        raise ValueError(text)
    host = hosts.parse(str(Host(url.hostname or "", url.port or (443 if is_tunnel else 80))))
    if host.is_wildcard:
        raise ValueError(text)
    path = text.partition("//")[2].removeprefix(url.netloc)
    return host, path if path.startswith("/") else f"/{path}"


async def _answer_in_tunnel(client: _Peer, stand_in: StandIn) -> None:
    async with client.tunnel(stand_in.tls) as inner:
        if isinstance(request := await inner.next_event(), h11.Request):
            await _answer(inner, request, request.target.decode(), stand_in)


async def _answer(client: _Peer, request: h11.Request, path: str, stand_in: StandIn) -> None:
    body = b""
    while isinstance(event := await client.next_event(), h11.Data):
        if len(body := body + event.data) > streams.CHUNK_BYTES:
            await client.fail(413, "The request is too large")
            return
    given = {name.decode(): value.decode() for name, value in request.headers}
    answer = await stand_in.answer(HttpRequest(request.method.decode(), path, given, body))
    headers = [*answer.headers.items(), ("content-length", str(len(answer.body)))]
    headers.append(("connection", "close"))
    await client.send(h11.Response(status_code=answer.status, headers=headers))
    await client.send(h11.Data(data=answer.body))
    await client.stream.receive()  # Closing first could drop what TLS has yet to write.


async def _connect(
    stack: contextlib.AsyncExitStack, host: Host, addresses: Sequence[Address], via: Upstream | None
) -> Stream:
    if via:
        opening = streams.opened(host=via.host.name, port=via.host.port, ssl=via.uses_tls or None)
        return await stack.enter_async_context(opening)
    error: OSError = ConnectionError(f"no address was found for {host.name}")
    # An address that was only slow gets the rest of the time, once all have had their turn.
    attempts: list[tuple[Address, float | None]] = [(a, _NEXT_ADDRESS_SECONDS) for a in addresses]
    for address, seconds in attempts:
        try:
            async with asyncio.timeout(seconds if len(addresses) > 1 else None):
                opening = streams.opened(host=str(address), port=host.port)
                return await stack.enter_async_context(opening)
        except OSError as failure:
            error = failure
            if seconds and isinstance(failure, TimeoutError):
                attempts.append((address, None))
    raise error


async def _tunnel_through(via: Upstream, stream: Stream, host: Host) -> bytes:
    """Open a tunnel through the user's own proxy. Return what the host has sent already."""
    proxy = _Peer(stream, h11.CLIENT)
    headers = [(b"Host", str(host).encode()), *via.headers]
    await proxy.send(h11.Request(method="CONNECT", target=str(host), headers=headers))
    await proxy.send(h11.EndOfMessage())
    status = (await _response(proxy)).status_code
    if status // 100 != 2:
        raise ConnectionError(f"the proxy at {via.host} answered {status}")
    return proxy.unread


async def _exchange(client: _Peer, server: _Peer, request: h11.Request) -> None:
    """Pass on one request and its response. A server may answer before it has the whole body."""

    async def upload() -> None:
        with contextlib.suppress(ConnectionError):
            await _pass_body(client, server)
        await client.raise_when_gone()

    async def download() -> None:
        response = await _response(server, client)
        headers = [*_passed_on(response), _CLOSE]
        status, reason = response.status_code, response.reason
        await client.send(h11.Response(status_code=status, headers=headers, reason=reason))
        await _pass_body(server, client)

    await server.send(request)
    await streams.race(download(), upload())


async def _response(server: _Peer, client: _Peer | None = None) -> h11.Response:
    try:
        while isinstance(event := await server.next_event(), h11.InformationalResponse):
            if client and event.status_code == 100:
                await client.send(h11.InformationalResponse(status_code=100, headers=[]))
    except h11.RemoteProtocolError:
        event = None
    if not isinstance(event, h11.Response):
        raise ConnectionError("the server sent no HTTP response")
    return event


async def _pass_body(source: _Peer, sink: _Peer) -> None:
    while isinstance(event := await source.next_event(), h11.Data):
        await sink.send(h11.Data(data=event.data))
    await sink.send(h11.EndOfMessage())


def _passed_on(message: h11.Request | h11.Response) -> Headers:
    dropped = set(_HOP_BY_HOP)
    # With both, the next proxy could take a part of the body for another request, to any host.
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped.add(b"content-length")
    return [
        (name, value)
        for name, value in message.headers.raw_items()
        if not (name.lower() in dropped or name.lower().startswith(b"proxy-"))
    ]


def _own_addresses() -> list[Address]:
    interfaces = psutil.net_if_addrs().values()
    return _addresses(entry.address for entries in interfaces for entry in entries)


def _addresses(texts: Iterable[str]) -> list[Address]:
    found = (hosts.address_of(text.partition("%")[0]) for text in texts)
    return list(dict.fromkeys(filter(None, found)))
