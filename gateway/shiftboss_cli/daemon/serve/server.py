"""The server, or any one of its parts in a process of its own."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import grpc

from shiftboss.access.v1 import roles_pb2
from shiftboss.access.v1.invitations_pb2 import RevokeMachineRequest
from shiftboss.access.v1.invitations_pb2_grpc import InvitationServiceStub
from shiftboss.internal.metrics.v1.metrics_pb2 import Metric
from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.daemon.processes import GATEWAY, SERVER, claim, unclaimed
from shiftboss_cli.daemon.serve.config import dashboard_address
from shiftboss_cli.daemon.serve.process import Process
from shiftboss_cli.daemon.supervision import records
from shiftboss_client.endpoints import Endpoints
from shiftboss_common.auth.guard import Guard
from shiftboss_common.auth.restored_tokens import REVOCATIONS
from shiftboss_common.auth.tokens import Caller
from shiftboss_common.clock import SystemClock
from shiftboss_common.errors import Unavailable
from shiftboss_common.home import Home
from shiftboss_common.loops import Loop, in_background
from shiftboss_common.rpc.links import Link
from shiftboss_common.rpc.revocations import RevocationFollower
from shiftboss_common.rpc.serving import Service, serve

if TYPE_CHECKING:
    from shiftboss_cli.daemon.serve.listening import Listener

_LOOPBACK = "127.0.0.1"
_CALL_SECONDS = 20
_SERVICE_CALLER = Caller("service", roles_pb2.ROLE_SERVICE)


@contextlib.asynccontextmanager
async def serve_parts(
    process: Process, port: int | None, http_port: int | None, listen: str | None
) -> AsyncIterator[None]:
    """Serve the process's part. The server serves every part that does not run separately."""
    home, name, parts = process.home, process.name, [process.name]
    async with contextlib.AsyncExitStack() as stack:
        if name == SERVER:
            parts = unclaimed(home, process.config.apart)
            for part in parts:
                stack.enter_context(claim(home, part))
                records.remove(home, part)  # If the part ran separately, stop supervising it.
        http = ""
        loops: list[Loop] = []
        services, listener = [part for part in parts if part != GATEWAY], None
        if services and (address := listen or process.config.server.listen):
            from shiftboss_cli.daemon.serve.listening import Listener

            listener = Listener(home, process.config.server, address, services)
        guard, last_list = Guard(process.signer), home.folder(REVOCATIONS) / name
        revocations = RevocationFollower(guard, process.link("access", _SERVICE_CALLER), last_list)
        if services:
            loops = await _serve_grpc(stack, process, guard, services, port, listener)
        if GATEWAY in parts:
            http = await _serve_http(stack, process, guard, http_port)
        process.announce(http=http, listen=str(listener.bound) if listener else "")
        async with in_background(revocations.run, *loops):
            yield


async def _serve_grpc(
    stack: contextlib.AsyncExitStack,
    process: Process,
    guard: Guard,
    names: Sequence[str],
    port: int | None,
    listener: "Listener | None",
) -> list[Loop]:
    from shiftboss_cli.daemon.serve.databases import migrate_in_child  # The gateway has none.

    await asyncio.to_thread(migrate_in_child, process.home, names)
    services = [
        replace(await stack.enter_async_context(_open(process, name, listener)), name=name)
        for name in names
    ]

    former = Endpoints.read(process.home).grpc
    usual = _usual_port(process, "port", former) if "scheduler" in names else 0
    host, port = _address(process, port, usual)
    port = await stack.enter_async_context(serve(services, f"{host}:{port}", guard))
    process.own_addresses.update(dict.fromkeys(names, f"{host}:{port}"))
    if listener:
        await stack.enter_async_context(listener.serving(services, guard))
    return [loop for service in services for loop in service.loops]


