"""Creating, listing and ending tasks."""

import asyncio

import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_VIEWER
from shiftboss.scheduler.v1 import machines_pb2, machines_pb2_grpc, scheduler_pb2_grpc, task_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import CancelTaskRequest, ListTasksRequest
from shiftboss_common.text.units import MIB
from shiftboss_scheduler.change import lifecycle
from shiftboss_scheduler.service import MIGRATIONS
from shiftboss_scheduler.store.tables import Base
from tests.support.checks import assert_migrations_match, eventually, refused


def test_the_migrations_build_the_declared_tables(tmp_path):
    assert_migrations_match(Base.metadata, MIGRATIONS, tmp_path)


async def test_tasks_start_oldest_first_up_to_the_limit(rig):
    await rig.start(slots=2)
    *_, last = [await rig.create() for _ in range(4)]

    assert await rig.states() == ["STARTING", "STARTING", "QUEUED", "QUEUED"]
    assert last.wait_code == task_pb2.WAIT_CODE_NO_SLOT
    assert last.wait_reason == "laptop is full: 2 of 2 slots in use"

    await rig.runner.end("2", exit_code=0)
    assert await rig.states() == ["STARTING", "SUCCEEDED", "STARTING", "QUEUED"]
    third = await rig.get("3")
    assert (third.machine, third.wait_reason) == ("laptop", "")
    assert third.placement_note == "Started on laptop: slot 2 of 2."


async def test_a_burst_of_creates_never_passes_the_limit(rig):
    await rig.start(slots=3)
    await asyncio.gather(*(rig.create() for _ in range(40)))
    assert await rig.states() == ["STARTING"] * 3 + ["QUEUED"] * 37


async def test_skipping_the_queue_ignores_the_limit_and_the_gate(rig):
    await rig.start(gated=True, slots=0)
    await rig.create()
    task = await rig.create(skip_queue=True)
    assert await rig.states() == ["QUEUED", "STARTING"]
    assert "skipping the queue" in task.placement_note


async def test_a_report_fills_in_how_the_task_ended(rig):
    await rig.start()
    await rig.create(agent="codex", access=task_pb2.ACCESS_FULL)
    await rig.runner.report("1", "RUNNING", agent_conversation_id="abc")
    assert (await rig.until("1", "RUNNING")).agent_conversation_id == "abc"

    for _ in range(2):  # A repeat changes nothing.
        usage = {"input_tokens": 7}
        await rig.runner.end("1", "FAILED", reason="It broke.", last_message="bye", usage=usage)

    task = await rig.get("1")
    assert (task.end_reason, task.last_message, task.usage.input_tokens) == ("It broke.", "bye", 7)
    assert not task.HasField("exit_code")


async def test_a_repeated_request_makes_one_task_even_if_it_would_now_be_refused(rig):
    await rig.start()
    tasks = await asyncio.gather(*(rig.create("same") for _ in range(5)))
    rig.runner.findings.directory_problem = "/a does not exist."
    assert {task.id for task in [*tasks, await rig.create("same")]} == {"1"}
    assert len(await rig.states()) == 1


async def test_what_a_caller_cannot_set_is_ignored(rig):
    await rig.start(slots=0)
    task = await rig.create(id="9", state=task_pb2.TASK_STATE_SUCCEEDED, exit_code=0)
    assert (task.id, task.state) == ("1", task_pb2.TASK_STATE_QUEUED)
    assert not task.HasField("exit_code")


async def test_secrets_reach_the_runner_and_nobody_else(rig):
    await rig.start()
    created = await rig.create(env={"KEY": "hunter2"}, submitter_path="/my/bin")
    await rig.runner.run_of("1")

    assigned = rig.runner.assignments[0].task
    assert (dict(assigned.env), assigned.submitter_path) == ({"KEY": "hunter2"}, "/my/bin")
    seen = [created, await rig.get("1"), await rig.api.ListTasks(ListTasksRequest())]
    assert "hunter2" not in str([*seen, *await rig.events()])
    assert created.env_names == ["KEY"]


