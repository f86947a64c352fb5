"""Runners that speak the real protocol and run nothing, and a process that holds a fleet of them.

Usage: python -m tests.benchmarks.simulated_runners HOME RUNNERS QUEUED AGENT

It fills the server of that home, and prints a line. Then for each line that it reads it ends one
run, and prints the seconds until that runner has its next.
"""

import asyncio
import contextlib
import itertools
import random
import sys
import time
from pathlib import Path

import grpc

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE, ROLE_OWNER
from shiftboss.chat.v1.chat_pb2 import GetConversationRequest
from shiftboss.chat.v1.chat_pb2_grpc import ChatServiceStub
from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOpResult
from shiftboss.internal.runner.v1.runner_pb2 import ConnectRequest, Findings, Hello, RunReport
from shiftboss.internal.runner.v1.runner_pb2_grpc import RunnerServiceStub
from shiftboss.load.v1.load_pb2 import Reading
from shiftboss.scheduler.v1 import scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.scheduler_pb2_grpc import SchedulerServiceStub
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_WORKTREE
from shiftboss_client.endpoints import Endpoints
from shiftboss_common.auth.tokens import OWN_MACHINE_TOKEN_ID, Caller, Signer
from shiftboss_common.clock import SystemClock
from shiftboss_common.contracts.protocol import REVISION
from shiftboss_common.home import Home
from shiftboss_common.loops import Signal, in_background
from shiftboss_common.rpc.links import Link
from shiftboss_common.text.units import GIB, MIB
from shiftboss_load.sampler import Sampler
from shiftboss_load.settings import LoadSettings
from tests.scheduler.branch_statuses import branch_status

SLOTS = 4
_RUN_BYTES = 200 * MIB
_POLL_SECONDS = 0.25
_SETTINGS = LoadSettings()


class SimulatedSampler(Sampler):
    """The real sampler, with made-up figures."""

    def __init__(self, link, runs, run_ended):
        unused = {"capabilities": set, "task_roots": dict, "disk_paths": set}
        super().__init__(link, _SETTINGS, SystemClock(), run_ended=run_ended, **unused)
        self._runs = runs

    async def _sample(self):
        return Reading(
            cores=8,
            load_per_core=random.uniform(0.1, 0.5),
            disk_free_bytes=100 * GIB,
            memory_total_bytes=16 * GIB,
            memory_available_bytes=12 * GIB - len(self._runs) * _RUN_BYTES,
            tasks=[{"task": id, "memory_bytes": _RUN_BYTES} for id in self._runs.values()],
        )


class SimulatedRunner:
    def __init__(self, link):
        self.runs = {}  # The task of each, oldest first.
        self.greeted = False
        self._call = RunnerServiceStub(link.channel).Connect()
        self._outbox = asyncio.Queue()
        self._assigned, self._assigned_at, self._run_ended = Signal(), None, Signal()
        self._sampler = SimulatedSampler(link, self.runs, self._run_ended)
        machine = {"max_running": SLOTS, "agents": ["codex"], "installed_agents": ["codex"]}
        machine["sandbox_enabled"] = True
        self._say(hello=Hello(machine=machine, boot_id="boot", protocol=REVISION))

    async def run(self):
        async with in_background(self._speak, self._listen):
            # Real machines are not synchronised.
            await asyncio.sleep(random.uniform(0, _SETTINGS.sample_interval.total_seconds()))
            await self._sampler.run()

    async def time_to_refill(self):
        run = next(iter(self.runs))
        ended = RunReport(
            run=run,
            state=runner_pb2.RUN_STATE_SUCCEEDED,
            branch_status=branch_status(self.runs.pop(run), "parser.py"),
            returned=True,
            peak_memory_bytes=_RUN_BYTES,
        )
        assigned, freed_at = self._assigned.next(), time.perf_counter()
        self._say(reports=[ended])
        self._run_ended.fire()
        await assigned.wait()
        return self._assigned_at - freed_at

    def _say(self, **fields):
        self._outbox.put_nowait(ConnectRequest(**fields))

    async def _speak(self):
        while True:
            await self._call.write(await self._outbox.get())

    async def _listen(self):
        async for orders in self._call:
            self.greeted = True
            for given in orders.assignments:
                self._assigned_at = time.perf_counter()
                self._assigned.fire()
                self._start(given)
            for asked in orders.inspections:
                found = Findings(id=asked.id, directory=asked.directory, agent=asked.agent)
                found.repository, found.current_branch = True, "main"
                self._say(findings=[found])
            for op in orders.ops:
                done = RepoOpResult(id=op.id, branch_status=branch_status(op.task.id, "parser.py"))
                self._say(results=[done])
        raise ConnectionError("the server closed a runner's stream")

    def _start(self, given):
        id = self.runs[given.run] = given.task.id
        report = RunReport(
            run=given.run, state=runner_pb2.RUN_STATE_RUNNING, branch_status=branch_status(id)
        )
        if given.task.agent != "shell":
            report.agent_conversation_id = f"talk-{id}"
        self._say(reports=[report])


