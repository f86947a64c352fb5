"""The HTTP layer under the forges' clients, against servers that misbehave."""

import asyncio
import gzip
import itertools
import json
import logging
import ssl
import subprocess
import traceback
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

import pytest

from shiftboss_scheduler.forges import http
from shiftboss_scheduler.forges.contract import ForgeError
from tests.support.forges.serving import Reply, Server

TOKEN = "the-secret-token"


@pytest.fixture
def serve():
    servers = []

    def serve(answer, tls=None):
        servers.append(Server(answer if callable(answer) else lambda _: answer, tls))
        return servers[-1]

    yield serve

    for server in servers:
        server.close()


@pytest.fixture
async def connect(clock):
    apis = []

    def connect(address, token=TOKEN, **options):
        apis.append(http.Api(f"{address}/api", token, clock, **options))
        return apis[-1]

    yield connect

    for api in apis:
        await api.aclose()


def as_json(value, status=200, **headers):
    named = {name.replace("_", "-"): text for name, text in headers.items()}
    return Reply(status, json.dumps(value).encode(), named)


def page_of(request):
    return int(dict(parse_qsl(urlsplit(request.target).query)).get("page", 1))


def paged(entries, request):
    page = page_of(request)
    link = {"link": f'<?page={page + 1}>; rel="next"'} if len(entries) > 2 * page else {}
    return as_json(entries[2 * page - 2 : 2 * page], **link)


async def failure(call):
    with pytest.raises(ForgeError) as raised:
        await call
    assert TOKEN not in "".join(traceback.format_exception(raised.value))
    return raised.value


