"""The scheduler's tables.

A resource is stored in `record` as its protobuf message, whose wire format is already stable. The
other columns exist for queries. Times are microseconds since 1970.
"""

from typing import Any

from sqlalchemy import Index, Table, UniqueConstraint, text
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_FAILED, WAIT_CODE_AFTER_ANY
from shiftboss_common.contracts.task_states import STALLED_WAITS

# SQLite uses a partial index only for a query that repeats its condition, so a change here or in
# STALLED_WAITS needs a migration.
MAY_NEED_A_PERSON = text(
    f"(wait_code IN {tuple(sorted(STALLED_WAITS))} OR has_request"
    f" OR state = {TASK_STATE_FAILED} OR review_state IS NOT NULL)"
)


class Base(SQLModel, registry=registry()):
    pass


class TaskRow(Base, table=True):
    __tablename__ = "tasks"
    __table_args__: Any = (
        Index("tasks_by_state", "state", "id", "hidden"),
        *(
            Index(f"tasks_by_{name}", name, sqlite_where=text(f"{name} IS NOT NULL"))
            for name in ("review_state", "parent_id")
        ),
        Index("tasks_by_column", "board_column", "id", "workspace", "hidden"),
        Index("tasks_by_lane", "lane", "queue_time", "id", sqlite_where=text("lane IS NOT NULL")),
        Index("tasks_by_lane_wait", "lane", "wait_code", sqlite_where=text("lane IS NOT NULL")),
        Index("tasks_by_likeness", "likeness", "lane", sqlite_where=text("lane IS NOT NULL")),
        Index("tasks_by_wake_time", "wake_time", sqlite_where=text("wake_time IS NOT NULL")),
        Index(
            "tasks_after_any",
            *("workspace", "priority", "queue_time"),
            sqlite_where=text(f"wait_code = {WAIT_CODE_AFTER_ANY}"),
        ),
        Index(
            "tasks_needing_a_person",
            *("hidden", "state", "id", "wait_code", "has_request", "review_state"),
            sqlite_where=MAY_NEED_A_PERSON,
        ),
        {"sqlite_autoincrement": True},  # An id is never given out twice.
    )

    id: int = Field(primary_key=True)
    state: int
    # Kept out of `record`, so that one statement can change it for a whole lane.
    wait_code: int
    # The shape of a task that waits only for a machine. Null for every other task.
    lane: str | None
    # The key of the peaks that a task in a lane is booked by, unless it declares its memory.
    likeness: str | None
    queue_time: int
    # When the task's hold or pause expires.
    wake_time: int | None
    priority: int
    workspace: str
    project: str
    agent: str
    record: bytes
    hidden: bool  # Archived, or an orchestrator, and in no need of a person's attention.
    review_state: int | None  # Set while the task awaits review.
    parent_id: int | None
    folded_title: str = Field(sa_column_kwargs={"server_default": ""})
    board_column: int  # 0 if it has no card.
    has_request: bool = Field(sa_column_kwargs={"server_default": "0"})


class LaneRow(Base, table=True):
    """An index of the lanes in `tasks`. Triggers on `tasks` and `projects` keep it up to date."""

    __tablename__ = "lanes"
    __table_args__: Any = (
        Index("lanes_by_head", "lane_group", "head_time", "head_id"),
        Index("lanes_by_booking", "lane_group", "booking", "head_time", "head_id", "wait_code"),
        Index("lanes_by_project", "project"),
    )

    key: str = Field(primary_key=True)
    # The key without its project and memory, then the project's needs, or its id if it has a limit.
    lane_group: str
    project: int
    booking: int
    head_time: int  # The queue time of its oldest task.
    head_id: int
    wait_code: int  # That of all its tasks, or 0 if they may differ.


class MoveRow(Base, table=True):
    __tablename__ = "moves"

    id: int = Field(primary_key=True)
    task_id: int = Field(foreign_key="tasks.id", index=True)
    from_column: int
    to_column: int
    actor: int
    create_time: int


class BlockerSetRow(Base, table=True):
    __tablename__ = "blocker_sets"

    id: int = Field(primary_key=True)
    task_id: int = Field(foreign_key="tasks.id", index=True)
    record: bytes


class CardTallyRow(Base, table=True):
    """The counts over a card's two ledgers, once it has been deferred or blocked."""

    __tablename__ = "card_tallies"

    task_id: int = Field(primary_key=True, foreign_key="tasks.id")
    deferral_count: int
    blocked_count: int


class ChangedPathRow(Base, table=True):
    """A file that an unreviewed task has changed."""

    __tablename__ = "changed_paths"
    __table_args__: Any = (Index("changed_paths_by_path", "path", "task_id"),)

    task_id: int = Field(primary_key=True, foreign_key="tasks.id")
    path: str = Field(primary_key=True)


