"""The inputs and the results of scheduling decisions."""

import enum
import functools
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import datetime, timedelta

from shiftboss.load.v1.load_pb2 import Reading, TaskLoad
from shiftboss.scheduler.v1.agents_pb2 import Account
from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_OFF, SandboxMode
from shiftboss.scheduler.v1.task_pb2 import PRIORITY_NORMAL, Priority, WaitCode
from shiftboss_common.times import from_timestamp
from shiftboss_scheduler.settings import SchedulerSettings

SHELL = "shell"
SIMULATOR = "simulator"
DEFAULT_WORKSPACE = "default"


@dataclass(frozen=True)
class Policy:
    """The scheduler's settings, and the load service's settings that it must agree with."""

    settings: SchedulerSettings = field(default_factory=SchedulerSettings)
    gated: bool = True
    amber_available_percent: float = 10
    settle: timedelta = timedelta(minutes=2)
    restored: bool = False  # The home came from a backup, and nothing may start yet.


class Basis(enum.StrEnum):
    """Where a booking comes from."""

    DECLARED = "declared"
    LEARNED = "learned"
    DEFAULT = "default"


@dataclass(frozen=True)
class Shape:
    """Everything that decides where a task may start. Tasks of one shape are evaluated once.

    It is stored as its `key`, so fields may be added, but never renamed or given another default.
    """

    priority: Priority.ValueType = PRIORITY_NORMAL
    pause_ran_out: bool = False
    skip_queue: bool = False
    workspace: str = DEFAULT_WORKSPACE
    project: str = ""
    needs: tuple[str, ...] = ()
    heavy: bool = False
    booking: int = 0
    basis: str = Basis.DEFAULT
    memory_limit: int = 0
    frozen_on: str = ""  # The machine of a frozen command that waits to be thawed.
    pinned_to: str = ""
    home: str = ""  # The machine that has the task's directory. "" is the server's own.
    travels: bool = False  # The task can run on machines other than `home`.
    unsent_on: str = ""  # The machine that has code which the server lacks.
    history_on: str | None = None  # The machine with the agent's history, named like `home`.
    moving: bool = False
    passed_over: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()  # The agents that may run it, best first. Empty for a command.
    begun: bool = False  # The task has a conversation to resume.
    parked: bool = False  # The task was paused by a usage limit.
    lacks_desktop: bool = False  # The task claims a desktop once it could otherwise start.
    holds_desktop: bool = False
    adds_review: bool = False  # Starting the task adds work that a person must review.
    orchestrator: bool = False  # An orchestrator takes memory, but no slot.
    # The merge queue's check takes no slot either, or it would wait for an agent's whole run.
    merge_check: bool = False
    sandbox: SandboxMode.ValueType = SANDBOX_MODE_OFF  # Unspecified leaves it to the machine.

    @functools.cached_property
    def key(self) -> str:
        given = {f.name: v for f in fields(self) if (v := getattr(self, f.name)) != f.default}
        return json.dumps(given, sort_keys=True, separators=(",", ":"))

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def from_key(key: str) -> "Shape":
        shape = Shape(**json.loads(key))
        return replace(
            shape,
            needs=tuple(shape.needs),
            agents=tuple(shape.agents),
            passed_over=tuple(shape.passed_over),
        )

    @property
    def agent(self) -> str:
        return self.agents[0] if self.agents else SHELL

    @property
    def takes_slot(self) -> bool:
        return not (self.orchestrator or self.merge_check)

    @property
    def is_heavy(self) -> bool:
        return self.heavy or SIMULATOR in self.needs


@dataclass(frozen=True)
class Waiter:
    task_id: int
    queue_time: datetime


@dataclass(frozen=True)
class Occupant:
    """A run on a machine. `shape` is the one that it started with, plus its project's needs."""

    waiter: Waiter
    shape: Shape
    start_time: datetime
    is_shell: bool = True
    frozen: bool = False
    for_memory: bool = False  # The scheduler has evicted the run, or is doing so.
    going: bool = False  # The run has been told to stop, or to pause immediately.


class Mark(enum.StrEnum):
    START = "start"
    HEAVY_START = "heavy start"
    EVICTION = "take off"


@dataclass(frozen=True)
class Room:
    capacity: int  # All the memory above the amber line.
    reachable: int  # What could be booked once the running tasks had ended.
    spare: int  # What can be booked now.
    amber_line: int


@dataclass(frozen=True)
class Setback:
    """A back-off after a pod failed to start: until it ends, the pool takes no pod as large."""

    least_booking: int
    until: datetime
    reason: str


