"""The check before a restart (`serve --trial`), which runs while the old process still serves."""

import errno
import importlib
import socket

from shiftboss_cli.daemon.processes import GATEWAY, PARTS, RUNNER, SERVER, SERVICES, Flags, holder
from shiftboss_cli.daemon.serve.config import Config, load_config
from shiftboss_client.endpoints import Endpoints
from shiftboss_common.disks import disk_full, is_full
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import Home
from shiftboss_common.rpc.remote import Address

_SERVER_MODULES = (
    "shiftboss_cli.daemon.serve.server",
    "shiftboss_access.service",
    "shiftboss_gateway.server",
    "shiftboss_dashboard.front",
)
_RUNNER_MODULES = (
    "shiftboss_cli.daemon.serve.hosting",
    "shiftboss_cli.daemon.serve.runner",
    "shiftboss_runner.agents.driver",
    "shiftboss_runner.keeper.keep",
)
_LOOPBACK = "127.0.0.1"


def try_start(home: Home, name: str, flags: Flags) -> None:
    """Raise an error if the named process could not start.

    The runner restarts last. Every other process checks all the code and every database, so that a
    problem is found before anything has restarted.
    """
    if is_full(home.path):
        raise disk_full(home.path)
    config = load_config(home)
    for module in _RUNNER_MODULES:
        importlib.import_module(module)
    if name == RUNNER:
        return
    from shiftboss_cli.daemon.serve.databases import pending_migrations

    for module in _SERVER_MODULES:
        importlib.import_module(module)
    pending_migrations(home, SERVICES)  # Raises if a database could not be opened.
    parts = _parts_of(home, config, name)
    services = [part for part in parts if part in SERVICES]
    if services and (listen := flags.listen or config.server.listen):
        from shiftboss_cli.daemon.serve.listening import Listener

        _check_free(home, Listener(home, config.server, listen, services).bound)
    for part, flag, setting in (
        ("scheduler", flags.port, "port"),
        (GATEWAY, flags.http_port, "http_port"),
    ):
        if part in parts and flag is None and setting in config.server.model_fields_set:
            _check_free(home, Address(_LOOPBACK, getattr(config.server, setting)))


def _parts_of(home: Home, config: Config, name: str) -> list[str]:
    if name != SERVER:
        return [name]
    ours = (None, holder(home, SERVER))
    return [part for part in PARTS if part not in config.apart and holder(home, part) in ours]


def _check_free(home: Home, address: Address) -> None:
    """Raise an error if the port is unavailable, unless this home's processes already hold it."""
    endpoints = Endpoints.read(home)
    held = (endpoints.grpc, endpoints.http, endpoints.listen, *endpoints.services.values())
    if any(each.endswith(f":{address.port}") for each in held):
        return
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        socket.create_server((address.host, address.port or 0), family=family).close()
    except OSError as error:
        cause = "is in use" if error.errno == errno.EADDRINUSE else "cannot be listened on"
        raise FailedPrecondition(
            f"{address} {cause}; name another under [server] in {home.config}."
        ) from None