@pytest.mark.parametrize(
    ("reply", "reason", "words"),
    [
        (as_json({"message": "Bad"}, 401), "FORGE_TOKEN", "rejected the token"),
        (as_json({"message": "Gone"}, 410), "FORGE_NOT_FOUND", "did not find"),
        (as_json({"message": f"No\x1b[2J {TOKEN}"}, 403), "FORGE_REFUSED", "refused: No ***."),
        (as_json({"message": "x" * 295 + TOKEN}, 422), "FORGE_REFUSED", "x***"),
        (as_json({"message": "No", "errors": [{"message": "Why"}]}, 422), "FORGE_REFUSED", "Why"),
        (Reply(404, b"<h1>A proxy's page</h1>"), "FORGE_DOWN", "status 404"),
        (Reply(502), "FORGE_DOWN", "answered 502"),
        (Reply(304), "FORGE_DOWN", "status 304"),
        (Reply(200, b"<h1>Log in</h1>"), "FORGE_DOWN", "other than JSON"),
        (Reply(200, b"[" * 100_000), "FORGE_DOWN", "other than JSON"),
        (as_json([TOKEN]), "FORGE_DOWN", "wrong shape"),
        (Reply(200, b"[1]", {"content-length": 9}), "FORGE_DOWN", "request failed"),
        (Reply(200, b"[1]", {"content-encoding": "gzip"}), "FORGE_DOWN", "request failed"),
        (Reply(307, headers={"location": "/again"}), "FORGE_DOWN", "endless redirects"),
        (as_json([1], link='<http://a:b>; rel="next"'), "FORGE_DOWN", "no address"),
        (None, "FORGE_DOWN", "request failed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_answer_is_told_with_its_cause(serve, connect, reply, reason, words):
    error = await failure(connect(serve(reply).address).get_linked("/list", int))

    assert error.reason == reason
    assert words in str(error)


async def test_the_last_failure_stays_until_the_forge_answers(serve, connect):
    replies = [Reply(503), as_json({"message": "No"}, 404), Reply(503), as_json(1)]
    api = connect(serve(lambda _: replies.pop(0)).address)
    seen = []
    for _ in range(4):
        await asyncio.gather(api.get("/x", int), return_exceptions=True)
        seen.append(api.failure and api.failure.reason)

    assert seen == ["FORGE_DOWN", None, "FORGE_DOWN", None]


async def test_a_closed_port_is_named_as_the_cause(connect):
    server = Server(None)
    server.close()

    assert "Connection refused" in str(await failure(connect(server.address).get("/x", int)))


@pytest.mark.parametrize("end", ["\n", " x", "é"])
async def test_a_malformed_token_is_not_sent(serve, connect, end):
    server = serve(as_json(1))

    error = await failure(connect(server.address, TOKEN + end).get("/x", int))

    assert (error.reason, server.requests) == ("FORGE_TOKEN", [])


@pytest.mark.parametrize("start", [b"", b"[1"], ids=["silent", "dripping"])
async def test_a_slow_answer_meets_the_deadline(serve, connect, monkeypatch, start):
    def drip():
        yield start
        while not server.closing.wait(0.01):
            yield start and b" "

    server = serve(Reply(body=drip()))
    monkeypatch.setattr(http, "DEADLINE_SECONDS", 0.1)

    assert "took more than" in str(await failure(connect(server.address).get("/x", list[int])))


@pytest.mark.parametrize(
    "reply",
    [
        Reply(200, itertools.repeat(b" " * 65536)),
        Reply(403, itertools.repeat(b" " * 65536)),
        Reply(200, gzip.compress(b" " * (2 << 20)), {"content-encoding": "gzip"}),
    ],
    ids=["endless", "an endless error", "compressed"],
)
async def test_a_huge_answer_is_cut_off(serve, connect, monkeypatch, reply):
    monkeypatch.setattr(http, "MAX_BYTES", 1 << 20)

    assert "more than 1" in str(await failure(connect(serve(reply).address).get("/x", int)))


@pytest.mark.parametrize("method", ["get_linked", "get_numbered"])
async def test_a_list_is_whole_or_an_error(serve, connect, monkeypatch, method):
    monkeypatch.setattr(http, "MAX_PAGES", 3)
    entries, broken_page = [1, 2, 3, 4, 5, 6], 0
    server = serve(lambda r: Reply(503) if page_of(r) == broken_page else paged(entries, r))
    read = getattr(connect(server.address), method)
    assert await read("/list", int) == entries

    entries.append(7)
    assert (await failure(read("/list", int))).reason == "FORGE_REFUSED"

    broken_page = 2
    assert (await failure(read("/list", int))).reason == "FORGE_DOWN"


async def test_a_list_that_shifts_between_pages_loses_nothing(serve, connect):
    entries = [1, 2, 3, 4, 5]

    def answer(request):
        if page_of(request) == 2 and 1 in entries:
            entries.remove(1)
        return paged(entries, request)

    assert await connect(serve(answer).address).get_linked("/list", int) == [2, 3, 4, 5]


async def test_the_cache_keeps_what_was_used_last(serve, connect, monkeypatch):
    def answer(request):
        if request.headers.get("if-none-match") == request.target:
            return Reply(304)
        return as_json(request.target * 1000, etag=request.target)

    monkeypatch.setattr(http, "CACHE_BYTES", 16_000)  # Room for two.
    server = serve(answer)
    api = connect(server.address)

    for name in "abacab":
        assert await api.get(f"/{name}", str) == f"/api/{name}" * 1000

    assert [request.status for request in server.requests] == [200, 200, 304, 200, 304, 200]


@pytest.mark.parametrize("by", ["location", "link"])
async def test_no_call_goes_on_to_another_address(serve, connect, by):
    other = serve(as_json([2]))
    replies = {
        "location": Reply(307, headers={"location": other.address}),
        "link": as_json([1], link=f'<{other.address}>; rel="next"'),
    }

    error = await failure(connect(serve(replies[by]).address).get_linked("/list", int))

    assert "another address" in str(error)
    assert other.requests == []


async def test_a_log_is_followed_with_no_secret_sent_or_logged(serve, connect, caplog):
    def answer(request):
        if request.target == "/back":
            return Reply(body="the é end".encode())
        return Reply(302, headers={"location": f"{other.address}/?signed", "set-cookie": "a=b"})

    caplog.set_level(logging.DEBUG)
    server = serve(answer)
    other = serve(Reply(302, headers={"location": f"{server.address}/back"}))

    assert await connect(server.address).text_end("/log", 5) == "é end"

    first, back = server.requests
    assert first.headers["authorization"] == f"Bearer {TOKEN}"
    assert not {"authorization", "cookie"} & {*other.requests[0].headers, *back.headers}
    assert TOKEN not in caplog.text and "signed" not in caplog.text


async def test_a_logs_storage_that_fails_is_not_the_forges_failure(serve, connect):
    api = connect(serve(Reply(302, headers={"location": serve(None).address})).address)

    assert (await failure(api.text_end("/log", 5))).reason == "FORGE_REFUSED"
    assert api.failure is None


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"retry_after": "7"}, 7),
        (403, {"retry_after": "Mon, 02 Mar 2026 22:00:09 GMT"}, 9),
        (429, {"retry_after": "9" * 400}, 3600),
        (429, {"retry_after": "soon"}, 60),
        (403, {}, 60),
        pytest.param(
            403,
            {"x_ratelimit_remaining": "0", "x_ratelimit_reset": "90"}
            | {"date": "Thu, 01 Jan 1970 00:00:00 GMT"},
            90,
            id="by the forge's clock",
        ),
    ],
)
async def test_nothing_is_sent_until_a_limit_ends(serve, connect, clock, status, headers, seconds):
    replies = [as_json({"message": "A secondary rate limit"}, status, **headers), as_json(1)]
    api = connect(serve(lambda _: replies.pop(0)).address)
    end = clock.now() + timedelta(seconds=seconds)

    for wait in (seconds - 1, 1):
        error = await failure(api.get("/x", int))
        assert (error.reason, error.retry_time) == ("FORGE_LIMITED", end)
        clock.advance(wait)

    assert await api.get("/x", int) == 1


