"""An update never undoes a change that its caller has not seen."""

import asyncio

import pytest

from shiftboss.scheduler.v1 import agents_pb2, board_pb2, orchestrator_pb2, scheduler_pb2, task_pb2
from shiftboss.scheduler.v1 import workspaces_pb2 as pb
from tests.scheduler.test_workspaces import set_project
from tests.support.checks import refused


async def edit_commands(rig, add=(), remove=()):
    request = pb.EditProjectListsRequest(
        id="1", add={"allowed_commands": add}, remove={"allowed_commands": remove}
    )
    return (await rig.spaces.EditProjectLists(request)).allowed_commands


async def test_adding_and_removing_commands_keeps_the_others(rig):
    await rig.start()
    await rig.create()
    await edit_commands(rig, add=["git push *", "npm test"])
    added = [f"make part{n}" for n in range(10)]

    await asyncio.gather(
        edit_commands(rig, remove=["git push *", "never listed"]),
        *(edit_commands(rig, add=[line, "npm test"]) for line in added),
    )

    assert sorted(await edit_commands(rig)) == [*added, "npm test"]
    with refused("INVALID_ARGUMENT", 'as in "echo star *"'):
        await edit_commands(rig, add=["echo star*"], remove=["npm test"])
    assert "npm test" in await edit_commands(rig)


async def test_a_projects_etag_follows_its_settings_and_not_its_counts(rig):
    await rig.start()
    await rig.create()
    read = await rig.spaces.GetProject(pb.GetProjectRequest(id="1"))
    await rig.create()

    saved = await set_project(rig, "1", base="main", etag=read.etag)
    assert (read.running_count, saved.running_count) == (1, 2)
    await edit_commands(rig, add=["npm test"])
    with refused("ABORTED", "changed meanwhile"):
        await set_project(rig, "1", allowed_commands=["make"], etag=saved.etag)
    assert await edit_commands(rig) == ["npm test"]


async def test_removing_a_blocker_keeps_one_that_was_added_meanwhile(rig):
    await rig.start(slots=0)
    await rig.create()

    async def edit(**change):
        return await rig.board.EditBlockers(board_pb2.EditBlockersRequest(task="1", **change))

    read = await edit(add=["The design"])
    await edit(add=["the key", "the design"])

    with refused("ABORTED"):
        cleared = {"card": {"task": "1", "etag": read.etag}, "update_mask": {"paths": ["blockers"]}}
        await rig.board.UpdateCard(board_pb2.UpdateCardRequest(**cleared))
    assert (await edit(remove=["the DESIGN "])).blockers == ["the key"]
    assert (await rig.get("1")).wait_code == task_pb2.WAIT_CODE_BLOCKED


@pytest.mark.parametrize(
    ("stub", "module", "name", "key", "field"),
    [
        ("api", scheduler_pb2, "Task", {"id": "1"}, "max_retries"),
        ("spaces", pb, "Workspace", {"id": "default"}, "max_running"),
        ("spaces", orchestrator_pb2, "Orchestrator", {"id": "default"}, "max_starts_per_hour"),
        ("agents", agents_pb2, "Account", {"id": "codex"}, "max_running"),
        ("agents", agents_pb2, "AgentSettings", {}, "daily_cost_cap_usd"),
    ],
)
async def test_of_two_updates_from_one_read_the_second_is_refused(
    rig, stub, module, name, key, field
):
    await rig.start(slots=0)
    await rig.create()
    await rig.spaces.StartOrchestrator(
        orchestrator_pb2.StartOrchestratorRequest(id="default", orchestrator={"agent": "codex"})
    )
    service, request = getattr(rig, stub), getattr(module, f"Update{name}Request")

    async def get():
        return await getattr(service, f"Get{name}")(getattr(module, f"Get{name}Request")(**key))

    async def update(resource, value):
        setattr(resource, field, value)
        sent = request(
            **{request.DESCRIPTOR.fields[0].name: resource}, update_mask={"paths": [field]}
        )
        return await getattr(service, f"Update{name}")(sent)

    read = await get()
    saved = await update(read, 1)
    with refused("ABORTED", "changed meanwhile"):
        await update(read, 2)
    assert getattr(await get(), field) == 1
    assert getattr(await update(saved, 3), field) == 3


async def send_back(rig, read, **changes):
    task = task_pb2.Task()
    task.CopyFrom(read)
    task.MergeFrom(task_pb2.Task(**changes))
    request = scheduler_pb2.UpdateTaskRequest(task=task, update_mask={"paths": list(changes)})
    return await rig.api.UpdateTask(request)


async def test_a_tasks_etag_outlasts_its_start(rig):
    await rig.start(slots=1)
    await rig.begin()
    await rig.create()
    read = await rig.get("2")
    await rig.runner.end("1")
    await rig.runner.assigned("2", 1)
    assert (await rig.get("2")).column != read.column

    saved = await send_back(rig, read, priority="PRIORITY_URGENT")

    assert saved.priority == task_pb2.PRIORITY_URGENT
    assert (await send_back(rig, saved, priority="PRIORITY_URGENT")).etag == saved.etag


@pytest.mark.parametrize(
    "edit", [{"prompt": "x" * 2000 + "new"}, {"env": {"A": "new"}}, {"secrets": ["another-secret"]}]
)
async def test_a_tasks_etag_goes_stale_with_an_edit_that_lists_do_not_show(rig, edit):
    await rig.start(slots=0)
    await rig.create(prompt="x" * 2000 + "old", env={"A": "old"}, secrets=["first-secret"])
    read = await rig.get("1")

    await send_back(rig, read, **edit)

    with refused("ABORTED", "changed meanwhile"):
        await send_back(rig, read, priority="PRIORITY_URGENT")
