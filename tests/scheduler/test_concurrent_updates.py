"""An update never undoes a change that its caller has not seen."""

import asyncio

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