async def test_limits_in_a_row_wait_longer_but_not_for_a_clock_set_back(serve, connect, clock):
    api, waits = connect(serve(Reply(429)).address), []
    for step in (60, -86400, 0):
        waits.append(((await failure(api.get("/x", int))).retry_time - clock.now()).total_seconds())
        clock.advance(step, asleep=True)

    assert waits == [60, 120, 240]


async def test_requests_go_in_turn_and_writes_keep_their_gap(serve, connect, clock):
    server = serve(as_json(1))
    api = connect(server.address, write_gap_seconds=1)
    await api.write("POST", "/a", int, {})
    await api.get("/b", int)
    later = asyncio.gather(api.write("POST", "/c", int, {}), api.get("/d", int))
    while not clock.sleepers:
        await asyncio.sleep(0)
    assert len(server.requests) == 2

    clock.advance(1)
    await later

    assert [request.target[-1] for request in server.requests] == list("abcd")


async def test_the_users_proxy_is_used_but_not_for_loopback(serve, connect, monkeypatch):
    proxy, local = serve(as_json("proxy")), serve(as_json("local"))
    for scheme in ("http", "https"):
        monkeypatch.setenv(f"{scheme}_proxy", proxy.address)
    monkeypatch.setenv("no_proxy", "unrelated.invalid")

    assert await connect("http://forge.invalid").get("/x", str) == "proxy"
    assert await connect(local.address).get("/x", str) == "local"
    await failure(connect("https://forge.invalid").get("/x", str))

    assert str(proxy.requests[-1]) == "CONNECT forge.invalid:443"
    assert TOKEN not in str(proxy.requests[-1].headers)


async def test_tls_trusts_the_users_authority_and_is_never_left(
    serve, connect, tmp_path, monkeypatch
):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=forge"
    files = ["-keyout", key, "-out", certificate, "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    plain = serve(Reply(body=b"log"))
    server = serve(Reply(302, headers={"location": plain.address}), tls)
    assert "not trusted" in str(await failure(connect(server.address).text_end("/log", 5)))

    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))

    assert "another address" in str(await failure(connect(server.address).text_end("/log", 5)))
    assert (len(server.requests), plain.requests) == (1, [])
