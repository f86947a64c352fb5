"""Turns a task with `each` into its attempts."""

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE, CHECKOUT_WORKTREE
from shiftboss_common.contracts.task_models import names_a_model
from shiftboss_common.errors import InvalidArgument
from shiftboss_scheduler.validate import accounts

MAX_ATTEMPTS = 8


def expanded(sent: Task, machines: accounts.Machines) -> list[Task]:
    """Return a task's attempts, or only the task if it asks for none."""
    if not sent.each:
        return [sent]
    if not 2 <= len(sent.each) <= MAX_ATTEMPTS or "" in sent.each:
        raise InvalidArgument(
            f"each names 2 to {MAX_ATTEMPTS} agents, one for each attempt; a name may repeat."
        )
    if sent.agent or sent.fallback_agents:
        raise InvalidArgument("each names the attempts' agents; leave agent out.")
    if names_a_model(sent) and not accounts.are_alike(machines, *sent.each):
        raise InvalidArgument("A model belongs to one agent; leave it out, or name one in each.")
    if sent.checkout == CHECKOUT_IN_PLACE or sent.branch or sent.HasField("continuation"):
        raise InvalidArgument(
            "Each attempt begins afresh on a branch of its own, so none can work in place, or go on"
            " with a branch or a conversation; leave that out."
        )
    if sent.open_pull_request or sent.follow:
        raise InvalidArgument(
            "Each attempt would open a pull request; leave that out, and run `shiftboss pr` for the"
            " one that you choose."
        )
    attempts = [Task.FromString(sent.SerializeToString()) for _ in sent.each]
    for task, agent in zip(attempts, sent.each, strict=True):
        task.ClearField("each")
        task.agent, task.checkout = agent, CHECKOUT_WORKTREE
    return attempts
