import asyncio
import http.client as plain_http
import json

import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_VIEWER
from tests.support.checks import eventually

LIMIT = 4 << 20


def assert_error(response, code, status, message):
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["status"]) == (code, code, status), error
    assert message in error["message"]
    assert error["details"][0]["domain"] == "shiftboss"
    assert "hunter2" not in response.text


def nested(depth):
    return b'{"parent":' * (depth - 1) + b"{}" + b"}" * (depth - 1)


BAD_BODIES = [
    (b'{"env": {"A": "hunter2"', "not valid JSON"),
    (b'{"env": {"A": "hunter2\xff"}}', "not UTF-8"),
    ("{}".encode("utf-16"), "not UTF-8"),
    (b'{"env": {"A": "hunter2\\ud800"}}', "lone surrogate"),
    (b'{"env": {"\\udc00": "hunter2"}}', "Each key of env"),
    (b'{"\\ud800": 1}', "has no field"),
    (b'{"env": {"A": "hunter2", "A": "hunter2"}}', '"A" twice'),
    (b'{"commonName": "a", "common_name": "b"}', "two spellings"),
    (b'{"comonName": "hunter2"}', 'did you mean "commonName"?'),
    (b'{"cuttings": [{"bed": {"x": 1}}]}', 'cuttings[0].bed has no field "x"'),
    (b'{"env": "A=hunter2"}', "env must be a JSON object"),
    (b'{"env": {"A": ["hunter2"]}}', "Each value of env must be a string"),
    (b'{"tags": "hunter2"}', "tags must be a list"),
    (b'{"tags": [null]}', "must be a string"),
    (b'{"light": "hunter2"}', "LIGHT_SUN or LIGHT_SHADE"),
    (b'{"light": true}', "LIGHT_SUN or LIGHT_SHADE"),
    (b'{"light": 9}', "LIGHT_SUN or LIGHT_SHADE"),
    (b'{"seedCount": 1.5}', "whole number"),
    (b'{"seedCount": 9223372036854775808}', "whole number"),
    (b'{"seedCount": ' + b"9" * 5000 + b"}", "too long"),
    (b'{"height": NaN}', "NaN"),
    (b'{"height": 1e999}', "must be a number"),
    (b'{"width": 1e39}', "must be a number"),
    (b'{"photo": "hunter2!"}', "base64"),
    (b'{"notes": "hunter2"}', "Struct"),
    (b'{"stake": "a", "trellis": "b"}', "only one"),
    (b"[]", "The body must be a JSON object"),
    (b"null", "The body must be a JSON object"),
    (b'"hunter2"', "The body must be a JSON object"),
    (nested(101), "more than 100 deep"),
    (b"[" * 1_000_000, "more than 100 deep"),
]


async def test_a_bad_body_is_explained_and_makes_no_call(http, garden):
    for body, message in BAD_BODIES:
        assert_error(await http.post("/v1/plants", content=body), 400, "INVALID_ARGUMENT", message)
    assert garden.calls == []


async def test_json_may_be_100_deep(http):
    assert (await http.post("/v1/plants", content=nested(100))).status_code == 200


BAD_URLS = [
    ("GET /v1/plants/7?pagesize=1", 'did you mean "pageSize"?'),
    ("GET /v1/plants/7?id=8", 'no query parameter "id"'),
    ("GET /v1/plants/7?plant.env.A=hunter2", "no query parameter"),
    ("GET /v1/plants/7?pageSize=1&page_size=2", "give it once"),
    ("GET /v1/plants/7?pageSize=hunter2", "pageSize must be a whole number"),
    ("GET /v1/plants/7?pageSize=2147483648", "2,147,483,647"),
    ("GET /v1/plants/7?newestFirst=yes", "true or false"),
    ("GET /v1/plants/7?startTime=2026-13-01T00:00:00Z", "a time such as"),
    ("GET /v1/plants/7?startTime=0001-01-01T00:00:00%2B01:00", "a time such as"),
    ("GET /v1/plants/7?duration=5m", '"90s"'),
    ("GET /v1/plants/7?duration=999999999999s", '"90s"'),
    ("GET /v1/plants/7?plant.id=%ff", "not UTF-8"),
    ("GET /v1/plants/%ed%a0%80", "not UTF-8"),
    ("GET /v1/beds/x/plants/7", "plant.bed.rowNumber must be a whole number"),
    ("PATCH /v1/plants/7?updateMask=a,,b", "field names"),
    ("POST /v1/plants?plant.id=7", "no query parameter"),
    ("POST /v1/plants/7:water?duration=1s", "in the JSON body"),
]


async def test_a_bad_url_is_explained_and_makes_no_call(http, garden):
    for line, message in BAD_URLS:
        assert_error(await http.request(*line.split()), 400, "INVALID_ARGUMENT", message)
    with_body = await http.request("GET", "/v1/plants/7", json={"pageSize": 1})
    assert_error(with_body, 400, "INVALID_ARGUMENT", "takes no body")
    assert garden.calls == []


@pytest.mark.parametrize("line", ["GET /v2", "GET /v1/plants/", "POST /v1/plants/7:prune"])
async def test_an_unknown_route_points_to_the_list(http, line):
    assert_error(await http.request(*line.split()), 404, "NOT_FOUND", "/openapi.json")


