"""The proxy's HTTP, as spoken on its socket."""

import asyncio
import base64
import contextlib
import os
import socket

import pytest

from shiftboss.scheduler.v1.sandbox_pb2 import SandboxAllowances
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_runner.sandbox.network import streams
from shiftboss_runner.sandbox.network.proxy import Proxy
from shiftboss_runner.sandbox.spec import Grant, Request
from tests.sandbox.servers import resolve_to_loopback, web_server


@pytest.fixture
async def web():
    async with web_server() as web:
        web.host = f"localhost:{web.port}"
        yield web


@pytest.fixture
async def proxy(tmp_path, monkeypatch):
    """`proxy(hosts)` starts one, and returns a function that sends bytes and reads to the end."""
    resolve_to_loopback(monkeypatch)

    def start(hosts, inherited=None, given=None):
        task, needs = Task(env=given), Grant(hosts=hosts)
        request = Request(task, *[tmp_path] * 4, given or {}, "", SandboxAllowances(), needs)
        served = stack.enter_context(contextlib.closing(Proxy(request, inherited or {})))
        listening = socket.create_server(("127.0.0.1", 0))
        stack.callback(streams.Listener(listening, served.handle).close)

        async def send(data):
            reader, writer = await asyncio.open_connection(*listening.getsockname())
            with contextlib.closing(writer):
                writer.write(data.encode("latin-1"))
                return (await reader.read()).decode("latin-1")

        return send

    with contextlib.ExitStack() as stack:
        yield start


def post(url, body="", *headers):
    lines = [f"POST {url} HTTP/1.1", "Host: other.test", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", body])


def connect(host):
    return f"CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n\r\n"


async def test_a_large_body_passes_whole_both_ways(proxy, web):
    send, body = proxy([web.host]), os.urandom(3_000_000).decode("latin-1")

    plain = await send(post(f"http://{web.host}?q=a//b", body, "Proxy-Authorization: x"))
    tunnelled = await send(connect(web.host) + post("/path", body))

    assert plain.endswith(f"\r\n\r\nPOST /?q=a//b{body}\n")
    assert tunnelled.endswith(f"\r\n\r\nPOST /path{body}\n")
    assert dict(web.requests[0].headers) == {
        b"host": web.host.encode(),
        b"content-length": b"3000000",
        b"connection": b"close",
    }


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ("nonsense\r\n\r\n", 400),
        (post("/no/host"), 400),
        (post("ftp://a.test/"), 400),
        (connect("*.a.test:443"), 400),
        (connect("a.test:99999"), 400),
        (connect("b.test:443"), 403),
        (post("http://a.test@b.test/"), 403),
    ],
)
async def test_a_bad_request_gets_an_error(proxy, request_, status):
    assert (await proxy(["*.a.test", "a.test"])(request_)).startswith(f"HTTP/1.1 {status} ")


async def test_a_server_that_is_down_is_told_from_one_that_is_blocked(proxy):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"

        assert (await proxy([host])(connect(host))).startswith("HTTP/1.1 502 ")


async def test_a_server_learns_that_its_client_has_left(proxy):
    accepted = asyncio.Queue()
    server = await asyncio.start_server(lambda *pair: accepted.put_nowait(pair), "127.0.0.1", 0)
    async with server:
        host = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        client = asyncio.create_task(proxy([host])(post(f"http://{host}/")))
        reader, writer = await accepted.get()
        await reader.readuntil(b"\r\n\r\n")

        client.cancel()

        with contextlib.closing(writer):
            assert await reader.read() == b""


async def test_the_users_own_proxy_carries_only_what_is_allowed(proxy, web):
    url = f"http://me:p%40ss@{web.host}"
    send = proxy(["a.test:80", "a.test:443"], {"HTTPS_PROXY": url, "http_proxy": url})
    smuggled = post("http://b.test/")

    assert (await send(connect("a.test:443") + post("/in"))).endswith("POST /in\n")
    assert (await send(post("http://a.test/x") + smuggled)).endswith("POST http://a.test/x\n")
    both = post("http://a.test/y", "0\r\n\r\n", "Transfer-Encoding: chunked")
    assert (await send(both)).endswith("POST http://a.test/y\n")
    assert (await send(smuggled)).startswith("HTTP/1.1 403 ")

    seen = {request.target: dict(request.headers) for request in web.requests}
    assert list(seen) == [b"a.test:443", b"/in", b"http://a.test/x", b"http://a.test/y"]
    assert seen[b"a.test:443"][b"proxy-authorization"] == b"Basic " + base64.b64encode(b"me:p@ss")
    assert b"content-length" not in seen[b"http://a.test/y"]


async def test_a_tasks_own_variables_cannot_choose_the_way_out(proxy, web):
    async with web_server() as wanted:
        host = f"a.test:{wanted.port}"
        send = proxy([host], given={"http_proxy": f"http://{web.host}"})

        assert (await send(post(f"http://{host}/x"))).endswith("POST /x\n")
    assert not web.requests
