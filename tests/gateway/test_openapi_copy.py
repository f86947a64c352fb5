"""The comparison that `make lint` makes with protos/openapi.json."""

import json
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COPY = ROOT / "protos" / "openapi.json"
TASK = "shiftboss.scheduler.v1.Task"
main = runpy.run_path(str(ROOT / "scripts" / "openapi.py"))["main"]


def move_route(paths, types):
    paths["/v1/jobs/{id}"] = paths.pop("/v1/tasks/{id}")


@pytest.mark.parametrize(
    ("edit", "message", "breaks"),
    [
        (move_route, "removed: route GET /v1/tasks/{id}\n", True),
        (
            lambda paths, _: paths["/v1/tasks"]["get"]["parameters"].pop(0),
            "removed: route GET /v1/tasks parameter pageSize",
            True,
        ),
        (
            lambda paths, _: paths["/v1/tasks"]["get"]["security"].remove({"bearer": ["viewer"]}),
            "removed: route GET /v1/tasks role viewer",
            True,
        ),
        (
            lambda _, types: types[TASK]["properties"].pop("title"),
            f"removed: type {TASK} title",
            True,
        ),
        (
            lambda _, types: types[TASK]["properties"]["title"].update(type="integer"),
            f'changed: type {TASK} title type, from "string" to "integer"',
            True,
        ),
        (
            lambda _, types: types[TASK]["required"].append("title"),
            f"added: type {TASK} required title",
            True,
        ),
        (
            lambda _, types: types[f"{TASK}State"]["enum"].remove("TASK_STATE_PAUSED"),
            f"removed: type {TASK}State TASK_STATE_PAUSED",
            True,
        ),
        (
            lambda _, types: types[TASK]["properties"].update(description={"type": "string"}),
            f"added: type {TASK} description",
            False,
        ),
        (
            lambda paths, _: paths.update({"/v1/jobs": paths["/v1/tasks"]}),
            "added: route GET /v1/jobs",
            False,
        ),
        (lambda _, types: types[TASK].update(description="Work."), "in its wording", False),
    ],
)
def test_each_difference_is_named_and_judged(tmp_path, capsys, edit, message, breaks):
    document, edited = json.loads(COPY.read_bytes()), tmp_path / "openapi.json"
    edit(document["paths"], document["components"]["schemas"])
    edited.write_text(json.dumps(document))

    verdict = main(["same", str(COPY), str(edited)])

    harmless, _, breaking = (capsys.readouterr().err + verdict).partition("BREAK")
    assert message in (breaking if breaks else harmless) and bool(breaking) == breaks
    assert "run make protos" in verdict
    assert bool(main(["compatible", str(COPY), str(edited)])) == breaks


def test_rewriting_the_copy_warns_of_what_it_loses(tmp_path, capsys):
    path, again = tmp_path / "openapi.json", tmp_path / "again.json"
    main(["write", str(path)])
    document = json.loads(path.read_bytes())
    move_route(document["paths"], None)
    path.write_text(json.dumps(document))

    assert main(["write", str(path)]) is None

    assert "removed: route GET /v1/jobs/{id}" in capsys.readouterr().err
    main(["write", str(again)])
    assert main(["same", str(path), str(again)]) is None
