import asyncio
import re

import pytest

from shiftboss_common.rpc.request_ids import current_request_id
from shiftboss_gateway.app import build_app
from shiftboss_gateway.server import serve_app

MADE = re.compile("[0-9a-f]{16}")


@pytest.mark.parametrize("path", ["/v1/plants/fern", "/v1/plants/missing", "/healthz", "/nowhere"])
async def test_every_answer_has_an_id_of_its_own(http, path):
    first, second = [(await http.get(path)).headers["x-request-id"] for _ in range(2)]

    assert MADE.fullmatch(first) and MADE.fullmatch(second) and first != second


@pytest.mark.parametrize(
    ("offered", "kept"),
    [
        ("0b5e7a1c-9f7d-4c55-8a36-2d1f3e4a5b6c", True),
        ("x" * 128, True),
        ("x" * 129, False),
        ("a task=7", False),
        ("é".encode(), False),
        ("", False),
    ],
)
async def test_only_a_well_formed_id_is_taken_from_the_caller(http, offered, kept):
    response = await http.get("/v1/plants/fern", headers={"X-Request-Id": offered})

    id = response.headers["x-request-id"]
    assert response.status_code == 200
    assert id == offered if kept else MADE.fullmatch(id)


async def test_a_bug_in_the_gateway_names_the_id_under_which_it_is_logged(
    host, compiled, clock, connect, caplog
):
    def link_to(service):
        raise KeyError("secret detail")

    logged_under = []
    caplog.handler.addFilter(lambda record: logged_under.append(current_request_id()) or True)
    app = build_app(compiled.contracts, link_to, clock, closing := asyncio.Event())
    async with serve_app(app, "127.0.0.1", 0, closing) as port, connect(port) as http:
        response = await http.get("/v1/plants/fern", headers={"X-Request-Id": "mine"})

    assert response.json()["error"]["message"].endswith("under the request id mine.")
    assert response.headers["x-request-id"] == "mine"
    assert logged_under == ["mine", "mine"]  # The response's status, and the traceback.
