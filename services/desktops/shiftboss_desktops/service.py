"""Puts the desktops service together."""

import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path

from shiftboss.desktops.v1 import desktops_pb2, desktops_pb2_grpc
from shiftboss_common.clock import Clock
from shiftboss_common.contracts.restored import is_held
from shiftboss_common.db.storage import open_database
from shiftboss_common.home import Home
from shiftboss_common.loops import Loop, keep_running
from shiftboss_common.processes.boot import boot_id
from shiftboss_common.rpc.links import Link
from shiftboss_common.rpc.serving import Binding, Service
from shiftboss_desktops.api.desktops import Desktops
from shiftboss_desktops.api.servicer import DesktopsServicer
from shiftboss_desktops.lifecycle.gate import StartGate
from shiftboss_desktops.lifecycle.operations import Executor
from shiftboss_desktops.lifecycle.registry import ProviderRegistry, load_provider
from shiftboss_desktops.lifecycle.skills import Skills
from shiftboss_desktops.metrics import measure
from shiftboss_desktops.providers.contract import Provider
from shiftboss_desktops.reconciler import Host, Reconciler
from shiftboss_desktops.settings import DesktopsSettings

MIGRATIONS = Path(__file__).with_name("migrations")


@contextlib.asynccontextmanager
async def open_desktops(
    home: Home,
    settings: DesktopsSettings,
    clock: Clock,
    machine: str,
    load: Link | None = None,
    providers: Callable[[str], Provider] | None = None,
) -> AsyncIterator[Service]:
    """Open the service. Without `load` there is no start gate. `providers` builds one by name."""
    folder = home.path / "desktops"
    host = Host(machine, boot_id(), settings, partial(is_held, home))
    registry = ProviderRegistry(providers or partial(load_provider, folder, settings), clock)
    skills = Skills(home.path / "skills", folder / "skills")
    gate = StartGate(load, machine) if load else None
    async with open_database(home.database("desktops"), MIGRATIONS) as database:
        executor = Executor(database, registry, skills, clock)
        reconciler = Reconciler(database, registry, executor, gate, host, clock)
        desktops = Desktops(database, reconciler, skills, host, clock)
        await desktops.apply_config()
        loops: list[Loop] = [reconciler.run]
        if gate:
            following = partial(gate.follow, clock.now, reconciler.wake)
            loops.append(partial(keep_running, "following load for desktops", following))
        binding = Binding(
            DesktopsServicer(desktops, database),
            desktops_pb2_grpc.add_DesktopServiceServicer_to_server,
            desktops_pb2.DESCRIPTOR,
        )
        yield Service([binding], loops, measure=partial(measure, database))