async def test_the_longest_prompts_are_whole_for_get_and_the_runner_and_cut_in_lists(rig):
    await rig.start(slots=6)
    prompt = "\x1b[1mfirst   line\n" + "é" * (MIB // 2 - 9)
    await asyncio.gather(*(rig.create(prompt=prompt) for _ in range(6)))

    await eventually(lambda: len(rig.runner.assignments) == 6)
    assert rig.runner.assignments[0].task.prompt == (await rig.get("1")).prompt == prompt
    listed = (await rig.api.ListTasks(ListTasksRequest())).tasks[0]
    assert (len(listed.prompt), listed.prompt_truncated, listed.title) == (1000, True, "first line")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"prompt": " \n"}, "prompt is empty"),
        ({"prompt": "x" * (MIB + 1)}, "1 MiB"),
        ({"prompt": "a\0b"}, "NUL"),
        ({"title": "x" * 201}, "200 characters"),
        ({"agent": "codx"}, 'did you mean "codex"?'),
        ({"directory": "here"}, "absolute path"),
        ({"env": {"A=secret": "b"}}, "NAME=VALUE"),
        ({"env": {"A": "\0"}}, "NUL"),
        ({"env": {"A": "x" * MIB}}, "100 KiB"),
        ({"request_id": "x" * 129}, "128 characters"),
        ({"timeout": {"seconds": 5, "nanos": -1}}, "timeout.nanos"),
        ({"timeout": {"nanos": 2_000_000_000}}, "timeout.nanos"),
        ({"earliest_start_time": {"seconds": 5, "nanos": -1}}, "earliest_start_time.nanos"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_task_is_refused_with_the_way_out(rig, fields, words):
    await rig.start()
    with refused("INVALID_ARGUMENT", words):
        await rig.create(**fields)
    assert await rig.states() == []


async def test_what_the_machine_finds_wrong_is_the_refusal(rig):
    await rig.start()
    rig.runner.findings.agent_problem = "codex is not installed."
    with refused("FAILED_PRECONDITION", "not installed"):
        await rig.create(agent="codex", access=task_pb2.ACCESS_FULL)


async def test_a_full_queue_refuses_more_until_there_is_room(rig, monkeypatch):
    monkeypatch.setattr(lifecycle, "MAX_QUEUED", 3)
    await rig.start(slots=0)
    for _ in range(3):
        await rig.create()
    with refused("RESOURCE_EXHAUSTED", "3 tasks"):
        await rig.create()
    await rig.cancel("2")
    assert (await rig.create()).id == "4"


@pytest.mark.parametrize("id", ["7", "", "x", "-1", "01", "9" * 30])
async def test_an_unknown_id_is_not_found(rig, id):
    await rig.start()
    await rig.create()
    with refused("NOT_FOUND", "shiftboss ps"):
        await rig.get(id)


async def test_lists_page_and_filter(rig):
    await rig.start(slots=1)
    for _ in range(6):
        await rig.create()
    request = ListTasksRequest(page_size=2, states=[task_pb2.TASK_STATE_QUEUED], newest_first=True)
    pages = [await rig.api.ListTasks(request)]
    while token := pages[-1].next_page_token:
        request.page_token = token
        pages.append(await rig.api.ListTasks(request))

    assert [[task.id for task in page.tasks] for page in pages] == [["6", "5"], ["4", "3"], ["2"]]
    assert {page.total_size for page in pages} == {5}


async def test_a_running_task_keeps_its_slot_until_its_processes_are_gone(rig):
    await rig.start(slots=1)
    await rig.create()
    await rig.create()
    cancelling = asyncio.create_task(rig.cancel("1"))
    await eventually(lambda: rig.runner.stops)
    assert await rig.states() == ["STARTING", "QUEUED"]

    await rig.runner.end("1", "STOPPED")

    assert (await cancelling).state == task_pb2.TASK_STATE_CANCELLED
    assert await rig.states() == ["CANCELLED", "STARTING"]


async def test_cancel_is_repeatable_and_refuses_a_finished_task(rig):
    await rig.start(slots=1)
    await rig.create()
    await rig.create()
    assert await rig.cancel("2") == await rig.cancel("2")
    await rig.runner.end("1")
    with refused("FAILED_PRECONDITION", "already succeeded"):
        await rig.cancel("1")
    assert await rig.states() == ["SUCCEEDED", "CANCELLED"]


async def test_a_viewer_reads_but_changes_nothing(rig, host):
    await rig.start(capabilities=["linux"])
    await rig.create()
    channel = host.link("scheduler", ROLE_VIEWER).channel
    with refused("PERMISSION_DENIED"):
        await scheduler_pb2_grpc.SchedulerServiceStub(channel).CancelTask(CancelTaskRequest(id="1"))
    listing = machines_pb2_grpc.MachineServiceStub(channel).ListMachines
    [machine] = (await listing(machines_pb2.ListMachinesRequest())).machines
    assert (machine.name, machine.connected, machine.running_count) == ("laptop", True, 1)
    assert machine.capabilities == ["linux"]