@pytest.mark.parametrize(
    ("line", "allowed"),
    [
        ("PUT /v1/plants/7", "DELETE, GET, PATCH"),
        ("GET /v1/plants/7:water", "POST"),
        ("POST /healthz", "GET"),
    ],
)
async def test_a_wrong_method_names_the_right_ones(http, line, allowed):
    response = await http.request(*line.split())
    assert_error(response, 405, "UNIMPLEMENTED", "does not take")
    assert response.headers["allow"] == allowed


@pytest.mark.parametrize(
    ("header", "body", "message"),
    [
        (None, b"{", "needs a token"),
        (b"Basic hunter2", b"{", "needs a token"),
        (b"Bearer hunter2", b"{}", "did not issue"),
        (b"Bearer hunter2\xe9", b"{}", "copy the token again"),
        (b"Bearer hunter2\tx", b"{}", "copy the token again"),
        pytest.param(b"Bearer " + b"hunter2" * 2000, b"{}", "too long", id="long"),
    ],
)
async def test_a_missing_or_bad_token_is_401(http, header, body, message):
    del http.headers["authorization"]
    headers = {"authorization": header} if header else {}
    response = await http.post("/v1/plants", content=body, headers=headers)

    assert_error(response, 401, "UNAUTHENTICATED", message)
    assert response.headers["www-authenticate"] == "Bearer"


async def test_a_viewer_reads_and_changes_nothing(http, host):
    http.headers["authorization"] = f"bearer {host.token(ROLE_VIEWER)}"
    assert (await http.get("/v1/plants/7")).status_code == 200
    assert_error(await http.delete("/v1/plants/7"), 403, "PERMISSION_DENIED", "viewer")


async def test_a_services_error_keeps_its_words_and_its_reason(http):
    assert (await http.get("/v1/plants/missing")).json()["error"] == {
        "code": 404,
        "status": "NOT_FOUND",
        "message": "No such plant; plant it.",
        "details": [
            {
                "@type": "type.googleapis.com/google.rpc.ErrorInfo",
                "reason": "PLANT_NOT_FOUND",
                "domain": "shiftboss",
            }
        ],
    }


async def test_a_service_that_is_down_is_named_until_it_is_back(http, garden_server, start_garden):
    await garden_server.stop()
    for path in ("/v1/plants/7", "/v1/plants:watch"):
        assert_error(await http.get(path), 503, "UNAVAILABLE", "garden service is not answering")
    await start_garden()
    assert (await http.get("/v1/plants/7")).status_code == 200


async def test_a_link_that_closes_under_a_call_is_a_service_that_is_down(http, garden, link_to):
    call = asyncio.create_task(http.get("/v1/plants/endless"))
    await eventually(lambda: garden.open_calls)
    await link_to("garden").close()
    assert_error(await call, 503, "UNAVAILABLE", "not answering")


async def test_a_body_may_reach_the_limit_and_not_pass_it(http):
    body = json.dumps({"commonName": "x" * (LIMIT - 18)}).encode()
    assert len(body) == LIMIT
    assert (await http.post("/v1/plants", content=body)).status_code == 200
    for url, content in (("/v1/plants", body + b" "), ("/v1/plants?id=" + "x" * 99, body)):
        assert_error(await http.post(url, content=content), 413, "RESOURCE_EXHAUSTED", "4 MiB")


@pytest.mark.parametrize(
    "start",
    [
        b"Content-Length: 99999999999\r\nExpect: 100-continue\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n%x\r\n" % (LIMIT * 9) + b" " * (LIMIT + 1),
    ],
    ids=["announced", "chunked"],
)
async def test_a_large_body_is_refused_before_its_end(send_raw, start):
    reader, _ = await send_raw("POST /v1/plants", start)
    assert (await reader.readuntil(b"4 MiB")).startswith(b"HTTP/1.1 413")


async def test_a_client_that_sends_all_before_it_reads_gets_the_refusal(gateway, host):
    def post():
        connection = plain_http.HTTPConnection("127.0.0.1", gateway.value)
        headers = {"Authorization": f"Bearer {host.token()}", "Connection": "close"}
        connection.request("POST", "/v1/plants", b" " * (LIMIT * 5), headers)
        with connection.getresponse() as response:
            return json.load(response)["error"]["code"]

    assert await asyncio.to_thread(post) == 413


@pytest.mark.parametrize(
    ("line", "rest"),
    [
        ("GET /v1/plants/é", b"\r\n"),
        ("GET /v1/plants/7", b"X: a\x00b\r\n\r\n"),
        ("POST /v1/plants", b"Content-Length: -1\r\n\r\n"),
        ("POST /v1/plants", b"Transfer-Encoding: chunked\r\n\r\nzz\r\n"),
    ],
)
async def test_what_is_not_http_gets_the_same_error_body(send_raw, line, rest):
    reader, _ = await send_raw(line, rest)
    head, _, body = (await reader.read()).partition(b"\r\n\r\n")

    assert head.startswith(b"HTTP/1.1 400")
    assert "not valid HTTP" in json.loads(body)["error"]["message"]
