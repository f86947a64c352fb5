"""Rules for every public RPC, and the OpenAPI document that describes them."""

import re

import pytest
from openapi_spec_validator import OpenAPIV31SpecValidator

from shiftboss_gateway.contracts import Contracts, roles
from shiftboss_gateway.openapi import openapi_document
from shiftboss_gateway.routes import Router, routes_of

CONTRACTS = Contracts.installed()
each_rpc = pytest.mark.parametrize("rpc", CONTRACTS.methods, ids=lambda rpc: rpc.name)


@each_rpc
def test_an_rpc_declares_its_roles(rpc):
    assert roles(rpc)
    assert "unspecified" not in roles(rpc)


@each_rpc
def test_an_rpc_that_http_can_carry_has_routes_that_lead_to_it(rpc):
    routes = routes_of(rpc)
    assert bool(routes) != rpc.client_streaming
    for route in routes:
        path = re.sub(r"\{.*?\}", "7", route.template)
        assert Router(CONTRACTS.methods).find(route.method, path)[0].rpc is rpc


@each_rpc
def test_a_viewer_only_gets(rpc):
    # A viewer calls RevokeToken to log out.
    if "viewer" in roles(rpc) and rpc.name != "RevokeToken":
        assert all(route.method == "GET" for route in routes_of(rpc))


def test_every_list_has_pages():
    lists = [rpc for rpc in CONTRACTS.methods if rpc.name.startswith("List")]

    assert lists
    for rpc in lists:
        assert "page_size" in rpc.input_type.fields_by_name, rpc.name
        # Items are paged in both directions, from a `seq`.
        if rpc.name != "ListItems":
            assert "page_token" in rpc.input_type.fields_by_name, rpc.name
            assert "next_page_token" in rpc.output_type.fields_by_name, rpc.name


def test_every_update_has_a_mask():
    updates = [rpc for rpc in CONTRACTS.methods if rpc.name.startswith("Update")]
    without = [rpc.name for rpc in updates if "update_mask" not in rpc.input_type.fields_by_name]

    assert without == ["UpdateRule"]  # A passkey signs its one field.


def test_internal_services_are_not_served():
    packages = {rpc.containing_service.file.package for rpc in CONTRACTS.methods}
    assert "shiftboss.chat.v1" in packages
    assert not [package for package in packages if "internal" in package]


def test_the_document_is_valid_and_has_every_route_and_comment():
    document = openapi_document(CONTRACTS)
    OpenAPIV31SpecValidator(document).validate()

    operations = [each for path in document["paths"].values() for each in path.values()]
    assert len(operations) == 1 + sum(len(routes_of(rpc)) for rpc in CONTRACTS.methods)
    schemas = document["components"]["schemas"]
    for name in schemas.keys() - {"Error"}:
        for member in (schemas[name], *schemas[name].get("properties", {}).values()):
            assert member.get("description"), name


def test_each_path_is_there_once_and_its_parameters_have_its_plain_names():
    paths = openapi_document(CONTRACTS)["paths"]

    assert len({re.sub(r"\{.*?\}", "", path) for path in paths}) == len(paths)
    assert paths["/v1/tasks/{id}"].keys() == {"get", "patch", "delete"}
    for path, operations in paths.items():
        variables = re.findall(r"\{(.*?)\}", path)
        assert all(map(str.isalpha, variables)) and len(set(variables)) == len(variables), path
        for operation in operations.values():
            parameters = operation.get("parameters", ())
            assert [each["name"] for each in parameters if each["in"] == "path"] == variables


@pytest.fixture(scope="module")
def document(compiled):
    document = openapi_document(compiled.contracts)
    OpenAPIV31SpecValidator(document).validate()
    return document


def test_a_schema_carries_comments_and_field_behaviours(document):
    schemas = document["components"]["schemas"]
    plant = schemas["shiftboss.garden.v1.Plant"]
    fields = plant["properties"]

    assert (plant["description"], plant["required"]) == ("Something that grows.", ["commonName"])
    assert fields["commonName"] == {"type": "string", "description": "What people call it."}
    assert fields["age"]["readOnly"] is True
    assert "Input only" in fields["env"]["description"] and "writeOnly" not in fields["env"]
    assert fields["seedCount"]["type"] == "string"
    assert schemas["shiftboss.garden.v1.Plant.Bed"]["description"] == "Where it grows."
    assert "`LIGHT_SUN`: All day." in schemas["shiftboss.garden.v1.Light"]["description"]


def test_an_operation_names_its_roles_and_parameters(document):
    paths = document["paths"]
    get = paths["/v1/beds/{rowNumber}/plants/{id}"]["get"]
    places = {parameter["name"]: parameter["in"] for parameter in get["parameters"]}
    watch = paths["/v1/plants:watch"]["get"]

    assert get["security"] == [{"bearer": ["owner"]}, {"bearer": ["viewer"]}]
    assert (places["id"], places["plant.bed.soil"]) == ("path", "query")
    assert not places.keys() & {"plant.env", "page_size"}
    assert [each["name"] for each in watch["parameters"]] == ["afterRevision", "Last-Event-ID"]
    assert "text/event-stream" in watch["responses"]["200"]["content"]


def test_a_body_leaves_out_the_path_and_a_patch_requires_nothing(document):
    def body(path, method):
        return document["paths"][path][method]["requestBody"]["content"]["application/json"][
            "schema"
        ]

    assert body("/v1/plants", "post") == {"$ref": "#/components/schemas/shiftboss.garden.v1.Plant"}
    assert "id" not in body("/v1/plants/{id}:water", "post")["properties"]
    assert "required" not in body("/v1/plants/{id}", "patch")
