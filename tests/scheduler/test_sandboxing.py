"""Where a task that needs a sandbox may run, and what a sandboxed orchestrator may do."""

import asyncio

from shiftboss.scheduler.v1 import scheduler_pb2 as pb
from shiftboss.scheduler.v1 import task_pb2, workspaces_pb2
from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_OFF as OFF
from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_ON as ON
from shiftboss.scheduler.v1.task_pb2 import ACCESS_FULL
from tests.scheduler.model_repo import ModelRepo
from tests.scheduler.test_brakes import DENIED, Chief
from tests.scheduler.test_merges import enqueue, left
from tests.scheduler.test_workspaces import set_project
from tests.support.checks import refused

BROKEN = "bubblewrap is not installed; install it"


async def test_only_a_task_that_needs_a_sandbox_is_refused_where_there_is_none(rig):
    await rig.start(slots=8, sandbox_problem=BROKEN)
    rig.runner.findings.sandbox_problem = BROKEN

    for fields in ({"agent": "codex"}, {"sandbox": ON}):
        with refused("FAILED_PRECONDITION", BROKEN, "--no-sandbox"):
            await rig.create(**fields)
    with refused("INVALID_ARGUMENT", "SANDBOX_MODE_ON"):
        await rig.create(sandbox=7)
    await rig.create()
    await rig.create(agent="codex", sandbox=OFF)
    await rig.create(agent="codex", access=ACCESS_FULL)
    assert await rig.states() == ["STARTING"] * 3


async def test_a_task_goes_only_to_a_machine_that_can_confine_it_or_has_that_turned_off(rig):
    await rig.in_a_repository(installed_agents=["codex"], sandbox_enabled=None)
    await rig.join("broken", sandbox_problem=BROKEN)
    await rig.join("off", sandbox_enabled=False, sandbox_problem=BROKEN)
    for machine, cause in (("laptop", "its runner is too old"), ("broken", BROKEN)):
        with refused("FAILED_PRECONDITION", f"on {machine}: {cause}"):
            await rig.create(agent="codex", pinned_machine=machine)
    with refused("FAILED_PRECONDITION", "needs a sandbox"):
        await rig.create(agent="codex", sandbox=ON)

    await asyncio.gather(rig.create(agent="codex"), rig.runner.do("1", "SEND"))
    assert (await rig.until("1", "STARTING")).machine == "off"


async def test_a_queued_task_waits_with_the_fix_until_its_machine_is_mended(rig):
    await rig.start(slots=0)
    await rig.create(agent="codex")
    await rig.restart_scheduler()
    await rig.runner.connect(sandbox_problem=BROKEN)
    assert BROKEN in (await rig.until("1", "NEEDS")).wait_reason

    await rig.restart_scheduler()
    await rig.runner.connect()
    await rig.until("1", "STARTING")


async def test_a_merge_check_is_sandboxed_as_its_tasks_are_and_never_serves_both_kinds(rig):
    await rig.in_a_repository(slots=4)
    repo = ModelRepo(rig)
    running = asyncio.create_task(repo.run())
    kinds = [{}, {"sandbox": OFF}, {"access": ACCESS_FULL}, {"access": ACCESS_FULL, "sandbox": ON}]
    ids = [await rig.finish(f"file-{n}", **fields) for n, fields in enumerate(kinds)]
    await enqueue(rig, *ids)
    await left(rig, *ids)
    running.cancel()

    checks = [(c.merge_check.tasks, c.merge_check.sandboxed, c.sandbox == ON) for c in repo.checks]
    assert checks == [(["1"], True, False), (["2", "3"], False, False), (["4"], True, True)]


async def test_a_sandboxed_orchestrator_starts_and_steers_only_sandboxed_tasks(rig):
    chief = Chief(rig)
    await chief.start(access=ACCESS_FULL, sandbox=ON)

    for fields in ({}, {"agent": "shell"}, {"access": ACCESS_FULL}):
        assert (await chief.create(**fields)).sandbox == ON
    for fields in (
        {"sandbox": OFF},
        {"env": {"A": "b"}},
        {"submitter_path": "/x"},
        {"branch": "b"},
    ):
        with refused(DENIED, "sandbox"):
            await chief.create(**fields)
    for fields in ({"sandbox": OFF}, {"access": ACCESS_FULL}):
        task = await rig.begin(workspace="web", **fields)
        with refused(DENIED, "may run without a sandbox"):
            await chief.send(task.id)

    await rig.join("off", sandbox_enabled=False)
    usual = await rig.begin(workspace="web")
    assert (await chief.send(usual.id)).queued_message_count == 1
    with refused(DENIED, "may run without a sandbox"):
        await chief.api.MoveTask(pb.MoveTaskRequest(id=usual.id, machine="off"))


async def test_a_sandboxed_orchestrator_uses_only_directories_that_a_person_chose(rig):
    chief = Chief(rig)
    await chief.start()
    with refused(DENIED, "project set --workspace web"):
        await chief.create(directory="/web/app")

    known = await rig.spaces.OpenProject(workspaces_pb2.OpenProjectRequest(directory="/web/app"))
    await set_project(rig, known.id, workspace="web")
    assert (await chief.create(directory="/web/app")).project == known.id

    rig.runner.findings.project_directory = "/home/keys"  # Where a link there now leads.
    with refused(DENIED, "outside"):
        await chief.create(directory="/web/app")


async def test_an_orchestrator_outside_a_sandbox_may_start_tasks_outside_one(rig):
    chief = Chief(rig)
    await chief.start(sandbox=OFF)

    task = await chief.create(sandbox=OFF)
    assert (task.sandbox, task.access) == (OFF, task_pb2.ACCESS_EDIT)
