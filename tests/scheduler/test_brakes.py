"""What the scheduler lets an orchestrator do."""

import asyncio
import re

import grpc
import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_ORCHESTRATOR
from shiftboss.scheduler.v1 import approval_pb2, board_pb2, column_pb2, task_pb2, workspaces_pb2
from shiftboss.scheduler.v1 import orchestrator_pb2 as orchestrators
from shiftboss.scheduler.v1 import scheduler_pb2 as pb
from shiftboss.scheduler.v1.board_pb2_grpc import BoardServiceStub
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_ORCHESTRATOR, ACTOR_PERSON, ACTOR_SCHEDULER
from shiftboss.scheduler.v1.scheduler_pb2_grpc import SchedulerServiceStub
from shiftboss.scheduler.v1.task_pb2 import ACCESS_ASK, ACCESS_EDIT, ACCESS_FULL, Task
from tests.support.checks import refused

DENIED = "PERMISSION_DENIED"
COMMAND, PLAN = approval_pb2.APPROVAL_KIND_COMMAND, approval_pb2.APPROVAL_KIND_PLAN


class Chief:
    """The orchestrator of the workspace "web", as its tools reach the scheduler."""

    def __init__(self, rig):
        self.rig = rig

    async def start(self, max_running=None, **settings):
        rig = self.rig
        await rig.start(slots=8)
        space = workspaces_pb2.Workspace(id="web", max_running=max_running)
        await rig.spaces.CreateWorkspace(workspaces_pb2.CreateWorkspaceRequest(workspace=space))
        settings = {"agent": "codex", "directory": "/web", "submitter_path": "/bin", **settings}
        request = orchestrators.StartOrchestratorRequest(id="web", orchestrator=settings)
        started = await rig.spaces.StartOrchestrator(request)
        self.task = started.task
        await rig.runner.report(self.task, "RUNNING")
        await rig.until(self.task, "RUNNING")
        link = rig.host.link("scheduler", ROLE_ORCHESTRATOR, "web", started.token_id)
        self.api, self.board = SchedulerServiceStub(link.channel), BoardServiceStub(link.channel)

    def create(self, request_id="", **fields):
        task = Task(prompt="fix it", **fields)
        return self.api.CreateTask(pb.CreateTaskRequest(task=task, request_id=request_id))

    def send(self, id, **fields):
        return self.api.SendMessage(pb.SendMessageRequest(id=id, text="more", **fields))

    def pause(self, id, **fields):
        return self.api.PauseTask(pb.PauseTaskRequest(id=id, **fields))

    def resume(self, id):
        return self.api.ResumeTask(pb.ResumeTaskRequest(id=id))

    def cancel(self, id):
        return self.api.CancelTask(pb.CancelTaskRequest(id=id))

    def approve(self, id, **fields):
        return self.api.ApproveTask(pb.ApproveTaskRequest(id=id, approval_id="ask-1", **fields))

    def edit(self, id, **fields):
        return self.api.UpdateTask(pb.UpdateTaskRequest(task=Task(id=id, **fields)))

    def move_card(self, id, column=column_pb2.COLUMN_NEXT):
        card = board_pb2.Card(task=id, column=column)
        return self.board.UpdateCard(board_pb2.UpdateCardRequest(card=card))

    def block(self, id, *blockers):
        card, mask = board_pb2.Card(task=id, blockers=blockers), {"paths": ["blockers"]}
        return self.board.UpdateCard(board_pb2.UpdateCardRequest(card=card, update_mask=mask))

    async def start_count(self):
        request = orchestrators.GetOrchestratorRequest(id="web")
        return (await self.rig.spaces.GetOrchestrator(request)).recent_start_count

    async def is_refused(self, call, *words, status=DENIED):
        """Check too that the call leaves no event, no project and no start behind."""
        before = await self._everything()
        with refused(status, *words):
            await call()
        assert await self._everything() == before

    async def _everything(self):
        events = [event for event in await self.rig.events() if event.task.id != self.task]
        projects = await self.rig.spaces.ListProjects(workspaces_pb2.ListProjectsRequest())
        return events, projects, await self.start_count()