async def until(condition):
    """Wait with no timeout: the benchmark's own process enforces the deadline."""
    while not condition():
        await asyncio.sleep(_POLL_SECONDS)


@contextlib.asynccontextmanager
async def connected_fleet(home, size):
    """Yield the runners, the first of them the server's own, and the owner's channel."""
    address, signer = Endpoints.read(home).address_of("scheduler", {}), Signer.of(home)
    names = [f"machine-{number:03}" for number in reversed(range(size))]
    callers = [Caller(OWN_MACHINE_TOKEN_ID, ROLE_MACHINE, names[0])]
    callers += [Caller(name, ROLE_MACHINE, name) for name in names[1:]]
    callers.append(Caller("owner", ROLE_OWNER))
    *links, owner = [Link(lambda: address, signer.sign(caller)) for caller in callers]
    runners = [SimulatedRunner(link) for link in links]
    async with in_background(*(runner.run for runner in runners)):
        await until(lambda: all(runner.greeted for runner in runners))
        yield runners, owner.channel
    await asyncio.gather(*(link.close() for link in (*links, owner)))


async def fill(runners, owner, task, queued):
    """Fill every slot, queue this many more tasks, and wait until the server has processed them."""
    scheduler, chat = SchedulerServiceStub(owner), ChatServiceStub(owner)
    for count in (len(runners) * SLOTS, queued):
        request = scheduler_pb2.BatchCreateTasksRequest(defaults=task, entries=[{}] * count)
        last = (await scheduler.BatchCreateTasks(request)).outcomes[-1].id
        await until(lambda: all(len(runner.runs) == SLOTS for runner in runners))
    while True:
        waiting = await scheduler.GetTask(scheduler_pb2.GetTaskRequest(id=last))
        with contextlib.suppress(grpc.aio.AioRpcError):
            await chat.GetConversation(GetConversationRequest(id=waiting.conversation_id))
            if waiting.wait_code == task_pb2.WAIT_CODE_NO_SLOT:
                return
        await asyncio.sleep(_POLL_SECONDS)


async def main(home, size, queued, agent):
    task = task_pb2.Task(prompt="make", agent=agent, directory="/code", checkout=CHECKOUT_WORKTREE)
    async with connected_fleet(Home(Path(home)), int(size)) as (runners, owner):
        await fill(runners, owner, task, int(queued))
        scheduler = SchedulerServiceStub(owner)
        print("full", flush=True)
        for runner in itertools.cycle(random.sample(runners, len(runners))):
            if not await asyncio.to_thread(sys.stdin.readline):
                break
            seconds = await runner.time_to_refill()
            await scheduler.CreateTask(scheduler_pb2.CreateTaskRequest(task=task))
            print(seconds, flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
