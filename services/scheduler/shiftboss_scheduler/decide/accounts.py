"""Why an agent's account cannot take a task."""

from collections.abc import Iterable
from datetime import datetime, time, timedelta

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.agents_pb2 import Outage
from shiftboss_common.text.units import format_duration
from shiftboss_common.times import from_timestamp
from shiftboss_scheduler.decide.model import MachineState, Occupant, Shape, Wait, World


def under_cost_cap(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    if world.cost_cap is None or world.cost_today < world.cost_cap:
        return None
    tomorrow = world.now.astimezone().date() + timedelta(days=1)
    return Wait(
        task_pb2.WAIT_CODE_COST_CAP,
        f"today's cost is ${world.cost_today:,.2f}, and the daily cap is ${world.cost_cap:,.2f}",
        until=datetime.combine(tomorrow, time()).astimezone(),
    )


def logged_in(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    account = world.account(machine, shape.agent)
    for outage in account.failed_log_ins if account else ():
        if (outage.machine, outage.agent) == (machine.name, shape.agent):
            users = (o for o in machine.running if o.shape.agent == shape.agent)
            way_out = f" Then run `shiftboss account resume {machine.account_of(shape.agent)}`."
            return _wait_out(task_pb2.WAIT_CODE_LOG_IN, outage, users, world.now, way_out)
    return None


def within_usage_limit(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    account = world.account(machine, shape.agent)
    if not (account and account.HasField("usage_limit")):
        return None
    users = world.running_on_account(account.id)
    return _wait_out(task_pb2.WAIT_CODE_USAGE_LIMIT, account.usage_limit, users, world.now)


def account_has_room(shape: Shape, machine: MachineState, world: World) -> Wait | None:
    account = world.account(machine, shape.agent)
    if not (account and account.HasField("max_running")):
        return None
    if (running := len(world.running_on_account(account.id))) < account.max_running:
        return None
    return Wait(
        task_pb2.WAIT_CODE_ACCOUNT_LIMIT,
        f"account {account.id} is at its limit: {running} of {account.max_running} running",
    )


OUTAGES = (under_cost_cap, logged_in, within_usage_limit)
RULES = (*OUTAGES, account_has_room)


def is_trial(outage: Outage, start_time: datetime) -> bool:
    """Return whether a run that started at `start_time` can show that the outage is over."""
    return start_time >= from_timestamp(outage.retry_time)


def _wait_out(
    code: task_pb2.WaitCode.ValueType,
    outage: Outage,
    users: Iterable[Occupant],
    now: datetime,
    way_out: str = "",
) -> Wait | None:
    if (due := from_timestamp(outage.retry_time)) > now:
        reason = f"{outage.reason.rstrip('.')}.{way_out} The next try is in"
        return Wait(code, f"{reason} {format_duration(due - now)}", until=due)
    if first := next((user for user in users if is_trial(outage, user.start_time)), None):
        return Wait(code, f"task {first.waiter.task_id} tries first whether {outage.agent} is back")
    return None
