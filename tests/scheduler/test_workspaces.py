"""Workspaces and projects."""

from shiftboss.scheduler.v1 import workspaces_pb2 as pb
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest
from tests.support.checks import refused


async def create(rig, id, **fields):
    return await rig.spaces.CreateWorkspace(
        pb.CreateWorkspaceRequest(workspace={"id": id, **fields})
    )


async def limit(rig, id, count):
    workspace, mask = {"id": id, "max_running": count}, {"paths": ["max_running"]}
    request = pb.UpdateWorkspaceRequest(workspace=workspace, update_mask=mask)
    return await rig.spaces.UpdateWorkspace(request)


async def set_project(rig, id, **fields):
    request = pb.UpdateProjectRequest(project={"id": id, **fields}, update_mask={"paths": fields})
    return await rig.spaces.UpdateProject(request)


async def test_lowering_a_limit_ends_nothing_and_lifting_it_starts_the_rest(rig):
    await rig.start(slots=9)
    await create(rig, "night", max_running=2)
    for _ in range(3):
        await rig.create(workspace="night")
    await rig.create()

    assert (await limit(rig, "night", 1)).running_count == 2
    await rig.runner.end("1")
    assert (await rig.get("3")).wait_reason == "workspace night is at its limit: 1 of 1 running"
    assert rig.runner.stops == []

    await limit(rig, "night", None)
    listed = await rig.api.ListTasks(ListTasksRequest(workspace="night"))
    assert [task.run_count for task in listed.tasks] == [1, 1, 1]


async def test_a_project_is_made_on_first_use_and_limits_its_tasks(rig):
    await rig.start(slots=9)
    await create(rig, "night")
    rig.runner.findings.project_directory = "/repo"
    first = await rig.create(directory="/repo/a")
    await set_project(rig, first.project, max_running=1, workspace="night")

    second = await rig.create(directory="/repo/b")

    assert second.wait_reason == "project /repo is at its limit: 1 of 1 running"
    assert (first.workspace, second.workspace) == ("default", "night")
    [project] = (await rig.spaces.ListProjects(pb.ListProjectsRequest())).projects
    assert (project.directory, project.running_count) == ("/repo", 1)


async def test_a_task_moved_to_another_project_takes_its_workspace_unless_it_had_its_own(rig):
    await rig.start(slots=0)
    await create(rig, "night")
    await create(rig, "chosen")
    await set_project(rig, (await rig.create(directory="/b")).project, workspace="night")
    plain, placed = await rig.create(), await rig.create(workspace="chosen")

    assert (await rig.edit(plain.id, directory="/b")).workspace == "night"
    assert (await rig.edit(placed.id, directory="/b")).workspace == "chosen"


async def test_with_the_runner_away_a_task_joins_the_nearest_known_project(rig):
    await rig.start()
    first = await rig.create(directory="/repo")
    await rig.restart_scheduler()
    assert (await rig.create(directory="/repo/deep/er")).project == first.project


async def test_needs_set_by_hand_replace_the_files_and_the_reason_says_which(rig):
    await rig.start(capabilities=["docker"])
    rig.runner.findings.project_needs[:] = ["gpu"]
    task = await rig.create()
    assert (
        task.wait_reason == "it needs gpu (from its project's .shiftboss.toml), which laptop lacks"
    )
    opened = await rig.spaces.OpenProject(pb.OpenProjectRequest(directory="/a"))
    assert opened.needs_source == pb.NEEDS_SOURCE_FILE

    changed = await set_project(rig, task.project, needs=["xcode"])
    assert (changed.needs_source, changed.file_needs) == (pb.NEEDS_SOURCE_MANUAL, ["gpu"])
    assert "xcode (set by hand on its project)" in (await rig.get("1")).wait_reason

    await set_project(rig, task.project, needs=["docker"])
    assert await rig.states() == ["STARTING"]


async def test_bad_workspaces_are_refused(rig):
    await rig.start()
    assert await create(rig, "night") == await create(rig, "night")
    with refused("ALREADY_EXISTS"):
        await create(rig, "night", max_running=1)
    with refused("INVALID_ARGUMENT", "lower-case"):
        await create(rig, "Night Shift")
    with refused("INVALID_ARGUMENT", "negative"):
        await limit(rig, "night", -1)
    with refused("NOT_FOUND", 'did you mean "night"'):
        await rig.api.ListTasks(ListTasksRequest(workspace="nihgt"))
    with refused("INVALID_ARGUMENT", 'did you mean "max_running"'):
        mask = {"paths": ["max_runing"]}
        await rig.spaces.UpdateWorkspace(pb.UpdateWorkspaceRequest(update_mask=mask))
    first = await rig.spaces.ListWorkspaces(pb.ListWorkspacesRequest(page_size=1))
    rest = await rig.spaces.ListWorkspaces(
        pb.ListWorkspacesRequest(page_token=first.next_page_token)
    )
    assert [w.id for w in [*first.workspaces, *rest.workspaces]] == ["default", "night"]


async def test_only_an_unused_workspace_is_deleted_and_its_old_tasks_can_still_be_retried(rig):
    await rig.start(slots=0)
    await create(rig, "night")
    await rig.create(workspace="night")
    for id, words in (("default", "always exists"), ("night", "unfinished")):
        with refused("FAILED_PRECONDITION", words):
            await rig.spaces.DeleteWorkspace(pb.DeleteWorkspaceRequest(id=id))
    await rig.cancel("1")
    await rig.spaces.DeleteWorkspace(pb.DeleteWorkspaceRequest(id="night"))
    assert (await rig.retry("1")).workspace == "default"
