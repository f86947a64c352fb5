"""The context of one read or change of the scheduler's state."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime

from sqlalchemy import Connection

from shiftboss.internal.runner.v1.runner_pb2 import (
    Answer,
    Briefing,
    ConnectResponse,
    DesiredState,
    RunOrder,
    RunState,
)
from shiftboss.load.v1.load_pb2 import Reading
from shiftboss.scheduler.v1.machines_pb2 import Machine
from shiftboss.scheduler.v1.scheduler_pb2 import TaskEventKind
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.workspaces_pb2 import Project
from shiftboss_scheduler.change.event_log import Step
from shiftboss_scheduler.decide.model import Policy, ProjectRules, Shape, World
from shiftboss_scheduler.fleet.registry import MachineEntry, own_name
from shiftboss_scheduler.fleet.state_cache import StateCache
from shiftboss_scheduler.store import (
    accounts,
    claims,
    machines,
    messages,
    reviews,
    runs,
    usage,
    workspaces,
)
from shiftboss_scheduler.store.runs import Run

# Builds the briefing for an orchestrator's run. It is injected, since it needs the signing key and
# a full scheduling plan.
Briefer = Callable[["Transaction", Task], Briefing]


@dataclass
class Transaction:
    """A snapshot of the database, the time and the fleet. It is used on a database thread."""

    db: Connection
    now: datetime
    machines: Mapping[str, MachineEntry]
    readings: Mapping[str, Reading]
    state_cache: StateCache
    policy: Policy
    briefer: Briefer | None = None
    # Sent only after the commit, so that no runner acts on a change that a crash could undo.
    orders: list[tuple[str, ConnectResponse]] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    ended_runs: list[RunState.ValueType] = field(default_factory=list)
    # The events that a second agent's review or ranking has yet to react to.
    review_news: list[tuple[TaskEventKind.ValueType, Task]] = field(default_factory=list)
    changed_pull_requests: set[str] = field(default_factory=set)  # The ids of their tasks.
    claims_changed: bool = False
    repo_jobs_changed: bool = False
    schedules_changed: bool = False
    saved_machines: dict[str, Machine | None] = field(default_factory=dict)
    _own_name: str | None = None  # Cached, since finding it scans the fleet.

    @property
    def today(self) -> date:
        return self.now.astimezone().date()

    def home_of(self, task: Task) -> str:
        """Return the name of the machine that has a task's directory."""
        if self._own_name is None:
            self._own_name = own_name(self.machines)
        return task.origin_machine or self._own_name

    def save_machine(self, machine: Machine) -> None:
        machines.save(self.db, machine)
        known = self.machines.get(machine.name) or MachineEntry(machine)
        self.machines = {**self.machines, machine.name: replace(known, machine=machine)}
        self.saved_machines[machine.name], self._own_name = machine, None

    def remove_machine(self, name: str) -> None:
        machines.remove(self.db, name)
        self.machines = {other: entry for other, entry in self.machines.items() if other != name}
        self.saved_machines[name] = self._own_name = None

    def tell(self, machine: str, orders: ConnectResponse) -> None:
        self.orders.append((machine, orders))

    def set_desired_state(self, run: Run, desired_state: DesiredState.ValueType) -> None:
        """Save a run with its desired state, and send the order to its runner."""
        if desired_state != run.desired_state:
            run.desired_state = desired_state
            run.order_number += 1
        runs.save(self.db, run)
        self.tell(run.machine, ConnectResponse(orders=[self.order_for(run)]))

    def instruct(self, run: Run) -> None:
        """Save a run whose order changed in something other than the desired state, and send it."""
        run.order_number += 1
        self.set_desired_state(run, run.desired_state)

    def order_for(self, run: Run) -> RunOrder:
        order = RunOrder(run=run.id, desired_state=run.desired_state, number=run.order_number)
        if not run.is_shell:
            queue = messages.queue_of(self.db, run.task_id)
            settings = accounts.settings(self.db)
            if Shape.from_key(run.shape).orchestrator:  # Each turn is a run, with its own briefing.
                order.fresh_start_tokens = settings.orchestrator_fresh_start_tokens
            else:
                order.fresh_start_tokens = settings.task_fresh_start_tokens
                order.messages_waiting = bool(queue)
            order.interrupt = any(m.now and m.id != run.handed_message for m in queue)
            if run.handed_message:
                order.message.CopyFrom(messages.get(self.db, run.handed_message))
            if run.answer:
                order.answer.CopyFrom(Answer.FromString(run.answer))
        return order

    def world(self, shapes: Collection[Shape] = ()) -> World:
        """Return the planner's input: the machines, and the limits that apply to these shapes."""
        spaces = [workspaces.get_workspace(self.db, id) for id in {s.workspace for s in shapes}]
        review_limits = {s.id: s.max_unreviewed for s in spaces if s.HasField("max_unreviewed")}
        world = World(
            self.now,
            self.policy,
            self.state_cache.take(self.db, self.machines, self.readings),
            {space.id: space.max_running for space in spaces if space.HasField("max_running")},
            _Projects(self.db),
            review_limits=review_limits,
            unreviewed=reviews.unreviewed_counts(self.db) if review_limits else {},
        )
        if any(shape.lacks_desktop for shape in shapes):
            in_line = sum(c.wanted and not c.ready for c in claims.all_claims(self.db).values())
            world = replace(world, awaiting_desktop=in_line)
        return self._with_accounts(world) if any(shape.agents for shape in shapes) else world

    def _with_accounts(self, world: World) -> World:
        settings = accounts.settings(self.db)
        return replace(
            world,
            accounts=accounts.all_accounts(self.db),
            cost_cap=settings.daily_cost_cap_usd
            if settings.HasField("daily_cost_cap_usd")
            else None,
            cost_today=usage.cost_on(self.db, self.today),
        )


class _Projects(Mapping[str, ProjectRules]):
    """The projects' rules, read on demand, since a plan looks at few of the queue's projects."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._read: dict[str, ProjectRules] = {}

    def __getitem__(self, id: str) -> ProjectRules:
        if id not in self._read:
            self._read[id] = _rules_of(workspaces.get_project(self._db, id))
        return self._read[id]

    def __iter__(self) -> Iterator[str]:
        return (project.id for project in workspaces.projects_after(self._db, 0))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _rules_of(project: Project) -> ProjectRules:
    return ProjectRules(
        project.directory,
        project.max_running if project.HasField("max_running") else None,
        tuple(workspaces.needs_of(project)),
        "set by hand on its project" if project.needs else "from its project's .shiftboss.toml",
    )
