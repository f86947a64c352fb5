"""The runner: manages a machine's runs, applies the scheduler's orders, and reports back."""

import asyncio
import contextlib
import functools
import os
import secrets
import shutil
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Mapping
from importlib.metadata import version
from pathlib import Path

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.repo_ops_pb2 import REPO_OP_KIND_DELETE, RepoOp
from shiftboss.internal.runner.v1.runner_pb2 import (
    Assignment,
    ConnectResponse,
    Hello,
    Inspection,
    RunReport,
)
from shiftboss.scheduler.v1.machines_pb2 import Machine
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.clock import Clock, sleep
from shiftboss_common.contracts import agent_accounts
from shiftboss_common.contracts.protocol import REVISION
from shiftboss_common.contracts.task_secrets import masker_of
from shiftboss_common.home import Home
from shiftboss_common.logs import log
from shiftboss_common.loops import Signal, in_background
from shiftboss_common.processes.boot import boot_id
from shiftboss_common.rpc.links import Link
from shiftboss_common.text.masking import current_masker
from shiftboss_runner.connection.status import StreamStatus
from shiftboss_runner.connection.stream import SchedulerStream
from shiftboss_runner.host.profiles import SHELL, Agents
from shiftboss_runner.host.sleep_inhibitor import SleepInhibitor
from shiftboss_runner.keeper import cgroups
from shiftboss_runner.launch.keepers import Keeper, Launcher
from shiftboss_runner.output.spool import SPOOLS, Spool
from shiftboss_runner.output.uploader import Uploader
from shiftboss_runner.repo_ops import check_teardowns, dev_servers
from shiftboss_runner.repo_ops.handler import Handler
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.work import Work, is_mirrored
from shiftboss_runner.runs import fencing, lifecycle, preflight, restarting
from shiftboss_runner.runs.endings import runner_stopped
from shiftboss_runner.runs.run import Run, RunContext
from shiftboss_runner.sandbox.sandboxes import Sandboxes
from shiftboss_runner.settings import AgentSettings, MachineSettings, SandboxSettings

_LEAVE_SECONDS = 15
_HAND_OVER_SECONDS = 3
_SANDBOX_RETRY_SECONDS = 30


