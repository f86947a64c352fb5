"""The state of one run, and the shared context that a driver needs to execute it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from shiftboss.chat.v1.item_pb2 import Item, Text
from shiftboss.internal.chat.v1.ingest_pb2 import ItemWrite
from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.internal.runner.v1.runner_pb2 import RunOrder, RunReport
from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.sandbox_pb2 import Blocked
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.clock import Clock
from shiftboss_common.disks import retry_while_disk_full
from shiftboss_common.home import Home
from shiftboss_common.loops import Signal
from shiftboss_common.rpc.links import Link
from shiftboss_common.text.plain import encodable
from shiftboss_common.text.units import format_size
from shiftboss_common.times import to_timestamp
from shiftboss_runner.connection.status import StreamStatus
from shiftboss_runner.host import environment, ports, project_trust, projects
from shiftboss_runner.host.profiles import Agents, Profile
from shiftboss_runner.host.projects import ProjectFile
from shiftboss_runner.keeper import cgroups
from shiftboss_runner.keeper.contract import CgroupPaths, Job
from shiftboss_runner.launch.keepers import Keeper, Launcher
from shiftboss_runner.output.feed import Feed
from shiftboss_runner.output.spool import Spool, mask_report
from shiftboss_runner.output.uploader import Uploader
from shiftboss_runner.repos.manager import Repos
from shiftboss_runner.repos.supplied import excludes
from shiftboss_runner.repos.work import Work
from shiftboss_runner.sandbox.sandboxes import Sandboxes
from shiftboss_runner.sandbox.spec import Spec
from shiftboss_runner.settings import MachineSettings

T = TypeVar("T")

LAST_MESSAGE_CHARACTERS = 2000
_PAUSES = (
    runner_pb2.DESIRED_STATE_PAUSE_AFTER_TURN,
    runner_pb2.DESIRED_STATE_PAUSE_SOON,
    runner_pb2.DESIRED_STATE_PAUSE_AT_ONCE,
)


@dataclass(frozen=True)
class RunContext:
    """The settings and services that all runs of one runner share."""

    home: Home
    settings: MachineSettings
    agents: Agents
    inherited: Mapping[str, str]
    boot_id: str
    launcher: Launcher
    uploader: Uploader
    clock: Clock
    cgroups: CgroupPaths | None
    run_ended: Signal
    repos: Repos
    sandboxes: Sandboxes
    server: Link  # To the scheduler's depots.
    chat: Link
    port_ranges: ports.Ports = field(default_factory=ports.Ports)
    contact: StreamStatus = field(default_factory=StreamStatus)
    in_pod: bool = False  # In a pod, no local state predates or outlasts the run.

    def project_file(self, task: Task, project: Path) -> ProjectFile:
        """Return a project's settings, unless the task must not run their commands."""
        settings = projects.settings(project)
        if not self.sandboxes.confines(task):
            project_trust.check(self.home, project, settings)
        return settings


