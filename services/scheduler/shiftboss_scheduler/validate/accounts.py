"""The rules for who pays for a task, and how much."""

from collections.abc import Collection, Iterable, Mapping

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts import agent_accounts
from shiftboss_common.contracts.task_models import names_a_model
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import listing
from shiftboss_scheduler.decide.model import SHELL
from shiftboss_scheduler.fleet.registry import MachineEntry

_MOST_USD = 1_000_000

Machines = Mapping[str, MachineEntry]


def added_among(machines: Machines, agents: Iterable[str]) -> list[str]:
    """Return those of the agents that are an added account on any machine."""
    added = {name for entry in machines.values() for name in entry.machine.added_accounts}
    return [agent for agent in agents if agent in added]


def agents_of(task: Task) -> set[str]:
    return {task.agent, *task.fallback_agents, *task.each, task.reviewer}


def kind_of(machines: Machines, agent: str) -> str:
    """Return the built-in agent that an agent works like, or else its own name."""
    kinds = (entry.machine.agent_kinds.get(agent) for entry in machines.values())
    return next(filter(None, kinds), agent)


def are_alike(machines: Machines, *agents: str) -> bool:
    return len({kind_of(machines, agent) for agent in agents}) == 1


def check(machines: Machines, task: Task) -> None:
    _check_max_cost(task)
    agents = [task.agent, *task.fallback_agents]
    if names_a_model(task) and not are_alike(machines, *agents):
        raise InvalidArgument(
            f"A model belongs to one agent, and {listing(agents)} are not alike; name only one,"
            " or accounts of one."
        )
    for account in added_among(machines, agents):
        kind = kind_of(machines, account)
        own = (
            *agent_accounts.LOG_IN_VARIABLES.get(kind, ()),
            *agent_accounts.place_variables(kind),
        )
        if given := sorted(task.env.keys() & own):
            raise InvalidArgument(
                f"{given[0]} would replace the log-in of account {account}; leave that variable"
                " out, or put it in the `env` of the agent that it is for, in config.toml."
            )


def _check_max_cost(task: Task) -> None:
    if not task.HasField("max_cost_usd"):
        return
    if task.agent == SHELL:
        raise InvalidArgument("A shell task has no cost; leave out --max-cost, or use --timeout.")
    if not 0 < task.max_cost_usd <= _MOST_USD:
        raise InvalidArgument(f"max_cost_usd must be over 0 and at most {_MOST_USD:,}, or unset.")


def check_named(machines: Machines, task: Task, named: Collection[str], chooser: str) -> None:
    """Refuse a task with an added account that something other than a person has chosen."""
    if unnamed := added_among(machines, sorted(agents_of(task).difference(named))):
        raise InvalidArgument(
            f"{chooser} cannot choose the account {unnamed[0]}; only a person can, with --agent,"
            " --each or --review-by.",
            reason="ACCOUNT_NOT_NAMED",
        )


def check_of_orchestrator(machines: Machines, task: Task, own: str) -> None:
    """Keep an orchestrator's task to the account that a person gave it, of all that agent's."""
    check_named(machines, task, [own], "An orchestrator")
    if added_among(machines, [own]) and (usual := kind_of(machines, own)) in agents_of(task):
        raise InvalidArgument(
            f"An orchestrator on the account {own} cannot choose the usual log-in of {usual};"
            f" name {own}, or leave the agent out.",
            reason="ACCOUNT_NOT_NAMED",
        )


def reviewer_after_edit(machines: Machines, before: Task, task: Task, named: str) -> str:
    """Return an edited task's reviewer. One that the project has `named` follows its account."""
    if added_among(machines, [named]) or task.reviewer != projects_reviewer(
        machines, before, named
    ):
        return task.reviewer
    return projects_reviewer(machines, task, named)


def projects_reviewer(machines: Machines, task: Task, named: str) -> str:
    """Return who reviews a task whose project's file names a reviewer.

    A repository may choose the kind of agent, but not the account.
    """
    agents = [task.agent, *task.fallback_agents]
    if named in agents:
        return named
    if added_among(machines, [named]):
        raise InvalidArgument(
            f"The project's reviewer, {named}, is an account that the task does not name; add"
            f" --review-by {named}, or --no-review.",
            reason="ACCOUNT_NOT_NAMED",
        )
    own = (name for name in added_among(machines, agents) if kind_of(machines, name) == named)
    return next(own, named)
