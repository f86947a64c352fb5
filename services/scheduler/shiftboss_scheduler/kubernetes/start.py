"""Starts the pools. The Kubernetes library is optional, so this module imports without it."""

import asyncio
import hashlib
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from shiftboss.access.v1.roles_pb2 import ROLE_RUN, ROLE_UNSPECIFIED
from shiftboss.scheduler.v1.machines_pb2 import Machine
from shiftboss_common.auth.guard import RunCheck
from shiftboss_common.auth.tokens import Caller, Signer
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.logs import log
from shiftboss_common.loops import Loop, in_background, keep_running
from shiftboss_common.rpc.remote import Address, Remote
from shiftboss_scheduler.change import membership
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.kubernetes.credentials import check_run
from shiftboss_scheduler.kubernetes.manifests import Json, secret_contents
from shiftboss_scheduler.kubernetes.pool_machine import PoolMachine
from shiftboss_scheduler.kubernetes.router import Router
from shiftboss_scheduler.kubernetes.settings import PoolSettings


@dataclass(frozen=True)
class Pools:
    """The configured pools, and what they need to know about the server."""

    settings: Mapping[str, PoolSettings]
    home: Path
    environment: Mapping[str, str]
    agents: Sequence[str]
    accounts: Mapping[str, str]
    pod_settings: str
    remote: Callable[[Address | None], Remote] | None  # None if the server does not listen.
    kinds: Mapping[str, str] = field(default_factory=dict)

    async def start(
        self, dispatcher: Dispatcher, signer: Signer
    ) -> tuple[dict[str, Router], list[Loop]]:
        """Add each pool to the fleet, and return the routers and loops. Call it before serving."""
        pools = []
        for name, settings in self.settings.items():
            if (known := dispatcher.fleet.machines.get(name)) and not known.machine.pool:
                log.error("a pool cannot be used", pool=name, cause=name_taken(name))
            else:
                pools.append(PoolMachine(name, settings, dispatcher))
                await self._register(pools[-1])
        attempts = [partial(self._run, pool, signer) for pool in pools]
        loops: list[Loop] = [partial(keep_running, "running a pool", run) for run in attempts]
        return {pool.name: pool.router for pool in pools}, loops

    def run_check(self, dispatcher: Dispatcher, routers: Mapping[str, Router]) -> RunCheck:
        return partial(check_run, dispatcher, routers)

    async def _register(self, pool: PoolMachine) -> None:
        installed = self.agents if pool.settings.agents is None else pool.settings.agents
        machine = Machine(
            name=pool.name,
            pool=True,
            spill=pool.settings.spill,
            max_running=pool.settings.max_running,
            capabilities=sorted({"linux", *pool.settings.capabilities, *installed}),
            agents=list(dict.fromkeys([*installed, *self.agents])),
            installed_agents=installed,
            accounts=self.accounts,
            agent_kinds=self.kinds,
            version=version("shiftboss"),
            sandbox_enabled=True,  # A pod is its own sandbox.
        )
        await pool.dispatcher.change_without_pass(lambda tx: membership.greet(tx, machine))

    async def _run(self, pool: PoolMachine, signer: Signer) -> None:
        fleet = pool.dispatcher.fleet
        with fleet.register_connection(pool.name) as connection:
            fleet.admit(pool.name, "", connection, pool.trouble)
            pool.dispatcher.wake()
            async with in_background(partial(self._drive, pool, signer)):
                await pool.router.relay(connection)

    async def _drive(self, pool: PoolMachine, signer: Signer) -> None:
        try:
            check_extra()
            self._server_for(pool)
        except FailedPrecondition as error:
            pool.set_problem(str(error))
            return
        # The import takes a good part of a second, which must not block the event loop.
        await asyncio.to_thread(importlib.import_module, "shiftboss_scheduler.kubernetes.checks")
        from shiftboss_scheduler.kubernetes.checks import checked_cluster
        from shiftboss_scheduler.kubernetes.driver import Driver

        def secrets_of(run: str) -> Json:
            token = signer.sign(Caller(run, ROLE_RUN, pool.name))
            credential = replace(self._server_for(pool), token=token, machine=pool.name)
            return secret_contents(credential, self.pod_settings)

        mark = signer.sign(Caller("", ROLE_UNSPECIFIED, pool.name))
        owner = hashlib.sha256(mark.encode()).hexdigest()[:16]
        terms = (pool.name, owner, pool.settings, self.home, self.environment)
        await Driver(pool, partial(checked_cluster, *terms), secrets_of).run()

    def _server_for(self, pool: PoolMachine) -> Remote:
        if self.remote is None:
            raise FailedPrecondition(
                "The server listens only on loopback, where no pod can reach it; set listen under"
                " [server] in config.toml, and restart it."
            )
        asked = pool.settings.server_address
        remote = self.remote(Address.parse(asked) if asked else None)
        ip = Address.parse(remote.address).ip
        if not asked and ip and ip.is_loopback:
            raise FailedPrecondition(
                f"No pod can reach the server at {remote.address}; listen on another address, or"
                " set the pool's server_address."
            )
        return remote


def name_taken(name: str) -> str:
    return f"A machine is named {name} too; rename the pool in config.toml."


def check_extra() -> None:
    if not find_spec("lightkube"):
        raise FailedPrecondition(
            "Shiftboss was installed without Kubernetes; install it again as shiftboss[kubernetes]."
        )