class Runner:
    def __init__(
        self,
        spools: Path,
        context: RunContext,
        scheduler: Link,
        machine: Machine,
        group: asyncio.TaskGroup,
        ask_for_restart: Callable[[], bool],
    ) -> None:
        self._spools = spools
        self._context = context
        self._machine = machine
        self._group = group
        self._runs: dict[str, Run] = {}
        self._tasks: dict[Run, asyncio.Task[None]] = {}
        self._repo_ops = Handler(context.repos, scheduler, self._run_of, self._has_runs)
        self._background_tasks: set[asyncio.Task[None]] = (
            set()
        )  # Repository operations and inspections.
        self._agents_found: list[str] = []
        self._accounts_found: dict[str, agent_accounts.AddedAccount] = {}
        self._sandbox_problem = ""
        self._leaving = False
        self._restarting = False
        self._ask_for_restart = ask_for_restart
        self._driver = restarting.DriverWatch()
        self._has_had_pod_run = (
            False  # Whether this is a pod's runner that has accepted its single run.
        )
        self._tasks_waiting = False
        self.sleep_inhibitor = SleepInhibitor(context.inherited, context.clock, self._has_work)
        self.run_ended = context.run_ended  # Fired when a run's processes are gone or frozen.
        self.runs_changed = Signal()
        self.stream = SchedulerStream(
            scheduler, self._hello, self._reports, self._apply_orders, context.contact
        )

    @property
    def runs(self) -> list[Run]:
        return list(self._runs.values())

    def capabilities(self) -> list[str]:
        """Return the machine's capabilities. Agents are looked up each time, as they can change."""
        path = self._context.inherited.get("PATH", os.defpath)
        agents = self._context.agents
        found, added = agents.installed(path), agent_accounts.added(self._context.home)
        if (found, added) != (self._agents_found, self._accounts_found):
            self._agents_found, self._accounts_found = found, added
            self.stream.say_hello()
        return sorted({*self._machine.capabilities, *(set(found) - added.keys())})

    async def look_at_sandbox(self) -> None:
        """Tell the scheduler whether a sandbox can be made here, if that has changed."""
        sandboxes = self._context.sandboxes
        problem = "" if self._context.in_pod else await asyncio.to_thread(sandboxes.problem)
        if problem != self._sandbox_problem:
            self._sandbox_problem = problem
            self.stream.say_hello()

    async def wait_for_sandbox(self) -> None:
        """Notice when a person has mended the sandbox, so that the tasks that need it start."""
        while self._sandbox_problem and self._context.sandboxes.enabled:
            await sleep(self._context.clock, _SANDBOX_RETRY_SECONDS)
            await self.look_at_sandbox()

    def task_roots(self) -> dict[str, int]:
        """Return the keeper of each running task, whose descendants are the task's processes."""
        keepers = ((run.task.id, run.keeper) for run in self._runs.values())
        return {id: k.pid for id, k in keepers if k and not k.gone.is_set() and k.pid}

    def disk_paths(self) -> set[Path]:
        runs = (run for run in self._runs.values() if not is_mirrored(run.spool.assignment.depot))
        running = (run.task.directory for run in runs if not run.ended)
        own = (self._spools, *self._context.repos.worktree_folders())
        return {*own, *(Path(directory) for directory in running if directory)}

    def adopt_runs(self) -> None:
        for folder in sorted(self._spools.iterdir()):
            try:
                if folder.is_dir() and not self._adopt(folder):
                    shutil.rmtree(folder)  # It never began, so it is sent again.
            except OSError as error:
                log.error("could not adopt a run", run=folder.name, cause=str(error))

    async def wind_down(self, go_on_waiting: Callable[[list[str]], bool]) -> bool:
        """Wait until a restart would interrupt nothing, and return whether there was a wait."""
        self._set_restarting(True)
        return await restarting.until_turns_end(
            self._runs.values, self._context.clock, go_on_waiting
        )

    def carry_on(self) -> None:
        """Cancel a pending restart."""
        self._set_restarting(False)

    async def leave(self, *, end_all: bool) -> None:
        """Take no more work, and end the runs that cannot go on without a runner, or all."""
        self._leaving = True
        self.stream.say_hello()
        name = self._context.settings.name
        for run in self._runs.values():
            if end_all:
                reason = f"Ended because Shiftboss was shut down on {name}."
                run.stop(RunReport(state=runner_pb2.RUN_STATE_STOPPED, reason=reason))
            elif run.task.agent != SHELL:
                run.stop(runner_stopped(run))
        ending = [run for run in self._runs.values() if run.stopping.is_set() or run.ended]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LEAVE_SECONDS):
                await self._repo_ops.dev_servers.stop_all()
                for run in ending:
                    await run.over.wait()
                if self._background_tasks:  # A merge may be updating the user's checkout.
                    await asyncio.wait(self._background_tasks)
        # What cannot be handed over now stays in the spool, for the next runner.
        if self.stream.connected and (
            tasks := [self._tasks[r] for r in ending if r in self._tasks]
        ):
            await asyncio.wait(tasks, timeout=_HAND_OVER_SECONDS)

    def detach(self) -> None:
        for task in self._background_tasks:
            task.cancel()
        self._repo_ops.close()
        for run, task in self._tasks.items():
            task.cancel()
            if run.keeper:
                run.keeper.detach()

    def _set_restarting(self, wanted: bool) -> None:
        if wanted != self._restarting:
            self._restarting = wanted
            self.stream.say_hello()
        for run in self._runs.values():
            if wanted:
                restarting.stop_after_turn(run)
            else:
                run.takes_messages = True

    def _adopt(self, folder: Path) -> bool:
        if (spool := Spool.reopen(folder)) is None:
            return False
        run = Run(spool, self._context, self._send_report)
        keeper = run.keeper = Keeper(folder, run.notice)
        # After a power cut, a missing file is no proof that the command never began.
        rebooted = spool.assignment.boot_id != self._context.boot_id
        began = not keeper.gone.is_set() or keeper.pid or spool.side_folders()
        if began or rebooted or spool.saved_report():
            self._add_run(run, lifecycle.adopt)
            return True
        return False

    def _hello(self) -> Hello:
        capabilities, profiles = self.capabilities(), self._context.agents.profiles
        machine = Machine(
            max_running=self._machine.max_running,
            capabilities=capabilities,
            sleeps=self._machine.sleeps,
            version=self._machine.version,
            agents=list(profiles),
            installed_agents=self._agents_found,
            accounts={name: p.account for name, p in profiles.items() if p.account},
            agent_kinds=self._context.agents.kinds(),
            added_accounts=[name for name, p in profiles.items() if p.added],
            sandbox_enabled=self._context.sandboxes.enabled,
            sandbox_problem=self._sandbox_problem,
        )
        boot_id = self._context.boot_id
        return Hello(
            machine=machine,
            boot_id=boot_id,
            runs=self._runs,
            leaving=self._leaving,
            restarting=self._restarting,
            protocol=REVISION,
        )

    def _reports(self) -> list[RunReport]:
        return [run.report for run in self._runs.values()]

    def _send_report(self, run: Run) -> None:
        self.stream.report(run.report)
        self.sleep_inhibitor.notice()

    def _has_work(self) -> bool:
        busy = (runner_pb2.RUN_STATE_STARTING, runner_pb2.RUN_STATE_RUNNING)
        waiting = self._tasks_waiting and self.stream.connected
        runs = (
            run for run in self._runs.values() if self.stream.connected or not run.over.is_set()
        )
        return waiting or any(run.report.state in busy for run in runs)

    def _apply_orders(self, orders: ConnectResponse) -> None:
        for op in orders.ops:
            self._start_in_background(self._run_repo_op(op))
        for assignment in orders.assignments:
            self._accept(assignment)
        for order in orders.orders:
            if run := self._runs.get(order.run):
                run.apply_order(order)
        for id in self._runs.keys() & orders.recorded_runs:
            self._runs[id].recorded.set()
        for inspection in orders.inspections:
            self._start_in_background(self._answer(inspection))
        if orders.HasField("tasks_waiting"):
            self._tasks_waiting = orders.tasks_waiting
        self.sleep_inhibitor.notice()

    def _accept(self, assignment: Assignment) -> None:
        if assignment.run not in self._runs and not (self._leaving or self._has_had_pod_run):
            self._has_had_pod_run = self._context.in_pod
            spool = Spool(self._spools / assignment.run, assignment)
            run = Run(spool, self._context, self._send_report)
            run.earlier = fencing.of_task(self._runs.values(), run.task)
            # First, so that it gets the task's lock before the run does.
            self._start_in_background(self._stop_preview(run.task))
            self._add_run(run, lifecycle.start)
            outdated = run.task.agent != SHELL and self._driver.newly_replaced()
            if self._restarting or (outdated and self._ask_for_restart()):
                self._set_restarting(True)  # Applies to this run too, which was already assigned.

    def _add_run(self, run: Run, entry: lifecycle.Entry) -> None:
        async def run_and_forget() -> None:
            current_masker.set(run.spool.masker)
            await lifecycle.run_to_end(run, entry)
            del self._runs[run.id], self._tasks[run]
            self.runs_changed.fire()

        self._runs[run.id] = run
        self._tasks[run] = self._group.create_task(run_and_forget())
        self.runs_changed.fire()

    async def _answer(self, inspection: Inspection) -> None:
        try:
            findings = await preflight.inspect(inspection, self._context)
        except Exception:  # The scheduler handles a missing answer, and the runs must continue.
            log.exception("could not inspect a task")
        else:
            self.stream.answer(findings)
            if self._sandbox_problem and not findings.sandbox_problem:
                await self.look_at_sandbox()

    async def _run_repo_op(self, op: RepoOp) -> None:
        current_masker.set(masker_of(op.task))
        if op.kind == REPO_OP_KIND_DELETE:
            await self._discard_runs(op.task)
        await fencing.stop_and_wait(fencing.outdated(self._runs.values(), op.task))
        self.stream.send_result(await self._repo_ops.handle(op))

    async def _stop_preview(self, task: Task) -> None:
        async with self._context.repos.task_lock(task.id):
            await self._repo_ops.dev_servers.stop(task.id)

    async def _discard_runs(self, task: Task) -> None:
        """Stop a deleted task's runs, and remove their spools without waiting for chat."""
        runs = [run for run in self._runs.values() if run.task.id == task.id]
        await fencing.stop_and_wait(runs)
        for run in runs:
            if lifecycle_task := self._tasks.pop(run, None):
                lifecycle_task.cancel()
                del self._runs[run.id]
                await asyncio.wait([lifecycle_task])
                self._context.uploader.discard(run.feed)
                run.spool.remove()
                self.runs_changed.fire()
        self.sleep_inhibitor.notice()

    def _has_runs(self, mirror: Work) -> bool:
        """Return whether a run is using the mirror, either as a mirror or as its task's project."""
        given = (run.spool.assignment for run in self._runs.values() if not run.settled.is_set())
        return any(
            assignment.depot.key == mirror.depot.key
            or assignment.repository == str(mirror.repository)
            for assignment in given
        )

    def _run_of(self, task: Task) -> str:
        return next((run.id for run in fencing.of_task(self._runs.values(), task) if run.work), "")

    def _start_in_background(self, job: Coroutine[None, None, None]) -> None:
        task = self._group.create_task(job)
        self._background_tasks.add(task)
        task.add_done_callback(self._background_tasks.discard)


