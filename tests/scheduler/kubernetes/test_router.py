"""Pods' streams into the real scheduler. The tests play the pods, and no Job is made."""

import asyncio

import grpc
import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_RUN, ROLE_SERVICE
from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import Hello, RunReport
from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.machines_pb2 import DeleteMachineRequest
from shiftboss_common.auth.tokens import Caller
from shiftboss_common.contracts.protocol import REVISION
from shiftboss_scheduler.change import pods
from shiftboss_scheduler.decide.model import Policy
from shiftboss_scheduler.kubernetes.settings import PoolSettings
from shiftboss_scheduler.kubernetes.start import Pools
from shiftboss_scheduler.service import open_scheduler
from shiftboss_scheduler.store import runs
from tests.scheduler.conftest import Puppet
from tests.scheduler.fleet_steps import machine
from tests.support.checks import eventually, refused


class Farm:
    def __init__(self, rig):
        self.rig, self.pool = rig, None

    async def start(self):
        farm, rig = self, self.rig

        class Undriven(Pools):
            async def _drive(self, pool, signer):
                pool.set_problem("")
                farm.pool = pool

        settings = {"farm": PoolSettings(context="work", namespace="runs", image="runner")}
        pools = Undriven(settings, rig.home.path, {}, ["codex"], {}, "{}", None)
        load = rig.host.link("load", ROLE_SERVICE)
        opening = open_scheduler(rig.home, rig.clock, load, Policy(gated=False), pools=pools)
        await rig.host.start("scheduler", opening)
        await eventually(lambda: self.pool)
        await rig.runner.connect()
        return self

    async def place(self, **fields):
        task = await self.rig.create(pinned_machine="farm", **fields)
        await self.rig.until(task.id, "STARTING")
        run = await self.pool.dispatcher.read(lambda tx: runs.of_task(tx.db, task.id))
        return task.id, run.id

    def pod(self, run):
        self.rig.joined.append(pod := Puppet(self.rig.host))
        token = self.rig.host.signer.sign(Caller(run, ROLE_RUN, "farm"))
        pod._metadata = [("authorization", f"Bearer {token}")]
        return pod

    async def running(self, **fields):
        id, run = await self.place(**fields)
        await (pod := self.pod(run)).connect()
        await pod.report(id, "RUNNING")
        await self.rig.until(id, "RUNNING")
        return id, run, pod


@pytest.fixture
async def farm(rig):
    return await Farm(rig).start()


async def test_a_pod_hears_and_speaks_only_of_its_own_run(rig, farm):
    (first, _, ours), (second, other_run, theirs) = await farm.running(), await farm.running()

    await ours._write(reports=[RunReport(run=other_run, state=runner_pb2.RUN_STATE_FAILED)])
    await ours.end(first)
    cancelling = asyncio.create_task(rig.cancel(second))
    await theirs.desired(second, "STOP")
    await theirs.end(second, "STOPPED")
    await cancelling

    assert await rig.states() == ["SUCCEEDED", "CANCELLED"]
    assert [given.task.id for given in ours.assignments] == [first]
    assert not ours.orders
    pool = await machine(rig, "farm")
    assert (pool.pool, pool.connected, pool.max_running) == (True, True, 10)


async def test_a_run_is_given_back_only_until_a_pod_has_it(rig, farm):
    id, run = await farm.place()
    assert await farm.pool.dispatcher.change(lambda tx: pods.give_back(tx, run, ""))
    with pytest.raises(grpc.aio.AioRpcError):
        await farm.pod(run).first_answer_to(Hello(protocol=REVISION))

    again = await farm.pool.dispatcher.read(lambda tx: runs.of_task(tx.db, id))
    await (pod := farm.pod(again.id)).connect()
    await pod.run_of(id)

    assert not await farm.pool.dispatcher.change(lambda tx: pods.give_back(tx, again.id, ""))
    assert (await rig.get(id)).run_count == 1


async def test_a_second_pod_is_not_given_a_command_that_has_begun(rig, farm):
    id, run, first = await farm.running()
    first.disconnect()

    second = farm.pod(run)
    connecting = asyncio.create_task(second.connect())

    assert "replaced" in (await rig.until(id, "FAILED")).end_reason
    assert not second.assignments
    connecting.cancel()


@pytest.mark.parametrize(
    ("agent", "code", "state"),
    [
        ("shell", task_pb2.FAILURE_CODE_INTERRUPTED, "FAILED"),
        ("shell", task_pb2.FAILURE_CODE_CRASHED, "FAILED"),
        ("codex", task_pb2.FAILURE_CODE_INTERRUPTED, "STARTING"),
        ("codex", task_pb2.FAILURE_CODE_CRASHED, "QUEUED"),
        ("codex", task_pb2.FAILURE_CODE_OUT_OF_MEMORY, "FAILED"),
    ],
)
async def test_a_pod_that_goes_without_a_report(rig, farm, agent, code, state):
    _, run, _ = await farm.running(agent=agent)

    await farm.pool.dispatcher.change(lambda tx: pods.end(tx, run, "It went.", code))

    assert await rig.states() == [state]


async def test_work_from_a_pod_that_ran_out_of_memory_still_counts_as_sandboxed(rig, farm):
    id, run = await farm.place(agent="codex")
    await (pod := farm.pod(run)).connect()
    await pod.report(id, "RUNNING", sandboxed=True)
    await rig.until(id, "RUNNING")

    code = task_pb2.FAILURE_CODE_OUT_OF_MEMORY
    await farm.pool.dispatcher.change(lambda tx: pods.end(tx, run, "It went.", code, 1 << 30))

    task = await rig.get(id)
    assert task.sandboxed and f"`shiftboss retry {id} --memory 2GiB`" in task.end_reason


async def test_an_agent_that_loses_pod_after_pod_with_no_turn_finished_fails(rig, farm):
    id, _ = await farm.place(agent="codex")

    async def evict(*, turn_count=0, reported=True):
        run = await farm.pool.dispatcher.read(lambda tx: runs.of_task(tx.db, id))
        await (pod := farm.pod(run.id)).connect()
        await pod.report(id, "RUNNING", turn_count=turn_count)
        await rig.until(id, "RUNNING")
        if reported:
            await pod.end(id, "SUSPENDED", reason="It was evicted.")
        else:
            code = task_pb2.FAILURE_CODE_INTERRUPTED
            await farm.pool.dispatcher.change(lambda tx: pods.end(tx, run.id, "It went.", code))
        [state] = await rig.states()
        return state

    states = [await evict(), await evict(turn_count=1)]
    states += [await evict(reported=reported) for reported in (True, False, False, True)]

    assert states == [*["STARTING"] * 5, "FAILED"]
    task = await rig.get(id)
    assert task.failure_code == task_pb2.FAILURE_CODE_INTERRUPTED
    assert task.end_reason.startswith("It was evicted. That made 5 lost pods in a row")


async def test_a_pool_keeps_its_name_while_it_is_in_the_settings(rig, farm):
    with refused("FAILED_PRECONDITION", "config.toml"):
        await rig.machines.DeleteMachine(DeleteMachineRequest(name="farm"))
    with refused("FAILED_PRECONDITION", "Another machine is named farm"):
        await Puppet(rig.host, "farm", own=False).first_answer_to(Hello(protocol=REVISION))