async def _serve_http(
    stack: contextlib.AsyncExitStack, process: Process, guard: Guard, port: int | None
) -> str:
    from shiftboss_dashboard.front import DashboardMiddleware
    from shiftboss_dashboard.site import Site
    from shiftboss_gateway.server import serve_gateway

    former = Endpoints.read(process.home).http
    host, port = _address(process, port, _usual_port(process, "http_port", former))
    settings, link_to = process.config.server, partial(process.link, caller=None)
    site = Site(settings.public_url, settings.novnc_directory)
    front = partial(DashboardMiddleware, site, link_to, guard, SystemClock())
    measure = partial(_measure, process.home)
    serving = serve_gateway(link_to, host.strip("[]"), port, front, measure)
    port = await stack.enter_async_context(serving)
    return f"http://{'localhost' if host == _LOOPBACK else host}:{port}"


async def _measure(home: Home) -> list[Metric]:
    from shiftboss_cli.daemon.serve.metrics import measure_home  # Most homes are never scraped.

    return await asyncio.to_thread(measure_home, home)


def _address(process: Process, asked: int | None, usual: int) -> tuple[str, int]:
    host, _, port = process.config.apart.get(process.name, f"{_LOOPBACK}:{usual}").rpartition(":")
    return host, int(port) if asked is None else asked


def _usual_port(process: Process, setting: str, former: str) -> int:
    """Return the port from config.toml, or else from endpoints.json, or else the default."""
    settings = process.config.server
    port: int = getattr(settings, setting)
    named = port and setting in settings.model_fields_set
    before = former.rpartition(":")[2]
    return int(before) if before.isdecimal() and not named else port


async def _revoke_machine(access: Link, name: str) -> None:
    stub = InvitationServiceStub(access.channel)
    try:
        await stub.RevokeMachine(RevokeMachineRequest(machine=name), timeout=_CALL_SECONDS)
    except grpc.aio.AioRpcError:
        raise Unavailable(
            f"The access service did not revoke the credential of {name}, so it stays in the fleet;"
            " start that service, and try again."
        ) from None


def _open(
    process: Process, name: str, listener: "Listener | None"
) -> AbstractAsyncContextManager[Service]:
    """Open a service. Imports are lazy, so that a process loads only its own services."""
    home, config, clock = process.home, process.config, SystemClock()
    if name == "load":
        from shiftboss_load.service import open_load

        return open_load(home, config.load, clock)
    if name == "scheduler":
        from shiftboss_scheduler.decide.model import Policy
        from shiftboss_scheduler.forges.registry import ForgeSetup
        from shiftboss_scheduler.notify.start import Audience
        from shiftboss_scheduler.service import open_scheduler

        load = process.link("load", _SERVICE_CALLER)
        gate = config.load
        policy = Policy(config.scheduler, gate.enabled, gate.amber_available_percent, gate.settle)
        dashboard = partial(dashboard_address, home, config)
        audience = Audience(config.notifications, USER_ENVIRONMENT, dashboard)
        desktops = process.link("desktops", _SERVICE_CALLER)
        access = process.link("access", _SERVICE_CALLER)
        revoke = partial(_revoke_machine, access)
        pools = None
        if config.pools:
            from shiftboss_cli.daemon.serve.pools import pools_of

            pools = pools_of(home, config, listener.remote if listener else None)
        return open_scheduler(
            home,
            clock,
            load,
            policy,
            audience,
            desktops,
            access=access,
            revoke=revoke,
            pools=pools,
            forge_setup=ForgeSetup(config.forges, USER_ENVIRONMENT),
        )
    if name == "desktops":
        from shiftboss_desktops.service import open_desktops

        gated_by = process.link("load", _SERVICE_CALLER) if config.load.enabled else None
        return open_desktops(home, config.desktops, clock, config.machine.name, gated_by)
    if name == "chat":
        from shiftboss_chat.service import open_chat

        return open_chat(home, clock, process.link("scheduler", _SERVICE_CALLER), config.chat)
    from shiftboss_access.invitations import ServerInfo
    from shiftboss_access.origins import passkey_origins
    from shiftboss_access.service import open_access

    def origins() -> list[str]:
        return passkey_origins(Endpoints.read(home).http, config.server.public_url)

    remote = listener.remote if listener else None
    server_info = ServerInfo(config.machine.name, remote, config.server.public_url)
    return open_access(home, process.signer, clock, origins, server_info)
