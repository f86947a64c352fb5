"""The real scheduler and load service on a fake clock, with each test playing the machine."""

import asyncio

import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE, ROLE_SERVICE
from shiftboss.internal.load.v1 import sampler_pb2, sampler_pb2_grpc
from shiftboss.internal.runner.v1 import repo_ops_pb2, runner_pb2, runner_pb2_grpc
from shiftboss.internal.runner.v1.runner_pb2 import ConnectRequest, Findings, Hello, RunReport
from shiftboss.load.v1.load_pb2 import Reading
from shiftboss.scheduler.v1 import (
    agents_pb2_grpc,
    board_pb2_grpc,
    machines_pb2_grpc,
    review_pb2_grpc,
    scheduler_pb2,
    scheduler_pb2_grpc,
    task_pb2,
    workspaces_pb2_grpc,
)
from shiftboss.scheduler.v1.machines_pb2 import Machine
from shiftboss_common.auth.tokens import OWN_MACHINE_TOKEN_ID, Caller
from shiftboss_common.contracts.protocol import REVISION
from shiftboss_common.text.units import GIB
from shiftboss_load.service import open_load
from shiftboss_load.settings import LoadSettings
from shiftboss_scheduler.decide.model import Policy
from shiftboss_scheduler.service import open_scheduler
from shiftboss_scheduler.settings import SchedulerSettings
from tests.scheduler.branch_statuses import branch_status
from tests.scheduler.model_repo import ModelRepo
from tests.scheduler.orchestrators import Chief
from tests.support.checks import eventually


class Puppet:
    """Speaks the runner's protocol, and does only what the test tells it to."""

    def __init__(self, host, name="laptop", *, own=True):
        self._stub = runner_pb2_grpc.RunnerServiceStub(host.link("scheduler", None).channel)
        token = host.signer.sign(Caller(OWN_MACHINE_TOKEN_ID if own else name, ROLE_MACHINE, name))
        self._metadata = [("authorization", f"Bearer {token}")]
        self._listener = None
        self.assignments = []
        self.stops = []
        self.orders = {}
        self.tasks_waiting = None
        self.recorded = []
        self.ops = []  # Those that no test has taken yet.
        self.findings = Findings()

    async def connect(self, *, slots=2, runs=(), boot_id="boot-1", **machine):
        self._call = self._stub.Connect(metadata=self._metadata)
        self._writing = asyncio.Lock()
        usual = {"agents": ["claude", "codex"], "sandbox_enabled": True}
        machine = Machine(max_running=slots, **usual | machine)
        self._hello = Hello(machine=machine, boot_id=boot_id, runs=runs, protocol=REVISION)
        await self._write(hello=self._hello)
        self.tasks_waiting = None
        self._listener = asyncio.create_task(self._listen())
        await eventually(lambda: self.tasks_waiting is not None)

    async def first_answer_to(self, hello):
        requests = iter([ConnectRequest(hello=hello)])
        return await self._stub.Connect(requests, metadata=self._metadata).read()

    async def leave(self, runs):
        self._hello.leaving, self._hello.runs[:] = True, runs
        await self._write(hello=self._hello)

    def disconnect(self):
        if self._listener:
            self._listener.cancel()
            self._call.cancel()

    async def run_of(self, task_id):
        """Return the id of the task's latest run, once there is one."""
        await eventually(lambda: any(a.task.id == task_id for a in self.assignments))
        return [a.run for a in self.assignments if a.task.id == task_id][-1]

    async def report(self, task_id, state, **fields):
        run = await self.run_of(task_id)
        state = runner_pb2.RunState.Value(f"RUN_STATE_{state}")
        await self._write(reports=[RunReport(run=run, state=state, **fields)])
        return run

    async def end(self, task_id, state="SUCCEEDED", **fields):
        """Report an end, and wait until it is recorded."""
        heard = len(self.recorded)
        run = await self.report(task_id, state, **fields)
        await eventually(lambda: run in self.recorded[heard:])

    async def end_together(self, *task_ids):
        runs = [await self.run_of(id) for id in task_ids]
        state = runner_pb2.RUN_STATE_SUCCEEDED
        await self._write(reports=[RunReport(run=run, state=state) for run in runs])
        await eventually(lambda: set(runs) <= set(self.recorded))

    async def desired(self, task_id, desired_state):
        """Return the latest order for the task's run, once it has this desired state."""
        run, desired_state = (
            await self.run_of(task_id),
            runner_pb2.DesiredState.Value(f"DESIRED_STATE_{desired_state}"),
        )
        await eventually(
            lambda: run in self.orders and self.orders[run].desired_state == desired_state
        )
        return self.orders[run]

    async def ordered(self, task_id, condition):
        """Return the latest order for the task's run, once it meets a condition."""
        run = await self.run_of(task_id)
        await eventually(lambda: run in self.orders and condition(self.orders[run]))
        return self.orders[run]

    async def assigned(self, task_id, count):
        """Return the assignment of the task's run of this number, once there is one."""

        def probe():
            return [a for a in self.assignments if a.task.id == task_id][count - 1 :]

        return (await eventually(probe))[0]

    async def take_op(self, task_id, kind):
        """Take the next operation of this kind for a task, once there is one."""
        wanted = (task_id, repo_ops_pb2.RepoOpKind.Value(f"REPO_OP_KIND_{kind}"))
        found = await eventually(lambda: [e for e in self.ops if (e.task.id, e.kind) == wanted])
        self.ops.remove(found[0])
        return found[0]

    async def answer(self, op, **result):
        await self._write(results=[repo_ops_pb2.RepoOpResult(id=op.id, **result)])

    async def do(self, task_id, kind, **result):
        op = await self.take_op(task_id, kind)
        await self.answer(op, **result)
        return op

    async def freeze(self, task_id, desired_state="PAUSE_AFTER_TURN"):
        order = await self.desired(task_id, desired_state)
        await self.report(task_id, "FROZEN", order_number=order.number)

    async def _listen(self):
        while orders := await self._call.read():
            await self._take(orders)

    async def _take(self, orders):
        self.assignments += orders.assignments
        self.stops += [
            o.run for o in orders.orders if o.desired_state == runner_pb2.DESIRED_STATE_STOP
        ]
        self.orders |= {order.run: order for order in orders.orders}
        if orders.HasField("tasks_waiting"):
            self.tasks_waiting = orders.tasks_waiting
        self.recorded += orders.recorded_runs
        self.ops += orders.ops
        for asked in orders.inspections:
            findings = Findings(id=asked.id, directory=asked.directory, agent=asked.agent)
            findings.MergeFrom(self.findings)
            await self._write(findings=[findings])

    async def _write(self, **fields):
        async with self._writing:
            await self._call.write(ConnectRequest(**fields))


