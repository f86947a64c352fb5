"""The agents that a form can offer."""

from collections.abc import Iterable

from shiftboss.scheduler.v1.machines_pb2 import ListMachinesRequest, Machine
from shiftboss_dashboard.page_request import PageRequest
from shiftboss_dashboard.services import list_all

_CODING_AGENTS = ("claude", "codex", "gemini", "opencode")


async def installed(page_request: PageRequest) -> list[str]:
    call = page_request.services.machines.ListMachines
    return installed_on(await list_all(call, ListMachinesRequest(), "machines"))


def installed_on(machines: Iterable[Machine]) -> list[str]:
    """Return the agents that any of the machines can run, without "shell"."""
    names = {
        agent
        for machine in machines
        for agent in machine.agents
        if agent in machine.capabilities or agent not in _CODING_AGENTS
    }
    return sorted(names - {"shell"}, key=lambda name: (name not in _CODING_AGENTS, name))