@pytest.fixture
def chief(rig):
    return Chief(rig)


async def persons(rig, **fields):
    return (await rig.create(**{"agent": "codex", "workspace": "web", **fields})).id


async def asking(rig, kind, **fields):
    id = (await rig.begin(workspace="web", **fields)).id
    approval = approval_pb2.Approval(id="ask-1", kind=kind, title="make", command="make")
    await rig.runner.report(id, "RUNNING", approval=approval)
    return (await rig.until(id, "NEEDS_INPUT")).id


async def test_its_tasks_are_its_children_and_work_where_it_does(chief, rig):
    await chief.start(access=ACCESS_ASK)

    task = await chief.create()

    assert (task.workspace, task.directory, task.agent) == ("web", "/web", "codex")
    assert (task.parent_task, task.detached, task.access) == (chief.task, True, ACCESS_ASK)
    assert (await rig.runner.assigned(task.id, 1)).task.submitter_path == "/bin"


async def test_it_selects_only_the_tasks_of_its_workspace(chief, rig):
    await chief.start()
    ours = await persons(rig)
    await rig.create()

    request = pb.SelectTasksRequest(action=pb.TASK_ACTION_CANCEL, filter={})
    assert (await chief.api.SelectTasks(request)).ids == [ours]
    request.filter.workspace = "default"
    with refused(DENIED):
        await chief.api.SelectTasks(request)


async def test_what_it_does_is_recorded_as_the_orchestrators(chief, rig):
    await chief.start(max_running=0)
    id = await persons(rig)

    await chief.send(id)
    paused = await chief.pause(id)
    card = await chief.move_card(id, column_pb2.COLUMN_LATER)

    [message] = (await rig.api.ListMessages(pb.ListMessagesRequest(task=id))).messages
    assert {message.actor, paused.pause.actor, card.moves[0].actor} == {ACTOR_ORCHESTRATOR}


async def test_what_it_drops_says_so_and_does_not_wake_it(chief, rig):
    await chief.start(max_running=0)
    dropped, other = await persons(rig), await persons(rig)

    assert (await chief.cancel(dropped)).end_reason == "Cancelled by the orchestrator."
    assert (await rig.cancel(other)).canceller == ACTOR_PERSON
    await rig.runner.end(chief.task, agent_conversation_id="talk")

    news = (await rig.runner.assigned(chief.task, 2)).order.message.text
    assert re.findall(r"- Task (\d+)", news) == [other]
    assert not (await rig.retry(dropped)).canceller


async def test_its_tasks_wait_for_the_workspaces_limit(chief):
    await chief.start(max_running=1)

    first, second = await chief.create(), await chief.create(priority=task_pb2.PRIORITY_URGENT)

    assert (first.wait_code, second.wait_code) == (0, task_pb2.WAIT_CODE_WORKSPACE_LIMIT)


@pytest.mark.parametrize("sandbox", ["SANDBOX_MODE_ON", "SANDBOX_MODE_OFF"])
async def test_it_cannot_reach_outside_its_workspace_by_a_new_task(chief, rig, sandbox):
    await chief.start(sandbox=sandbox)
    other = await persons(rig, workspace="default", directory="/api", column="COLUMN_LATER")

    for fields in (
        {"workspace": "default"},
        {"after": [other]},
        {"parent_task": other},
        {"directory": "/api"},
        {"directory": "/home"},
    ):
        await chief.is_refused(lambda fields=fields: chief.create(**fields), "outside", "web")
    await chief.is_refused(
        lambda: chief.create(directory="/web/../api"), "..", status="INVALID_ARGUMENT"
    )


async def test_a_directory_below_its_own_becomes_a_project_of_its_workspace(chief, rig):
    await chief.start(sandbox="SANDBOX_MODE_OFF")

    first, second = [await chief.create(directory="/web/docs") for _ in range(2)]

    project = await rig.spaces.GetProject(workspaces_pb2.GetProjectRequest(id=first.project))
    assert (project.workspace, second.project) == ("web", first.project)