class Rig:
    def __init__(self, host, home, clock):
        self.host, self.home, self.clock = host, home, clock
        self.api = scheduler_pb2_grpc.SchedulerServiceStub(host.link("scheduler").channel)
        self.spaces = workspaces_pb2_grpc.WorkspaceServiceStub(host.link("scheduler").channel)
        self.agents = agents_pb2_grpc.AgentServiceStub(host.link("scheduler").channel)
        self.reviews = review_pb2_grpc.ReviewServiceStub(host.link("scheduler").channel)
        self.board = board_pb2_grpc.BoardServiceStub(host.link("scheduler").channel)
        self.machines = machines_pb2_grpc.MachineServiceStub(host.link("scheduler").channel)
        self.runner = Puppet(host)
        self.joined = []
        self.desktops = None  # A link, for a scheduler that is to have desktops.
        self._scheduler = None

    async def start(self, *, gated=False, settings=None, **connection):
        if gated:
            self.load = await self.host.start(
                "load", open_load(self.home, LoadSettings(), self.clock)
            )
        self.policy = Policy(SchedulerSettings(**settings or {}), gated)
        await self.restart_scheduler()
        await self.runner.connect(**connection)
        return self

    async def join(self, name, **connection):
        """Connect a further machine, which has codex."""
        self.joined.append(puppet := Puppet(self.host, name, own=False))
        await puppet.connect(**{"installed_agents": ["codex"], **connection})
        return puppet

    def disconnect(self):
        for puppet in (self.runner, *self.joined):
            puppet.disconnect()

    async def stop_scheduler(self):
        self.disconnect()
        if self._scheduler:
            await self._scheduler.stop()
        self._scheduler = None

    async def restart_scheduler(self):
        await self.stop_scheduler()
        load = self.host.link("load", ROLE_SERVICE)
        links = {"desktops": self.desktops, "access": self.host.link("access", ROLE_SERVICE)}
        opening = open_scheduler(self.home, self.clock, load, self.policy, **links)
        self._scheduler = await self.host.start("scheduler", opening)

    async def sample(self, machine="laptop", **figures):
        calm = {"cores": 4, "load_per_core": 0.1, "disk_free_bytes": 100 * GIB}
        memory = {"memory_total_bytes": 16 * GIB, "memory_available_bytes": 12 * GIB}
        link = self.host.link("load", ROLE_MACHINE, machine)
        request = sampler_pb2.ReportSamplesRequest(reading=Reading(**calm | memory | figures))
        await sampler_pb2_grpc.SamplerServiceStub(link.channel).ReportSamples(iter([request]))

    async def create(self, request_id="", **fields):
        task = task_pb2.Task(**{"prompt": "true", "agent": "shell", "directory": "/a", **fields})
        request = scheduler_pb2.CreateTaskRequest(task=task, request_id=request_id)
        return await self.api.CreateTask(request)

    async def begin(self, **fields):
        """Create an agent's task, and have its run begin a conversation."""
        id = (await self.create(**{"agent": "codex", **fields})).id
        await self.runner.report(id, "RUNNING", agent_conversation_id=f"talk-{id}")
        return await self.until(id, "RUNNING")

    async def send(self, id, text, **fields):
        request = scheduler_pb2.SendMessageRequest(id=id, text=text, **fields)
        return await self.api.SendMessage(request)

    async def approve(self, id, approval_id, **fields):
        request = scheduler_pb2.ApproveTaskRequest(id=id, approval_id=approval_id, **fields)
        return await self.api.ApproveTask(request)

    async def deny(self, id, approval_id, **fields):
        request = scheduler_pb2.DenyTaskRequest(id=id, approval_id=approval_id, **fields)
        return await self.api.DenyTask(request)

    async def in_a_repository(self, **connection):
        await self.start(**connection)
        self.runner.findings.MergeFrom(Findings(repository=True, current_branch="main"))

    async def finish(self, *paths, flags=(), passed=None, **fields):
        """Have an agent's task succeed with these files changed, and return its id."""
        id = (await self.begin(**fields)).id
        await self.succeed(id, *paths, flags=flags, passed=passed)
        return id

    async def succeed(self, id, *paths, flags=(), passed=None, **changes):
        status = branch_status(id, *paths, flags=flags, changes=changes)
        result = None if passed is None else {"passed": passed}
        await self.runner.end(id, branch_status=status, check_result=result)

    async def archive(self, id):
        return await self.api.ArchiveTask(scheduler_pb2.ArchiveTaskRequest(id=id))

    async def unarchive(self, id):
        return await self.api.UnarchiveTask(scheduler_pb2.UnarchiveTaskRequest(id=id))

    async def once(self, id, condition):
        """Return the task once it meets a condition."""

        async def probe():
            return condition(task := await self.get(id)) and task

        return await eventually(probe)

    async def get(self, id):
        return await self.api.GetTask(scheduler_pb2.GetTaskRequest(id=id))

    async def cancel(self, id):
        return await self.api.CancelTask(scheduler_pb2.CancelTaskRequest(id=id))

    async def retry(self, id):
        return await self.api.RetryTask(scheduler_pb2.RetryTaskRequest(id=id))

    async def pause(self, id, **terms):
        return await self.api.PauseTask(scheduler_pb2.PauseTaskRequest(id=id, **terms))

    async def resume(self, id):
        return await self.api.ResumeTask(scheduler_pb2.ResumeTaskRequest(id=id))

    async def freeze(self, id, **terms):
        """Pause a running command, with the runner doing its part."""
        paused, _ = await asyncio.gather(self.pause(id, **terms), self.runner.freeze(id))
        return paused

    async def pauses(self, id):
        return list((await self.api.ListPauses(scheduler_pb2.ListPausesRequest(task=id))).pauses)

    async def edit(self, id, **fields):
        task, mask = task_pb2.Task(id=id, **fields), {"paths": list(fields)}
        return await self.api.UpdateTask(
            scheduler_pb2.UpdateTaskRequest(task=task, update_mask=mask)
        )

    async def states(self):
        page = await self.api.ListTasks(scheduler_pb2.ListTasksRequest())
        return [task_pb2.TaskState.Name(t.state).removeprefix("TASK_STATE_") for t in page.tasks]

    async def until(self, id, what):
        """Return the task once its state or wait code has this name."""

        async def probe():
            task = await self.get(id)
            names = task_pb2.TaskState.Name(task.state), task_pb2.WaitCode.Name(task.wait_code)
            return (f"TASK_STATE_{what}" in names or f"WAIT_CODE_{what}" in names) and task

        return await eventually(probe)

    async def events(self, after=0, **filters):
        """Return the events so far."""
        newest = (await self.api.ListTasks(scheduler_pb2.ListTasksRequest())).revision
        watch = self.api.WatchTasks(
            scheduler_pb2.WatchTasksRequest(after_revision=after, **filters)
        )
        events = []
        async for batch in watch:
            events += batch.events
            if batch.revision >= newest:
                watch.cancel()
                return events
        raise AssertionError("the watch ended")


@pytest.fixture
async def rig(host, home, clock):
    rig = Rig(host, home, clock)
    yield rig
    rig.disconnect()


@pytest.fixture
async def chief(rig):
    return Chief(await rig.start())


@pytest.fixture
async def repo(rig):
    await rig.in_a_repository(slots=4)
    model = ModelRepo(rig)
    running = asyncio.create_task(model.run())
    yield model
    running.cancel()
