import json

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict
from hypothesis import given
from hypothesis import strategies as st

from shiftboss_common.errors import InvalidArgument
from shiftboss_gateway.routes import Router
from shiftboss_gateway.transcoding import RequestParts, build_request, read_reply

WHOLE_PLANT = {
    "commonName": "Rosé 🌹",
    "bed": {"rowNumber": 3},
    "env": {"KEY": "value"},
    "seedCount": "9007199254740993",
    "age": 0,
    "light": "LIGHT_SUN",
    "tags": ["a", ""],
    "height": "-Infinity",
    "width": 0.5,
    "photo": "+/8=",
    "cuttings": [{"parent": {}}],
    "pastBeds": {"7": {"soil": "clay"}},
    "notes": {"any": [1.0, None, {"thing": True}]},
    "stake": "",
}


@pytest.mark.parametrize(
    ("line", "body", "rpc", "expected"),
    [
        ("POST /v1/plants", WHOLE_PLANT, "CreatePlant", {"plant": WHOLE_PLANT}),
        ("POST /v1/plants?id=7", None, "CreatePlant", {"id": "7", "plant": {}}),
        (
            "POST /v1/plants",
            {"seed_count": 5.0, "light": 2, "bed": None, "photo": "-_8"},
            "CreatePlant",
            {"plant": {"seedCount": "5", "light": "LIGHT_SHADE", "photo": "+/8="}},
        ),
        ("GET /v1/plants/a%2Fb%3Awater+%C3%A9", None, "GetPlant", {"id": "a/b:water+é"}),
        ("GET /v1/plants/codex:1", None, "GetPlant", {"id": "codex:1"}),
        ("GET /v1/plants/newest", None, "GetPlant", {}),
        (
            "GET /v1/beds/3/plants/7",
            None,
            "GetPlant",
            {"id": "7", "plant": {"bed": {"rowNumber": 3}}},
        ),
        (
            "GET /v1/plants/newest?pageSize=5&newest_first=true&lights=LIGHT_SUN&lights=2",
            None,
            "GetPlant",
            {"pageSize": 5, "newestFirst": True, "lights": ["LIGHT_SUN", "LIGHT_SHADE"]},
        ),
        (
            "GET /v1/plants/newest?startTime=2026-03-02T23:00:00%2B01:00&duration=1.5s",
            None,
            "GetPlant",
            {"startTime": "2026-03-02T22:00:00Z", "duration": "1.500s"},
        ),
        (
            "GET /v1/plants/newest?plant.bed.row_number=2&plant.commonName=a+b%26c",
            None,
            "GetPlant",
            {"plant": {"bed": {"rowNumber": 2}, "commonName": "a b&c"}},
        ),
        ("DELETE /v1/plants/7", None, "DeletePlant", {"id": "7"}),
        (
            "POST /v1/plants/7:water",
            {"id": "8", "duration": "90s"},
            "WaterPlant",
            {"id": "7", "duration": "90s"},
        ),
    ],
)
async def test_a_request_becomes_its_call(http, garden, line, body, rpc, expected):
    response = await http.request(*line.split(), json=body)

    assert response.status_code == 200, response.text
    [(called, request)] = garden.calls
    assert (called, MessageToDict(request)) == (rpc, expected)


@pytest.mark.parametrize(
    ("query", "body", "mask"),
    [
        ("?updateMask=commonName,bed.row_number", {"tags": []}, "common_name bed.row_number"),
        ("?update_mask=*", {"tags": []}, "*"),
        ("?updateMask=", {"tags": []}, "tags"),
        (
            "",
            {"commonName": "", "bed": {"soil": "x"}, "env": {"A": ""}},
            "common_name bed.soil env",
        ),
        ("", {"bed": {}, "parent": None, "notes": {"a": 1}}, "bed parent notes"),
        ("", {"id": "7", "age": 3, "light": "LIGHT_SUN"}, "light"),
    ],
)
async def test_a_patch_has_the_given_mask_or_that_of_its_body(http, garden, query, body, mask):
    await http.patch(f"/v1/plants/7{query}", json=body)

    [(_, request)] = garden.calls
    assert (request.plant.id, request.update_mask.paths) == ("7", mask.split())


async def test_zero_values_are_printed_and_unset_optional_ones_are_not(http):
    plant = (await http.post("/v1/plants")).json()["plant"]

    assert (plant["seedCount"], plant["tags"], plant["light"]) == ("0", [], "LIGHT_UNSPECIFIED")
    assert "age" not in plant


@pytest.mark.parametrize("headers", [{}, {"content-type": "application/x-www-form-urlencoded"}])
async def test_the_content_type_and_a_bom_do_not_matter(http, headers):
    body = '\ufeff{"commonName": "a=b&é"}\r\n'.encode()
    response = await http.post("/v1/plants", content=body, headers=headers)
    assert response.json()["plant"]["commonName"] == "a=b&é"


async def test_control_characters_come_back_escaped(http):
    name = "é\x00\x1b[2J\x9b\u2028\u202e"
    response = await http.post("/v1/plants", json={"commonName": name})

    assert response.json()["plant"]["commonName"] == name
    assert response.text.removesuffix("\n").isprintable()


FIELD_NAMES = [*WHOLE_PLANT, "parent", "trellis", "plant", "startTime", "duration", "updateMask"]
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELD_NAMES), inner)
    ),
    max_leaves=4,
)


@given(st.sampled_from(FIELD_NAMES), JSON_VALUES)
def test_any_json_is_refused_or_read_as_protobuf_reads_it(compiled, field, value):
    route, _ = Router(compiled.contracts.methods).find("POST", "/v1/plants/7:water")
    document = {"plant": {field: value}} if field in WHOLE_PLANT else {field: value}
    try:
        request = build_request(route, RequestParts(["7"], "", json.dumps(document).encode(), ""))
    except InvalidArgument:
        return
    assert request == ParseDict(document, compiled.pb2.Call(id="7"))


@given(
    st.fixed_dictionaries(
        {
            "common_name": st.text(),
            "env": st.dictionaries(st.text(), st.text(), max_size=2),
            "seed_count": st.integers(-(1 << 63), (1 << 63) - 1),
            "height": st.floats(allow_nan=False),
            "width": st.floats(allow_nan=False, width=32),
            "photo": st.binary(),
        }
    )
)
def test_what_the_gateway_prints_it_reads_back(compiled, plant):
    route, _ = Router(compiled.contracts.methods).find("POST", "/v1/plants/7:water")
    call = compiled.pb2.Call(id="7", plant=plant)

    printed = read_reply(route, call.SerializeToString()).json

    assert build_request(route, RequestParts(["7"], "", printed, "")) == call
