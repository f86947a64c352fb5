"""Decides whether a sandbox may connect to a host, and at which addresses."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from ipaddress import ip_address

from shiftboss.scheduler.v1.sandbox_pb2 import BLOCKED_KIND_HOST, Blocked
from shiftboss_common.contracts import hosts
from shiftboss_common.contracts.hosts import Address, Host
from shiftboss_runner.sandbox.network.addresses import Scope, scope_of
from shiftboss_runner.sandbox.spec import Request

_LOOPBACK = (ip_address("127.0.0.1"), ip_address("::1"))
# A headless Chromium calls these by itself, and each would stop the task with a request.
_CHROMIUMS_OWN = (
    *("clients2.google.com", "android.clients.google.com", "mtalk.google.com"),
    *("update.googleapis.com", "redirector.gvt1.com"),
    *("optimizationguide-pa.googleapis.com", "content-autofill.googleapis.com"),
)


class Refused(Exception):
    def __init__(self, host: Host) -> None:
        super().__init__(f"Blocked by the Shiftboss sandbox: {host} is not an allowed host")


class Policy:
    def __init__(
        self,
        request: Request,
        resolve: Callable[[Host], Awaitable[Sequence[Address]]],
        own_addresses: Callable[[], Collection[Address]],
    ) -> None:
        self._request = request
        self._resolve = resolve
        self._own_addresses = own_addresses
        self._needed = hosts.parse_valid(request.needs.hosts)
        self._ignored = hosts.parse_valid([*request.needs.ignored_hosts, *_CHROMIUMS_OWN])
        self.allowed = [*hosts.parse_valid(request.allowances.hosts), *self._needed]

    async def admit(self, host: Host) -> Sequence[Address]:
        """Return the addresses to connect to, or raise `Refused`. This may wait for a person.

        Connect to exactly these, since a second lookup of the name could give others.
        """
        is_allowed = self.allows(host)
        # Before any lookup, since the name itself could carry a secret to a DNS server.
        if not (is_allowed or self._is_open_to_set_up(host)):
            await self._ask(host)
            is_allowed = True
        if host.is_localhost:
            return _LOOPBACK
        if host.address:
            return [host.address]
        found = await self._resolve(host)
        # An agent's own settings name a server with its port, which may be on this machine.
        if host in self._needed:
            return found
        own = await asyncio.to_thread(self._own_addresses)
        widest = Scope.PRIVATE if is_allowed else Scope.PUBLIC
        usable = [a for a in found if scope_of(a, own) <= widest or self.allows(_at(a, host.port))]
        if usable or not found:
            return usable
        is_local = scope_of(found[0], own) is Scope.LOCAL
        await self._ask(_at(found[0], host.port) if is_local else host)
        return found[:1]

    def allows(self, host: Host) -> bool:
        return any(one.covers(host) for one in self.allowed)

    def _is_open_to_set_up(self, host: Host) -> bool:
        if not self._request.is_set_up or host.is_loopback:
            return False
        return not host.address or scope_of(host.address, self._own_addresses()) is Scope.PUBLIC

    async def _ask(self, host: Host) -> None:
        wanted = host.to_allow()
        if any(one.covers(host) for one in self._ignored):
            raise Refused(wanted)
        if not await self._request.ask_for_host(str(wanted)):
            self._request.on_blocked(Blocked(kind=BLOCKED_KIND_HOST, target=str(wanted)))
            raise Refused(wanted)


def _at(address: Address, port: int) -> Host:
    host = Host(str(address), port)
    return Host(hosts.LOCALHOST, port) if host.is_localhost else host