class Run:
    def __init__(
        self, spool: Spool, context: RunContext, on_report: Callable[["Run"], None]
    ) -> None:
        self.id = spool.assignment.run
        self.task = spool.assignment.task
        self.spool = spool
        self.context = context
        self.feed = Feed(spool, context.contact)
        self.keeper: Keeper | None = None
        self.side_keeper: Keeper | None = None  # That of the latest set-up or check.
        self.work: Work | None = None  # Set once it has a worktree.
        self.first_port = 0
        # A merge check keeps the id that its worktree was set up with, which may name a database.
        self.worktree_task_id = self.task.id
        self.set_up_seconds = 0.0
        self.side_peak_bytes = 0  # The most that a side command and the agent have held together.
        self.deferred_set_up = ""  # The set-up command, while it waits for conflicts' resolution.
        self.account = ""  # What the agent said of its work, for the commit's message.
        self.sandbox_specs: dict[Path, Spec] = {}  # By the folder of each command's keeper.
        self.named_variables: set[str] = set()  # Those that a note has said to be withheld.
        self.blocked: list[Blocked] = []  # By its sandboxes.
        # Set while an agent's run can ask a person.
        self.ask_for_host: Callable[[str], Awaitable[bool]] | None = None
        # The branch status and the check's result, added to every report.
        self.work_report = RunReport()
        self.report = RunReport(run=self.id, state=runner_pb2.RUN_STATE_STARTING)
        self.order = spool.assignment.order  # The latest.
        self.ordered = Signal()
        self.stopping = asyncio.Event()
        self.takes_messages = True  # Not while the runner waits to restart.
        # The report to send if the run is stopped.
        self.stop_report = RunReport(state=runner_pb2.RUN_STATE_STOPPED)
        # Set when its processes are gone and its report is in the spool.
        self.over = asyncio.Event()
        # Set when its work has also been uploaded, if that is required.
        self.settled = asyncio.Event()
        # The task's earlier runs on this machine, which this run replaces.
        self.earlier: list[Run] = []
        self.recorded = asyncio.Event()
        self._on_report = on_report

    @property
    def ended(self) -> bool:
        return self.report.state not in (
            runner_pb2.RUN_STATE_STARTING,
            runner_pb2.RUN_STATE_RUNNING,
            runner_pb2.RUN_STATE_FROZEN,
        )

    @property
    def travels(self) -> bool:
        return self.spool.assignment.HasField("depot")

    @property
    def pause_wanted(self) -> bool:
        return self.order.desired_state in _PAUSES

    @property
    def timeout_seconds(self) -> float:
        timeout = self.task.timeout.ToNanoseconds() / 1e9
        return timeout and max(timeout - self.set_up_seconds, 0.001)

    def apply_order(self, order: RunOrder) -> None:
        if order.desired_state == runner_pb2.DESIRED_STATE_STOP:
            self.stop()
        if order.number > self.order.number:
            self.order = order
            self.ordered.fire()

    def stop(self, report: RunReport | None = None) -> None:
        if not self.stopping.is_set():
            self.stop_report = report or self.stop_report
            self.stopping.set()

    def update(self, report: RunReport) -> None:
        """Replace the report, and pass it on to the scheduler."""
        self.report = RunReport()
        self.report.CopyFrom(report)
        self.add_work_to(self.report)
        mask_report(self.report, self.spool.masker)
        self.report.run, self.report.order_number = self.id, self.order.number
        self._on_report(self)

    def add_work_to(self, report: RunReport) -> None:
        for field_, value in self.work_report.ListFields():
            getattr(report, field_.name).CopyFrom(value)
        report.sandboxed = self.context.sandboxes.confines(self.task)
        report.blocked.extend(one for one in self.blocked if one not in report.blocked)

    def acknowledge(self) -> None:
        """Acknowledge the latest order, unless a report already has."""
        if self.report.order_number != self.order.number:
            self.update(self.report)

    def variables(self, profile: Profile | None = None) -> dict[str, str]:
        directory = str(self.work.directory) if self.work else ""
        inherited = self.context.inherited
        found = environment.variables(
            self.spool.assignment, inherited, profile, directory=directory
        )
        if self.work:
            found = excludes.added_to(found, Path(self.work.task.worktree))
        return (
            ports.variables(self.first_port) | found | {"SHIFTBOSS_TASK_ID": self.worktree_task_id}
        )

    def with_advice(self, reason: str) -> str:
        """Add to the reason for a command's failure what the worktree may have lacked."""
        advice = environment.advice(self.spool.assignment, self.context.inherited)
        return f"{reason}\n{advice}" if advice else reason

    def job(self, command: list[str], variables: dict[str, str], max_output_bytes: int) -> Job:
        users_path = environment.search_path(self.task, self.context.inherited)
        return Job(
            run=self.id,
            command=environment.with_interpreter(command, variables["PATH"], users_path),
            directory=variables["PWD"],
            environment=variables,
            max_output_bytes=max_output_bytes,
            cgroups=cgroups.beneath(self.context.cgroups, self.id),
            memory_limit_bytes=self.task.memory_limit_bytes,
            timeout_seconds=self.timeout_seconds,
            first_port=self.first_port,
            secrets=self.spool.masker.secrets,
        )

    async def with_space(self, step: Callable[[], Awaitable[T]]) -> T:
        """Retry a step for as long as the disk is full, unless the run is stopped."""
        return await retry_while_disk_full(step, self.stopping)

    async def catch_up(self, give_up: asyncio.Event | None = None) -> None:
        """Wait until the spool has written all that it held in memory because of a full disk."""

        async def attempt() -> None:
            self.spool.catch_up()

        await retry_while_disk_full(attempt, give_up)
        self.notice()

    async def persist_items(self) -> None:
        """Wait until every item is on disk, or until the run is stopped."""
        if self.spool.items.held_bytes:
            with contextlib.suppress(OSError):
                await self.catch_up(self.stopping)

    def notice(self) -> None:
        """Tell the uploader that the spool has something new."""
        self.context.uploader.notice(self.feed)

    def log(self, writes: Iterable[ItemWrite]) -> None:
        self.spool.add_items(writes)
        self.notice()

    def add(self, item: Item, content: bytes | None = None) -> None:
        """Store a complete item written by Shiftboss, with its content if it is an artifact.

        Its id comes from its offset in the log.
        """
        whole = self.new_item(f"own.{self.spool.items.size + self.spool.items.held_bytes}")
        whole.MergeFrom(item)
        whole.complete = True
        if content is not None:
            self.spool.contents.add(whole, content)
        self.log([ItemWrite(item=whole)])

    def note(self, *texts: str) -> None:
        with contextlib.suppress(OSError):  # A note that cannot be written must not fail the run.
            for text in texts:
                self.add(Item(note=Text(text=encodable(text))))

    def new_item(self, name: str) -> Item:
        now = to_timestamp(self.context.clock.now())
        return Item(id=f"{self.id}.{name}", run=self.id, create_time=now)

    def omission_note(self, omitted_bytes: int) -> ItemWrite:
        limit = format_size(self.context.settings.max_output)
        text = (
            f"{format_size(omitted_bytes)} of output is left out here. A run keeps {limit}"
            " (max_output under [machine]), or less if the disk fills up."
        )
        note = self.new_item("omitted")
        note.MergeFrom(Item(note=Text(text=text), complete=True))
        return ItemWrite(item=note)


def failure(
    reason: str, code: task_pb2.FailureCode.ValueType = task_pb2.FAILURE_CODE_ERROR
) -> RunReport:
    return RunReport(state=runner_pb2.RUN_STATE_FAILED, reason=reason, failure_code=code)
