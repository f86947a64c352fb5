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
from shiftboss_desktops.desktops import Desktops
from shiftboss_desktops.engines import Engines, load_provider
from shiftboss_desktops.gate import StartGate
from shiftboss_desktops.metrics import measure
from shiftboss_desktops.operations import Operator
from shiftboss_desktops.providers.contract import Provider
from shiftboss_desktops.reconciler import Reconciler, Site
from shiftboss_desktops.servicer import DesktopsServicer
from shiftboss_desktops.settings import DesktopsSettings
from shiftboss_desktops.skills import Skills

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
    site = Site(machine, boot_id(), settings, partial(is_held, home))
    engines = Engines(providers or partial(load_provider, folder, settings), clock)
    skills = Skills(home.path / "skills", folder / "skills")
    gate = StartGate(load, machine) if load else None
    async with open_database(home.database("desktops"), MIGRATIONS) as database:
        operator = Operator(database, engines, skills, clock)
        reconciler = Reconciler(database, engines, operator, gate, site, clock)
        desktops = Desktops(database, reconciler, skills, site, clock)
        await desktops.follow_config()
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
