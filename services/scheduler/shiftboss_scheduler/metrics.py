"""The scheduler's metrics."""

from collections import Counter

from sqlalchemy import func, select

from shiftboss.internal.metrics.v1.metrics_pb2 import Metric
from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_QUEUED, TaskState, WaitCode
from shiftboss_common.rpc.metrics import by_enum, counter, gauge
from shiftboss_common.times import to_micros
from shiftboss_scheduler.api.machines import described_machines
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.store.tables import DAILY_USAGE, TASKS

_t, _u = TASKS.c, DAILY_USAGE.c
_SHOWN = _t.hidden.is_(False)
_BY_STATE = select(_t.state, func.count()).where(_SHOWN).group_by(_t.state)
_BY_WAIT_CODE = (
    select(_t.wait_code, func.count(), func.min(_t.queue_time))
    .where(_t.state == TASK_STATE_QUEUED, _SHOWN)
    .group_by(_t.wait_code)
)
_BY_ACCOUNT = select(
    _u.account, func.total(_u.input_tokens), func.total(_u.output_tokens), func.total(_u.cost_usd)
).group_by(_u.account)
_OUTCOMES = {
    runner_pb2.RUN_STATE_SUCCEEDED: "succeeded",
    runner_pb2.RUN_STATE_FAILED: "failed",
    runner_pb2.RUN_STATE_STOPPED: "cancelled",
}
_SUSPENDED = "suspended"  # Any other end, after which the task goes on in a new run.


async def measure(dispatcher: Dispatcher) -> list[Metric]:
    ended = Counter(dict.fromkeys([*_OUTCOMES.values(), _SUSPENDED], 0))
    for state, count in dispatcher.ended_runs.items():
        ended[_OUTCOMES.get(state, _SUSPENDED)] += count
    stored = await dispatcher.read(lambda tx: [*_tasks(tx), *_machines(tx), *_usage(tx)])
    return [*stored, counter("runs_ended", "Runs that have ended.", ended, "outcome")]


def _tasks(tx: Transaction) -> list[Metric]:
    states = by_enum(TaskState, dict(tx.db.execute(_BY_STATE).all()))
    rows, now = tx.db.execute(_BY_WAIT_CODE).all(), to_micros(tx.now)
    counts = by_enum(WaitCode, {code: count for code, count, _ in rows})
    # A task that is to start later joins the queue only then.
    ages = by_enum(WaitCode, {code: max(now - since, 0) / 1e6 for code, _, since in rows})
    oldest = "How long the oldest task with this wait code has been queued."
    return [
        gauge("tasks", "Tasks that are not archived.", states, "state"),
        gauge("queued_tasks", "Queued tasks, by why they wait.", counts, "wait_code"),
        gauge("oldest_queued_task_age_seconds", oldest, ages, "wait_code"),
    ]


def _machines(tx: Transaction) -> list[Metric]:
    machines = described_machines(tx)
    return [
        gauge(f"machine_{name}", help, {m.name: getattr(m, field) for m in machines}, "machine")
        for name, field, help in (
            ("connected", "connected", "Whether its runner is connected."),
            ("drained", "drained", "Whether it is drained."),
            ("slots", "max_running", "How many tasks it may run at once."),
            ("slots_taken", "running_count", "How many of its slots are taken."),
        )
    ]


def _usage(tx: Transaction) -> list[Metric]:
    tokens: dict[tuple[str, ...], float] = {}
    costs: dict[str, float] = {}
    for account, read, written, cost in tx.db.execute(_BY_ACCOUNT):
        tokens[account, "input"], tokens[account, "output"], costs[account] = read, written, cost
    return [
        counter("agent_tokens", "Tokens that agents reported.", tokens, "account", "direction"),
        counter("agent_cost_usd", "The cost that agents reported.", costs, "account"),
    ]