@dataclass(frozen=True)
class Trouble:
    """What keeps a pool's pods from starting."""

    problem: str = ""  # Set while its cluster cannot be used at all.
    setbacks: Sequence[Setback] = ()
    # Why each pod has not started, by task id.
    delays: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class MachineState:
    """A machine as the planner sees it.

    An instance is reused across passes until the machine changes, so derived values are cached.
    """

    name: str
    max_running: int
    connected: bool = True
    capabilities: frozenset[str] = frozenset()
    reading: Reading | None = None
    occupants: Sequence[Occupant] = ()
    marks: Mapping[Mark, datetime] = field(default_factory=dict)
    reserved_for: int | None = None
    accounts: Mapping[str, str] = field(default_factory=dict)
    own: bool = True
    drained: bool = False
    lost: bool = False
    sleeps: bool = False
    installed_agents: Collection[str] = ()
    copied_projects: Collection[str] = ()
    pool: bool = False
    spill: bool = False
    trouble: Trouble | None = None
    restarting: bool = False
    sandbox_enabled: bool = True
    sandbox_problem: str = ""

    def is_named(self, name: str) -> bool:
        """Return whether `name` means this machine.

        "" means the server's own machine, whose host name can change.
        """
        return self.name == name if name else self.own

    @property
    def asleep(self) -> bool:
        return self.sleeps and not (self.connected or self.own)

    def account_of(self, agent: str) -> str:
        return self.accounts.get(agent, agent)

    @functools.cached_property
    def running(self) -> Sequence[Occupant]:
        """The occupants that hold a slot."""
        return [o for o in self.occupants if o.shape.takes_slot and not o.frozen]

    @functools.cached_property
    def full(self) -> bool:
        return len(self.running) >= self.max_running

    @functools.cached_property
    def evicted(self) -> Sequence[Occupant]:
        return [o for o in self.occupants if o.for_memory]

    @functools.cached_property
    def stale_time(self) -> datetime | None:
        if self.reading and self.reading.gate.HasField("stale_time"):
            return from_timestamp(self.reading.gate.stale_time)
        return None

    @functools.cached_property
    def rooms(self) -> dict[tuple[bool, float], Room]:
        """The cache of `memory.room`, keyed by the policy settings that it depends on."""
        return {}

    @functools.cached_property
    def loads(self) -> Mapping[str, TaskLoad]:
        return {load.task: load for load in self.reading.tasks} if self.reading else {}


@dataclass(frozen=True)
class ProjectRules:
    directory: str = ""
    max_running: int | None = None
    needs: tuple[str, ...] = ()
    needs_from: str = ""


@dataclass(frozen=True)
class World:
    now: datetime
    policy: Policy
    machines: Sequence[MachineState]
    workspace_limits: Mapping[str, int] = field(default_factory=dict)
    projects: Mapping[str, ProjectRules] = field(default_factory=dict)
    accounts: Mapping[str, Account] = field(default_factory=dict)
    cost_cap: float | None = None
    cost_today: float = 0
    awaiting_desktop: int = 0
    review_limits: Mapping[str, int] = field(default_factory=dict)
    unreviewed: Mapping[str, int] = field(default_factory=dict)

    @functools.cached_property
    def running_in_workspace(self) -> Counter[str]:
        return Counter(o.shape.workspace for machine in self.machines for o in machine.running)

    @functools.cached_property
    def running_in_project(self) -> Counter[str]:
        return Counter(o.shape.project for machine in self.machines for o in machine.running)

    @functools.cached_property
    def _by_name(self) -> Mapping[str, MachineState]:
        return {machine.name: machine for machine in self.machines}

    @functools.cached_property
    def _own(self) -> MachineState | None:
        return next((machine for machine in self.machines if machine.own), None)

    @functools.cached_property
    def _by_account(self) -> Mapping[str, Sequence[Occupant]]:
        users = defaultdict(list)
        for machine in self.machines:
            for occupant in machine.running:
                users[machine.account_of(occupant.shape.agent)].append(occupant)
        return users

    def machine(self, name: str) -> MachineState | None:
        return self._by_name.get(name) if name else self._own

    def running_on_account(self, id: str) -> Sequence[Occupant]:
        return self._by_account.get(id, ())

    def account(self, machine: MachineState, agent: str) -> Account | None:
        """Return the agent's account, or None if it has never had a limit or an outage."""
        return self.accounts.get(machine.account_of(agent))

    def project(self, shape: Shape) -> ProjectRules:
        return self.projects.get(shape.project) or ProjectRules()

    def having(self, changed: MachineState) -> "World":
        machines = [changed if m.name == changed.name else m for m in self.machines]
        return replace(self, machines=machines)


@dataclass(frozen=True)
class Wait:
    code: WaitCode.ValueType
    reason: str
    until: datetime | None = None  # When the wait may end without any event.
    reserves: bool = False  # The task lacks only memory that running tasks will free.


@dataclass(frozen=True)
class Start:
    waiter: Waiter
    shape: Shape
    machine: str
    note: str
