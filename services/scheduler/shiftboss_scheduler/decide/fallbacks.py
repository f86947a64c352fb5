"""Which of a task's agents may take its next run."""

from dataclasses import replace
from datetime import datetime, timedelta

from shiftboss.scheduler.v1.agents_pb2 import Outage
from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_ON
from shiftboss_common.times import from_timestamp
from shiftboss_scheduler.decide.model import MachineState, Shape, World

# A new agent lacks the conversation, and must read its way in again. A short wait costs less.
NEAR_RESET = timedelta(minutes=15)


def is_far_off(limit: Outage, now: datetime) -> bool:
    """Return whether a usage limit lasts too long to wait out.

    If the agent gave no reset time, the next try stands for it. That back-off doubles, so a limit
    that goes on becomes far off.
    """
    return from_timestamp(limit.retry_time) - now > NEAR_RESET


def for_each_agent(shape: Shape, world: World) -> list[Shape]:
    """Return the shape once for each agent that may take the task, best first."""
    own, *others = (replace(shape, agents=(agent,)) for agent in shape.agents)
    if not shape.begun:
        return [own, *others]
    last = None if shape.history_on is None else world.machine(shape.history_on)
    accounts = (world.account(one, own.agent) for one in ([last] if last else world.machines))
    if not any(account and is_far_off(account.usage_limit, world.now) for account in accounts):
        return [own]
    return [own, *(_after(last, other) for other in others)]


def _after(last: MachineState | None, shape: Shape) -> Shape:
    """Keep a task where its worktree is set up, unless that machine lacks the new agent."""
    if last is None or shape.agent in last.installed_agents:
        return shape
    sandbox = shape.sandbox or (SANDBOX_MODE_ON if last.sandbox_enabled else shape.sandbox)
    return replace(shape, history_on=None, sandbox=sandbox)