async def test_its_request_ids_meet_nobody_elses(chief, rig):
    await chief.start()
    secret = await rig.create("key", prompt="a secret")

    first, again = await chief.create("key"), await chief.create("key")

    assert secret.id != first.id == again.id
    assert await chief.start_count() == 1


async def test_no_new_task_gets_more_than_it_has(chief):
    await chief.start(access=ACCESS_EDIT)

    for fields, word in (
        ({"access": ACCESS_FULL}, "full access"),
        ({"agent": "shell", "access": ACCESS_ASK}, "full access"),
        ({"check": "make"}, "check"),
        ({"check": ""}, "check"),
        ({"env": {"BASH_ENV": "x"}}, "env"),
        ({"submitter_path": "/web/bin"}, "submitter_path"),
        ({"desktop": True}, "desktop"),
        ({"open_pull_request": True}, "open_pull_request"),
        ({"follow": True}, "follow"),
    ):
        await chief.is_refused(lambda fields=fields: chief.create(**fields), word)


async def test_with_full_access_it_runs_commands_but_skips_no_queue(chief):
    await chief.start(access=ACCESS_FULL)

    assert (await chief.create(agent="shell", env={"CI": "1"})).access == ACCESS_FULL
    assert (await chief.create()).access == ACCESS_EDIT
    for name, value in (
        ("skip_queue", True),
        ("max_retries", 100),
        ("continuation", {"agent_conversation_id": "theirs"}),
    ):
        await chief.is_refused(lambda fields={name: value}: chief.create(**fields), name)


async def test_it_changes_nothing_of_a_task_but_the_priority(chief, rig):
    await chief.start(max_running=0)
    id = await persons(rig)

    assert (await chief.edit(id, priority="PRIORITY_URGENT")).priority == task_pb2.PRIORITY_URGENT
    for name, value in (("access", ACCESS_FULL), ("workspace", "default"), ("prompt", "other")):
        await chief.is_refused(lambda fields={name: value}: chief.edit(id, **fields), name)


async def test_it_can_stop_but_not_drive_a_task_that_has_more_access(chief, rig):
    await chief.start()
    planned = await asking(rig, PLAN, access=ACCESS_FULL)
    held = await persons(rig, access=ACCESS_FULL, column="COLUMN_LATER")

    await chief.is_refused(lambda: chief.approve(planned), "full access")
    await chief.is_refused(lambda: chief.send(planned), "full access")
    await chief.is_refused(lambda: chief.move_card(held), "full access")
    await chief.pause(held, duration={"seconds": 1})
    await chief.is_refused(lambda: chief.move_card(held), "full access")
    await chief.is_refused(lambda: chief.resume(held), "full access")
    assert (await chief.cancel(held)).state == task_pb2.TASK_STATE_CANCELLED


async def test_it_answers_plans_and_no_request_for_permission(chief, rig):
    await chief.start()
    asks, planned = await asking(rig, COMMAND), await asking(rig, PLAN)

    await chief.is_refused(lambda: chief.approve(asks), "only a person")
    await chief.is_refused(lambda: chief.send(asks, now=True), "only a person")
    await chief.is_refused(lambda: chief.approve(planned, always=True), "always")

    assert (await chief.send(asks)).pending_approval.id == "ask-1"
    assert not (await chief.approve(planned)).HasField("pending_approval")


async def test_a_persons_pause_stands(chief, rig):
    await chief.start(max_running=0)
    id = await persons(rig)
    await rig.pause(id)

    await chief.is_refused(lambda: chief.resume(id), "a person")
    await chief.is_refused(lambda: chief.pause(id, duration={"seconds": 1}), "a person")
    await chief.is_refused(lambda: chief.cancel(id), "a person")

    assert (await chief.send(id)).state == task_pb2.TASK_STATE_PAUSED


async def test_it_does_nothing_to_its_own_task(chief):
    await chief.start(access=ACCESS_FULL)

    for call in (chief.cancel, chief.pause, chief.resume, chief.send, chief.approve):
        await chief.is_refused(lambda call=call: call(chief.task), "itself")
    await chief.is_refused(lambda: chief.edit(chief.task, priority="PRIORITY_NORMAL"), "itself")
    await chief.is_refused(lambda: chief.create(after=[chief.task]), "itself")


