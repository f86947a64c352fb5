"""Creating tasks in batches."""

import asyncio

import pytest

from shiftboss.internal.runner.v1.runner_pb2 import ConnectResponse
from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import (
    BatchControlTasksRequest,
    BatchCreateTasksRequest,
    BatchEntry,
)
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE
from shiftboss.scheduler.v1.workspaces_pb2 import ListProjectsRequest
from shiftboss_scheduler.operations.intake import MAX_BATCH
from tests.support.checks import refused


def entry(name="", **fields):
    return BatchEntry(name=name, source=f"line of {name}", task={"prompt": "true", **fields})


async def batch(rig, *entries, **options):
    defaults = {"agent": "shell", "directory": "/a", "env": {"SHARED": "1"}}
    request = BatchCreateTasksRequest(entries=entries, defaults=defaults, **options)
    return (await rig.api.BatchCreateTasks(request)).outcomes


async def test_a_batch_is_ranked_as_a_whole_and_names_may_point_forward(rig):
    await rig.start(slots=1)
    entries = [entry("test", after=["build"]), entry("docs")]
    entries.append(entry("build", priority=task_pb2.PRIORITY_URGENT, env={"OWN": "2"}))

    outcomes = await batch(rig, *entries, request_id="once")

    assert [(o.id, o.reason) for o in outcomes] == [
        ("1", "it runs after task 3"),
        ("2", "laptop is full: 1 of 1 slots in use"),
        ("3", "Started on laptop: slot 1 of 1."),
    ]
    assert (await rig.get("3")).env_names == ["OWN", "SHARED"]
    assert await batch(rig, *entries, request_id="once") == outcomes


async def test_a_default_applies_unless_an_entry_overrides_it_or_rules_it_out(rig):
    await rig.in_a_repository(slots=0)
    defaults = {"agent": "codex", "directory": "/a", "after": ["setup"], "heavy": True}
    defaults |= {"base": "dev", "check": "make"}
    light = entry()
    light.override_mask.paths.append("heavy")
    entries = [entry("setup"), entry(checkout=CHECKOUT_IN_PLACE), entry(agent="shell"), light]

    await rig.api.BatchCreateTasks(BatchCreateTasksRequest(entries=entries, defaults=defaults))

    assert [(t.after, t.base, t.check, t.heavy) for t in [await rig.get(id) for id in "1234"]] == [
        ([], "dev", "make", True),
        (["1"], "", "make", True),
        (["1"], "dev", "", True),
        (["1"], "dev", "make", False),
    ]


async def test_a_dry_run_says_what_the_real_one_does_and_leaves_nothing(rig):
    await rig.start(slots=1)
    dry_run = await batch(rig, entry(), entry(), validate_only=True, request_id="same")
    assert (await rig.states(), await rig.events(), rig.runner.assignments) == ([], [], [])
    assert await batch(rig, entry(), entry(), request_id="same") == dry_run


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([entry("a", after=["b"]), entry("b", after=["a"])], "a after b after a"),
        ([entry("a", after=["a"])], "a after a"),
        ([entry("build"), entry("b", after=["biuld"])], 'line of b: There is no task "biuld"'),
        ([entry("a", after=["1"])], 'no task "1"'),
        ([entry("a"), entry("a")], "Two tasks"),
        ([entry("7")], "cannot be a number"),
        ([entry("a", prompt=" ")], "line of a: The prompt is empty"),
        ([entry("a", workspace="nope")], "line of a: There is no workspace"),
        ([BatchEntry(override_mask={"paths": ["heavvy"]})], 'did you mean "heavy"'),
        ([entry()] * MAX_BATCH, "10,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_one_bad_entry_refuses_the_whole_batch(rig, entries, words):
    await rig.start()
    with refused("INVALID_ARGUMENT", words):
        await batch(rig, entry("good"), *entries)
    assert (await rig.states(), rig.runner.assignments) == ([], [])


async def test_pausing_many_at_once_starts_none_of_them_and_passes_over_the_ended(rig):
    await rig.start(slots=1)
    await batch(rig, *[entry()] * 3)
    await rig.runner.end("1")
    request = BatchControlTasksRequest(ids=["1", "2", "3"], pause={"reason": "demo"})

    answer, _ = await asyncio.gather(rig.api.BatchControlTasks(request), rig.runner.freeze("2"))

    assert [bool(outcome.refusal) for outcome in answer.outcomes] == [True, False, False]
    assert [outcome.task.pause.reason for outcome in answer.outcomes] == ["", "demo", "demo"]
    assert await rig.states() == ["SUCCEEDED", "PAUSED", "PAUSED"]


async def test_an_unknown_id_among_many_changes_nothing(rig):
    await rig.start(slots=0)
    await rig.create()
    with refused("NOT_FOUND"):
        await rig.api.BatchControlTasks(BatchControlTasksRequest(ids=["1", "2"], cancel={}))
    with refused("INVALID_ARGUMENT", "one of cancel"):
        await rig.api.BatchControlTasks(BatchControlTasksRequest(ids=["1"]))
    assert await rig.states() == ["QUEUED"]


async def test_a_batch_asks_about_directories_side_by_side_and_about_each_once(rig, monkeypatch):
    await rig.start()
    take, held = rig.runner._take, ConnectResponse()

    async def answer_only_in_threes(orders):
        held.MergeFrom(orders)
        if len(held.inspections) == 3:
            await take(held)

    monkeypatch.setattr(rig.runner, "_take", answer_only_in_threes)
    rig.runner.findings.project_check = "make test"
    tasks = [{"directory": f"/app{n % 3}", "agent": "codex", "prompt": "go"} for n in range(40)]

    await rig.api.BatchCreateTasks(BatchCreateTasksRequest(entries=[{"task": t} for t in tasks]))

    assert sorted(asked.directory for asked in held.inspections) == ["/app0", "/app1", "/app2"]
    projects = (await rig.spaces.ListProjects(ListProjectsRequest())).projects
    assert [project.file_check for project in projects] == ["make test"] * 3