class DesktopClaimRow(Base, table=True):
    """An unfinished task that has asked for a desktop."""

    __tablename__ = "desktop_claims"

    task_id: int = Field(primary_key=True, foreign_key="tasks.id")
    turn: int
    wanted: bool
    record: bytes


class InputRow(Base, table=True):
    """The large and the secret parts of a task, which lists and events leave out."""

    __tablename__ = "inputs"

    task_id: int = Field(primary_key=True, foreign_key="tasks.id")
    record: bytes


class RequestRow(Base, table=True):
    """The tasks that a request made, whose ids are consecutive."""

    __tablename__ = "requests"

    id: str = Field(primary_key=True)
    first_task_id: int
    task_count: int


class DependencyRow(Base, table=True):
    __tablename__ = "dependencies"

    task_id: int = Field(primary_key=True)
    after_id: int = Field(primary_key=True, index=True)


class PauseRow(Base, table=True):
    __tablename__ = "pauses"

    id: int = Field(primary_key=True)
    task_id: int = Field(foreign_key="tasks.id", index=True)
    record: bytes


class RunRow(Base, table=True):
    """A run that has not ended. Slots are counted from these."""

    __tablename__ = "runs"

    id: str = Field(primary_key=True)
    task_id: int = Field(foreign_key="tasks.id", unique=True)
    machine: str
    boot_id: str
    is_shell: bool
    shape: str
    queue_time: int
    start_time: int
    started: bool
    wish: int  # The desired state.
    order_number: int
    frozen: bool
    for_memory: bool
    handed_message: int
    heard: bytes
    answer: bytes


class EventRow(Base, table=True):
    __tablename__ = "events"
    __table_args__: Any = {"sqlite_autoincrement": True}

    revision: int = Field(primary_key=True)
    task_id: int
    kind: int
    create_time: int
    note: str
    wait_code: int
    record: bytes
    approval: bytes | None


class MessageRow(Base, table=True):
    __tablename__ = "messages"
    __table_args__: Any = {"sqlite_autoincrement": True}

    id: int = Field(primary_key=True)
    task_id: int = Field(foreign_key="tasks.id", index=True)
    now: bool
    record: bytes


class HandoverRow(Base, table=True):
    __tablename__ = "handovers"

    task_id: int = Field(primary_key=True, foreign_key="tasks.id")
    record: bytes


class AccountRow(Base, table=True):
    __tablename__ = "accounts"

    id: str = Field(primary_key=True)
    record: bytes


class DailyUsageRow(Base, table=True):
    __tablename__ = "daily_usage"

    date: str = Field(primary_key=True)
    account: str = Field(primary_key=True)
    input_tokens: int
    output_tokens: int
    cost_usd: float | None


class SettingRow(Base, table=True):
    """Settings that can change while Shiftboss runs."""

    __tablename__ = "settings"

    name: str = Field(primary_key=True)
    record: bytes


class MachineRow(Base, table=True):
    __tablename__ = "machines"

    name: str = Field(primary_key=True)
    record: bytes


class MarkRow(Base, table=True):
    """When something last happened on a machine, for the rules that enforce a gap in time."""

    __tablename__ = "marks"

    machine: str = Field(primary_key=True)
    kind: str = Field(primary_key=True)
    time: int


class StateVersionRow(Base, table=True):
    """A version token that changes whenever a machine's runs or marks do."""

    __tablename__ = "editions"

    machine: str = Field(primary_key=True)
    number: int


class PeakRow(Base, table=True):
    __tablename__ = "peaks"

    likeness: str = Field(primary_key=True)
    recent_bytes: str  # A JSON list, oldest first.


class WorkspaceRow(Base, table=True):
    __tablename__ = "workspaces"

    id: str = Field(primary_key=True)
    record: bytes


class RuleRow(Base, table=True):
    """A standing rule. A removed rule keeps its row, so that no id or revision is reused."""

    __tablename__ = "rules"
    __table_args__: Any = (Index("rules_by_workspace", "workspace", "revision"),)

    id: int = Field(primary_key=True)
    workspace: str
    revision: int  # The revision of the workspace's rules at this rule's last change.
    removed: bool
    request_id: str | None
    record: bytes


class OrchestratorRow(Base, table=True):
    __tablename__ = "orchestrators"

    workspace: str = Field(primary_key=True)
    task_id: int = Field(foreign_key="tasks.id")
    record: bytes
    # The orchestrator's position in the events and the load alerts, and its undelivered news.
    revision: int
    alert_id: int
    alert_time: int
    news: str
    # Digests of the instructions and rules: those given to the latest run, and those that the model
    # has read.
    offered_terms: str
    known_terms: str