async def test_every_way_to_start_a_task_counts_against_the_cap(chief, rig):
    await chief.start(max_running=0, max_starts_per_hour=4)

    async def ways():
        ended, paused = await persons(rig), await persons(rig)
        held = await persons(rig, column="COLUMN_LATER")
        await rig.cancel(ended)
        await chief.pause(paused)
        return (
            chief.create,
            lambda: chief.send(ended),
            lambda: chief.resume(paused),
            lambda: chief.move_card(held),
        )

    for count, start in enumerate(await ways(), start=1):
        await start()
        assert await chief.start_count() == count
    for start in await ways():
        await chief.is_refused(start, "4 starts", "wait 1h", status="RESOURCE_EXHAUSTED")


async def test_it_keeps_work_on_the_board_past_its_cap_and_each_task_counts_once(chief):
    await chief.start(max_starts_per_hour=1)
    first, second = [(await chief.create(column="COLUMN_LATER")).id for _ in range(2)]
    await chief.block(first, "needs the key")
    await chief.move_card(first)
    assert await chief.start_count() == 0

    card = await chief.block(first)

    assert (card.column, await chief.start_count()) == (column_pb2.COLUMN_NOW, 1)
    assert [move.actor for move in card.moves] == [ACTOR_SCHEDULER, ACTOR_ORCHESTRATOR]
    assert [recorded.actor for recorded in card.blocker_sets] == [ACTOR_ORCHESTRATOR] * 2
    await chief.is_refused(lambda: chief.move_card(second), "1 start", status="RESOURCE_EXHAUSTED")
    await chief.is_refused(
        lambda: chief.create(column="COLUMN_LATER", access=ACCESS_FULL), "full access"
    )
    assert (await chief.move_card(second, column_pb2.COLUMN_FUTURE)).deferral_count == 0


async def test_it_reads_and_changes_no_card_of_another_workspace(chief, rig):
    await chief.start()
    other = await persons(rig, workspace="default", column="COLUMN_LATER")

    for call in (
        lambda: chief.board.GetCard(board_pb2.GetCardRequest(task=other)),
        lambda: chief.move_card(other),
        lambda: chief.block(other, "mine now"),
    ):
        await chief.is_refused(call, "outside", "web")


async def test_asking_for_plan_after_plan_meets_the_cap_and_approving_does_not(chief, rig):
    await chief.start(max_starts_per_hour=1)
    first, second = await asking(rig, PLAN), await asking(rig, PLAN)

    await chief.send(first)

    await chief.is_refused(lambda: chief.send(second), "1 start", status="RESOURCE_EXHAUSTED")
    assert not (await chief.approve(second)).HasField("pending_approval")


async def test_the_cap_holds_side_by_side_and_over_a_restart_for_an_hour(chief, rig, clock):
    await chief.start(max_running=0, max_starts_per_hour=3)

    answers = await asyncio.gather(*(chief.create() for _ in range(8)), return_exceptions=True)

    refusals = [answer.code() for answer in answers if isinstance(answer, grpc.RpcError)]
    assert refusals == [grpc.StatusCode.RESOURCE_EXHAUSTED] * 5
    await rig.restart_scheduler()
    await rig.runner.connect()
    clock.advance(3599)
    with refused("RESOURCE_EXHAUSTED", "wait 1s"):
        await chief.create()
    clock.advance(1)
    await chief.create()
    assert await chief.start_count() == 1


async def test_it_sets_no_option_with_a_message_and_drives_no_task_that_is_given_more(chief, rig):
    await chief.start()
    id = await persons(rig)

    await chief.is_refused(
        lambda: chief.send(id, options={"access": ACCESS_FULL}), "not set access"
    )
    cleared = {"paths": ["sandbox"]}
    await chief.is_refused(lambda: chief.send(id, update_mask=cleared), "not set sandbox")
    await rig.send(id, "more", options={"access": ACCESS_FULL})
    await chief.is_refused(lambda: chief.send(id), "full access")
