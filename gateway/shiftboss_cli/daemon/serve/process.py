"""The state of a long-running process: its log, tokens, service connections and signals."""

import asyncio
import contextlib
import functools
import os
import signal
from collections.abc import AsyncIterator

from shiftboss.access.v1 import roles_pb2
from shiftboss_cli.daemon.processes import END_RUNS_SIGNAL, SERVER
from shiftboss_cli.daemon.serve.config import Config
from shiftboss_cli.daemon.serve.logs import log_to_standard_error
from shiftboss_client.endpoints import Endpoints, editing_endpoints
from shiftboss_common.auth.restored_tokens import OWNER_TOKEN_ID
from shiftboss_common.auth.tokens import OWN_MACHINE_TOKEN_ID, Caller, Signer
from shiftboss_common.errors import Unauthenticated
from shiftboss_common.home import Home, write_private
from shiftboss_common.logs import log
from shiftboss_common.rpc.links import Link
from shiftboss_common.rpc.remote import Remote

# The address of a service that has published none. It refuses at once, so no token is sent.
_NOWHERE = "unix:/dev/null"


class Process:
    def __init__(self, home: Home, config: Config, name: str) -> None:
        self.home = home
        self.config = config
        self.name = name
        self.server = Remote.read(home.membership)  # Set if this machine has joined a server.
        self.own_addresses: dict[str, str] = {}
        self._apart = config.apart
        self._links: dict[tuple[str, Caller | None], Link] = {}
        self._signalled: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    @functools.cached_property
    def signer(self) -> Signer:
        return Signer.of(self.home)

    def link(self, service: str, caller: Caller | None) -> Link:
        if (service, caller) not in self._links:
            token = self.signer.sign(caller) if caller else None
            self._links[service, caller] = Link(lambda: self._address_of(service), token)
        return self._links[service, caller]

    def machine_link(self, service: str) -> Link:
        """Return a link with this machine's token. A remote server's services share one link."""
        if not self.server:
            return self.link(service, self._own_machine)
        if (SERVER, None) not in self._links:
            self._links[SERVER, None] = self.server.link()
        return self._links[SERVER, None]

    @property
    def machine_token(self) -> str:
        return self.server.token if self.server else self.signer.sign(self._own_machine)

    @property
    def _own_machine(self) -> Caller:
        return Caller(OWN_MACHINE_TOKEN_ID, roles_pb2.ROLE_MACHINE, self.config.machine.name)

    def announce(self, *, http: str = "", listen: str = "") -> None:
        with editing_endpoints(self.home) as endpoints:
            endpoints.pids[self.name] = os.getpid()
            endpoints.grpc = self.own_addresses.get("scheduler", endpoints.grpc)
            endpoints.http = http or endpoints.http
            if "scheduler" in self.own_addresses:
                endpoints.listen = listen
            if self.name == SERVER and "scheduler" in self.own_addresses:
                for service in self.own_addresses:
                    endpoints.services.pop(service, None)
            else:
                endpoints.services.update(self.own_addresses)
        log.info("serving", process=self.name, pid=os.getpid())

    async def stop_signal(self) -> int:
        return await self._signalled

    def stop(self, number: int) -> None:
        """Stop as if this signal had been received."""
        if not self._signalled.done():
            self._signalled.set_result(number)

    def _address_of(self, service: str) -> str:
        return (
            self.own_addresses.get(service)
            or Endpoints.read(self.home).address_of(service, self._apart)
            or _NOWHERE
        )


@contextlib.asynccontextmanager
async def open_process(home: Home, config: Config, name: str) -> AsyncIterator[Process]:
    log_to_standard_error(config.log, home.path / "logs" / f"{name}.log")
    process = Process(home, config, name)
    if not process.server:
        _write_owner_token(home, process.signer)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, END_RUNS_SIGNAL):
        # Respect `nohup`.
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:
            asyncio.get_running_loop().add_signal_handler(number, process.stop, number)
    try:
        yield process
    finally:
        for link in process._links.values():
            await link.close()
        # Ignore a full disk: the locks show which processes run in any case.
        with contextlib.suppress(OSError), editing_endpoints(home) as endpoints:
            endpoints.pids.pop(name, None)


def _write_owner_token(home: Home, signer: Signer) -> None:
    with contextlib.suppress(FileNotFoundError, Unauthenticated):
        signer.verify(home.token.read_text(errors="replace").strip())
        return
    write_private(home.token, signer.sign(Caller(OWNER_TOKEN_ID, roles_pb2.ROLE_OWNER)).encode())