class OrchestratorStartRow(Base, table=True):
    __tablename__ = "orchestrator_starts"

    id: int = Field(primary_key=True)
    workspace: str
    time: int


class ProjectRow(Base, table=True):
    __tablename__ = "projects"
    __table_args__: Any = (UniqueConstraint("machine", "directory"),)

    id: int = Field(primary_key=True)
    machine: str
    directory: str
    record: bytes
    # These decide which lanes are grouped. The needs are those in force, as a sorted JSON list.
    has_limit: bool = Field(sa_column_kwargs={"server_default": "0"})
    needs: str = Field(sa_column_kwargs={"server_default": "[]"})


class RepoJobRow(Base, table=True):
    """A repository operation that is pending. `Job` describes the columns."""

    __tablename__ = "repo_jobs"

    machine: str = Field(primary_key=True)
    subject: int = Field(primary_key=True)
    kind: int = Field(primary_key=True)
    version: int
    due_time: int


class MergeQueueRow(Base, table=True):
    """The merge queue of one base. `MergeQueue` describes the columns."""

    __tablename__ = "merge_queues"
    __table_args__: Any = (UniqueConstraint("project", "base"),)

    id: int = Field(primary_key=True)
    project: str
    base: str
    check_task: int | None
    landing_tree: str
    outcomes: str


class MergeRow(Base, table=True):
    """The place of a task's entry in a merge queue. The entry itself is the task's `merge`."""

    __tablename__ = "merges"
    __table_args__: Any = (
        Index("merges_by_queue", "ended", "queue_id"),
        {"sqlite_autoincrement": True},
    )

    number: int = Field(primary_key=True)  # The order of joining or, once it has ended, of ending.
    task_id: int = Field(foreign_key="tasks.id", unique=True)
    queue_id: int
    ended: bool


class CheckResultRow(Base, table=True):
    """One run of a check on a tree."""

    __tablename__ = "check_results"
    __table_args__: Any = (Index("check_results_by_tree", "queue_id", "tree"),)

    number: int = Field(primary_key=True)
    queue_id: int
    tree: str
    command: str  # A digest, since a command may hold a secret.
    passed: bool
    check_task: int


class CleanupRow(Base, table=True):
    """A place that may still hold data of a deleted task. The row has none of the task's text."""

    __tablename__ = "cleanups"

    task_id: int = Field(primary_key=True)
    place: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    errand: bytes  # The repository operation that cleans a machine.
    kept: str | None  # Null while pending. Afterwards, a JSON list of what was kept for the user.


TASKS: Table = Base.metadata.tables["tasks"]
INPUTS: Table = Base.metadata.tables["inputs"]
RUNS: Table = Base.metadata.tables["runs"]
EVENTS: Table = Base.metadata.tables["events"]
MACHINES: Table = Base.metadata.tables["machines"]
REQUESTS: Table = Base.metadata.tables["requests"]
DEPENDENCIES: Table = Base.metadata.tables["dependencies"]
PAUSES: Table = Base.metadata.tables["pauses"]
MARKS: Table = Base.metadata.tables["marks"]
PEAKS: Table = Base.metadata.tables["peaks"]
WORKSPACES: Table = Base.metadata.tables["workspaces"]
PROJECTS: Table = Base.metadata.tables["projects"]
RULES: Table = Base.metadata.tables["rules"]
REPO_JOBS: Table = Base.metadata.tables["repo_jobs"]
MERGE_QUEUES: Table = Base.metadata.tables["merge_queues"]
MERGES: Table = Base.metadata.tables["merges"]
CHECK_RESULTS: Table = Base.metadata.tables["check_results"]
CLEANUPS: Table = Base.metadata.tables["cleanups"]
MESSAGES: Table = Base.metadata.tables["messages"]
HANDOVERS: Table = Base.metadata.tables["handovers"]
ACCOUNTS: Table = Base.metadata.tables["accounts"]
DAILY_USAGE: Table = Base.metadata.tables["daily_usage"]
SETTINGS: Table = Base.metadata.tables["settings"]
CHANGED_PATHS: Table = Base.metadata.tables["changed_paths"]
MOVES: Table = Base.metadata.tables["moves"]
BLOCKER_SETS: Table = Base.metadata.tables["blocker_sets"]
CARD_TALLIES: Table = Base.metadata.tables["card_tallies"]
DESKTOP_CLAIMS: Table = Base.metadata.tables["desktop_claims"]
ORCHESTRATORS: Table = Base.metadata.tables["orchestrators"]
ORCHESTRATOR_STARTS: Table = Base.metadata.tables["orchestrator_starts"]
