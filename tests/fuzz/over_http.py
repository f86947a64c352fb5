"""Has schemathesis make requests from the served OpenAPI document, and check the responses."""

import json
import re
from random import Random
from urllib.parse import quote

import hypothesis
import jsonschema
import requests
import schemathesis
from schemathesis import GenerationMode
from schemathesis.core.control import SkipTest
from schemathesis.core.failures import FailureGroup
from schemathesis.specs.openapi import checks

from shiftboss_gateway.contracts import Contracts
from tests.fuzz.effort import SEED, scaled
from tests.fuzz.known import collections_in
from tests.support.checks import PATIENCE_SECONDS

_EXAMPLES = {GenerationMode.POSITIVE: 20, GenerationMode.NEGATIVE: 10}
_CHECKS = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
_REQUESTS_BETWEEN_REFRESHES = 100
_FIELD_NAMES = {
    field.json_name
    for rpc in Contracts.installed().methods
    for file in (rpc.input_type.file, *rpc.input_type.file.dependencies)
    for message in file.message_types_by_name.values()
    for field in message.fields
}


def send_all(target, known, tally):
    document, random = target.get("/openapi.json"), Random(SEED)
    schema = schemathesis.openapi.from_dict(document)
    schema.config.update(base_url=target.boss.endpoints["http"])
    schema.config.generation.update(with_security_parameters=False)
    cases = [case for found in schema.get_all_operations() for case in _cases(found.ok())]
    random.shuffle(cases)
    with requests.Session() as session:
        session.trust_env = False
        for number, case in enumerate(cases):
            if number % _REQUESTS_BETWEEN_REFRESHES == 0:
                known.refresh()
            described = case.operation.definition.raw
            name = described["operationId"].rpartition("_")[2]
            _ground(case, lambda field, name=name: known.text(name, field, random), random)
            role = next((each["bearer"][0] for each in described["security"]), "owner")
            response = _send(session, case, target.token(role, name))
            tally.count(name, "OK" if response.ok else str(response.status_code))
            with response:
                if fault := _fault(case, response, role, document):
                    tally.fault(name, fault, f"{response.request.url} {case.body!r}")
                elif response.headers.get("content-type") == "application/json":
                    known.note_page_token(name, response.json().get("nextPageToken"))


def _cases(operation):
    """Generate all cases first: hypothesis cannot replay an example against a changing server."""
    cases = []
    for mode, count in _EXAMPLES.items():

        @hypothesis.seed(SEED)
        @hypothesis.settings(
            max_examples=scaled(count),
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(operation.as_strategy(mode))
        def collect(case):
            cases.append(case)

        try:
            collect()
        except (hypothesis.errors.Unsatisfiable, SkipTest):
            # The operation has no input that could be invalid.
            assert mode == GenerationMode.NEGATIVE
    return cases


def _ground(case, likely, random):
    """Put real ids in most requests. Drop fields from some, or the first bad one hides the rest."""
    for variable, collection in collections_in(case.path).items():
        if random.random() < 0.85:
            case.path_parameters[variable] = quote(likely(collection), safe="")
    for part in (case.query, case.body):
        if isinstance(part, dict) and random.random() < 0.8:
            _ground_fields(part, likely, random)


def _ground_fields(fields, likely, random):
    for name, value in list(fields.items()):
        spare = len(fields) > 3 and name not in ("prompt", "query")
        if name not in _FIELD_NAMES or (spare and random.random() < 0.7):
            del fields[name]
        elif isinstance(value, dict):
            _ground_fields(value, likely, random)
        elif isinstance(value, list) and name == "ids":
            fields[name] = [likely(name)]
        elif isinstance(value, list):
            for entry in (entry for entry in value if isinstance(entry, dict)):
                _ground_fields(entry, likely, random)
        elif isinstance(value, str) and not value.isupper() and random.random() < 0.6:
            fields[name] = likely(re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name))


def _send(session, case, token):
    request = case.as_transport_kwargs(headers={"Authorization": f"Bearer {token}"})
    return session.request(**request, stream=True, timeout=PATIENCE_SECONDS, allow_redirects=False)


def _fault(case, response, role, document):
    if response.ok and response.headers["content-type"].startswith("text/event-stream"):
        return _event_fault(case, response, document)
    if response.status_code >= 500 or (response.status_code, role) == (401, "owner"):
        return f"{response.status_code}: {response.text}"
    try:
        case.validate_response(response, checks=_CHECKS)
    except FailureGroup as failures:
        return " ".join("; ".join(map(str, failures.exceptions)).split())
    return None


def _event_fault(case, response, document):
    """Check a watch's first event against the document. Only the first, as a watch never ends."""
    lines = response.iter_lines(chunk_size=None)
    data = next(line for line in lines if line.startswith(b"data: ")).removeprefix(b"data: ")
    stream = case.operation.definition.raw["responses"]["200"]["content"]["text/event-stream"]
    schema = {**stream["x-data-schema"], "components": document["components"]}
    errors = jsonschema.Draft202012Validator(schema).iter_errors(json.loads(data))
    return "; ".join(error.message for error in errors)