@contextlib.asynccontextmanager
async def open_runner(
    home: Home,
    settings: MachineSettings,
    agents: Mapping[str, AgentSettings],
    clock: Clock,
    *,
    scheduler: Link,
    chat: Link,
    inherited: Mapping[str, str],
    cores: float,
    detected: Collection[str],
    sandbox: SandboxSettings | None = None,
    contact: StreamStatus | None = None,
    in_pod: bool = False,
    ask_for_restart: Callable[[], bool] = lambda: False,
) -> AsyncIterator[Runner]:
    """Run a runner during the block. Shell commands continue, for the next runner to adopt."""
    usual_slots = max(4, round(2 * cores))
    machine = Machine(
        max_running=usual_slots if settings.max_running is None else settings.max_running,
        capabilities=[*detected, *settings.capabilities],
        sleeps=settings.sleeps,
        version=version("shiftboss"),  # Read now, since an upgrade changes what is on disk.
    )
    uploader = Uploader(chat)
    with contextlib.closing(Launcher()) as launcher:
        own_cgroups = cgroups.own() if settings.cgroups else None
        sandboxes = Sandboxes(home, sandbox or SandboxSettings(), inherited, in_pod=in_pod)
        context = RunContext(
            home,
            settings,
            Agents(home, agents),
            inherited,
            # Each pod gets its own boot id, so that a run's second pod is not mistaken for its
            # first.
            secrets.token_hex(16) if in_pod else boot_id(),
            launcher,
            uploader,
            clock,
            cgroups=own_cgroups,
            run_ended=Signal(),
            contact=contact or StreamStatus(),
            repos=Repos(home, inherited, launcher, own_cgroups, sandboxes),
            sandboxes=sandboxes,
            server=scheduler,
            chat=chat,
            in_pod=in_pod,
        )
        async with asyncio.TaskGroup() as group:
            spools = home.folder(SPOOLS)
            runner = Runner(spools, context, scheduler, machine, group, ask_for_restart)
            await runner.look_at_sandbox()
            await dev_servers.end_abandoned(home)
            runner.adopt_runs()
            sleep_inhibitor = [runner.sleep_inhibitor.run] if settings.keep_awake else []
            sweep = functools.partial(check_teardowns.keep_sweeping, context.repos, clock)
            loops = (uploader.run, runner.stream.run, sweep, runner.wait_for_sandbox)
            try:
                async with in_background(*loops, *sleep_inhibitor):
                    yield runner
            finally:
                runner.detach()
