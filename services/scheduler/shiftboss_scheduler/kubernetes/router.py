"""Acts as the runner on a pool's connection, and forwards each order to its run's pod."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from functools import partial

from shiftboss.internal.runner.v1 import repo_ops_pb2, runner_pb2
from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOp, RepoOpResult
from shiftboss.internal.runner.v1.runner_pb2 import (
    ConnectResponse,
    Findings,
    Hello,
    Inspection,
    RunReport,
)
from shiftboss.scheduler.v1.task_pb2 import FAILURE_CODE_INTERRUPTED
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.loops import Signal
from shiftboss_scheduler.change import pods, work
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.decide.model import SHELL
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.fleet.connection import RunnerConnection
from shiftboss_scheduler.kubernetes.pod_status import Phase
from shiftboss_scheduler.store import runs

# A pod keeps nothing after its run, so there is never anything to send or release.
_NEEDLESS = (repo_ops_pb2.REPO_OP_KIND_SEND, repo_ops_pb2.REPO_OP_KIND_RELEASE)


class Router:
    def __init__(self, name: str, dispatcher: Dispatcher) -> None:
        self.changed = Signal()
        self.disruptions: Mapping[str, str] = {}  # Why the cluster is ending each pod, by run id.
        self.phase_of: Callable[[str], Phase] = lambda _run: Phase.UNKNOWN  # The driver sets this.
        self._name = name
        self._dispatcher = dispatcher
        self._connections: dict[str, RunnerConnection] = {}
        self._heard: dict[str, float] = {}
        self._relaying = asyncio.Event()

    async def check(self, run: str, hello: Hello) -> None:
        """Refuse a pod whose run is over, which makes the pod exit.

        A pod that still holds its run is let in, since it has yet to be told that its end is
        recorded.
        """
        # Until the relay runs, the response to the pod's hello would be dropped.
        await self._relaying.wait()
        if run not in hello.runs and not await self._dispatcher.read(
            lambda tx: runs.get(tx.db, run)
        ):
            raise FailedPrecondition(f"The run {run} is over.", reason="RUN_OVER")

    def is_connected(self, run: str) -> bool:
        return run in self._connections

    def silence(self, run: str) -> timedelta:
        now = self._dispatcher.clock.awake_seconds()
        return timedelta(seconds=now - self._heard.setdefault(run, now))

    def forget_all_but(self, ids: set[str]) -> None:
        self._heard = {run: time for run, time in self._heard.items() if run in ids}

    @contextlib.contextmanager
    def register_connection(self, run: str) -> Iterator[RunnerConnection]:
        """Register a pod's connection for the block. A newer connection replaces an older one."""
        if former := self._connections.get(run):
            former.close()
        connection = self._connections[run] = RunnerConnection()
        try:
            yield connection
        finally:
            connection.close()
            if self._connections.get(run) is connection:
                del self._connections[run]
                self._heard[run] = self._dispatcher.clock.awake_seconds()
            self.changed.fire()

    async def greet(self, run: str, connection: RunnerConnection, hello: Hello) -> None:
        if await self._dispatcher.change(partial(pods.handle_hello, id=run, hello=hello)):
            # A runner counts itself as connected once it receives any message.
            connection.tell_waiting(False)
        else:
            connection.close()
        self.changed.fire()

    def explained(self, report: RunReport) -> RunReport:
        """Add the cluster's reason to a disrupted pod's report, as the pod does not know it."""
        suspended = report.state == runner_pb2.RUN_STATE_SUSPENDED
        stopped = suspended or report.failure_code == FAILURE_CODE_INTERRUPTED
        if stopped and (text := self.disruptions.get(report.run)):
            report.reason = f"Its pod in {self._name} {text}."
        return report

    async def relay(self, connection: RunnerConnection) -> None:
        self._relaying.set()
        try:
            await self._relay(connection)
        finally:
            self._relaying.clear()
            for pod in self._connections.values():
                pod.close()

    async def _relay(self, connection: RunnerConnection) -> None:
        async with asyncio.TaskGroup() as group:
            while orders := await connection.outbox.get():
                for op in orders.ops:
                    group.create_task(self._handle_operation(op, connection))
                for asked in orders.inspections:
                    connection.answer(asked.id, self._findings(asked))
                # The assignment sent at placement has no boot id, and is dropped. The pod's hello
                # causes another.
                for assignment in (given for given in orders.assignments if given.boot_id):
                    self._forward(assignment.run, ConnectResponse(assignments=[assignment]))
                for order in orders.orders:
                    self._forward(order.run, ConnectResponse(orders=[order]))
                for run in orders.recorded_runs:
                    self._forward(run, ConnectResponse(recorded_runs=[run]))
                self.changed.fire()

    def _findings(self, asked: Inspection) -> Findings:
        """Answer an inspection from the pool's settings alone, since there is no pod to ask yet."""
        installed = self._dispatcher.fleet.machines[self._name].machine.installed_agents
        found = Findings(directory=asked.directory, agent=asked.agent or next(iter(installed), ""))
        if found.agent not in (SHELL, *installed):
            found.agent_problem = (
                f"Its image has no {asked.agent or 'agent'}, by `agents` under"
                f" [pools.{self._name}]; name another with -a, or use `-a shell`."
            )
        return found

    def _forward(self, run: str, orders: ConnectResponse) -> None:
        if connection := self._connections.get(run):
            connection.outbox.put_nowait(orders)

    async def _handle_operation(self, op: RepoOp, connection: RunnerConnection) -> None:
        id, result = op.id, None
        if op.kind in _NEEDLESS:
            result = RepoOpResult()
        elif op.kind == repo_ops_pb2.REPO_OP_KIND_DIFF:
            result = await self._diff(op)
        problem = f"Task {op.task.id} has no pod in {self._name} that could do this now."
        connection.resolve_operation(
            id, RepoOpResult(problem=problem) if result is None else result
        )

    async def _diff(self, op: RepoOp) -> RepoOpResult | None:
        """Get a diff from the task's pod or, if none is running, from the task's home."""

        def choices(tx: Transaction) -> tuple[str, RepoOp]:
            run = runs.of_task(tx.db, op.task.id)
            return run.id if run and run.started else "", work.repo_op(tx, op.task, op.kind)

        run, for_home = await self._dispatcher.read(choices)
        if pod := self._connections.get(run):
            return await pod.run_operation(op)
        for_home.cursor = op.cursor
        home = self._dispatcher.fleet.connection_to(for_home.machine)
        return (
            await home.run_operation(for_home) if home and for_home.machine != self._name else None
        )
