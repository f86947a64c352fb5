"""The Kubernetes pools of config.toml, for the server and for `doctor`."""

import asyncio
from collections.abc import Callable, Iterable

from shiftboss.scheduler.v1.machines_pb2 import Machine
from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.daemon.serve.config import Config
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.home import Home
from shiftboss_common.rpc.remote import Address, Remote
from shiftboss_runner.checkup.findings import Finding, State
from shiftboss_runner.host.profiles import BUILT_IN, Agents
from shiftboss_runner.settings import PodSettings
from shiftboss_scheduler.kubernetes.start import Pools, check_extra, name_taken


def pools_of(
    home: Home, config: Config, remote: Callable[[Address | None], Remote] | None
) -> Pools:
    agents = Agents(home, config.agents)
    # An added account's log-in stays on this machine, so a pod would use another in its name.
    profiles = {name: profile for name, profile in agents.profiles.items() if not profile.added}
    # Nor does a pod know what `setup` installed here, unless it has a profile and a table.
    named = {*(profile.name for profile in BUILT_IN), *config.agents}
    profiles = {
        name: profile
        for name, profile in profiles.items()
        if name in named and (profile.package or not profile.installation)
    }
    settings = {name: given for name, given in config.agents.items() if name in profiles}
    return Pools(
        config.pools,
        home.path,
        USER_ENVIRONMENT,
        agents=list(profiles),
        accounts={name: profile.account for name, profile in profiles.items() if profile.account},
        pod_settings=PodSettings(machine=config.machine, agents=settings).to_json(),
        remote=remote,
        kinds={name: kind for name, kind in agents.kinds().items() if name in profiles},
    )


def check_pools(home: Home, config: Config, machines: Iterable[Machine]) -> list[Finding]:
    """Check each pool's cluster. `machines` adds the problems that only a running server knows."""
    known = {machine.name: machine for machine in machines}

    async def check_all() -> list[Finding]:
        return await asyncio.gather(*(_check(home, config, n, known.get(n)) for n in config.pools))

    return asyncio.run(check_all())


async def _check(home: Home, config: Config, name: str, machine: Machine | None) -> Finding:
    try:
        check_extra()
        from shiftboss_scheduler.kubernetes.checks import checked_cluster

        terms = (name, "doctor", config.pools[name], home.path, USER_ENVIRONMENT)
        async with checked_cluster(*terms) as (cluster, _):
            fine = f"it can run Jobs in {cluster.namespace} on {cluster.host}"
    except ShiftbossError as error:
        return Finding(name, "cluster", State.FAULT, str(error))
    if machine and (problem := machine.problem if machine.pool else name_taken(name)):
        return Finding(name, "cluster", State.FAULT, problem)
    return Finding(name, "cluster", State.OK, fine)
