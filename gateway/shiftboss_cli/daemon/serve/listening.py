"""The server's port for other machines, which speaks only TLS."""

import contextlib
import ipaddress
import socket
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import psutil

from shiftboss_access.certificates import (
    Certificates,
    GivenCertificates,
    OwnCertificates,
    server_credentials,
)
from shiftboss_cli.daemon.processes import SERVICES
from shiftboss_cli.daemon.serve.config import ServerSettings
from shiftboss_common.auth.guard import Guard
from shiftboss_common.clock import SystemClock
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import Home
from shiftboss_common.rpc.remote import DEFAULT_PORT, Address, Remote
from shiftboss_common.rpc.serving import Service, serve
from shiftboss_common.text.plain import listing

# Interfaces that lead only to this machine's own containers and virtual machines.
_VIRTUAL_INTERFACES = ("docker", "br-", "bridge", "cni", "lxc", "lxd", "podman", "virbr", "vmnet")


class Listener:
    def __init__(
        self, home: Home, settings: ServerSettings, address: str, names: Sequence[str]
    ) -> None:
        """`names` are the services that this process runs."""
        if apart := [name for name in SERVICES if name not in names]:
            raise FailedPrecondition(
                f"Other machines reach every service at one port, so {listing(apart)} cannot run"
                " apart; run `shiftboss down` and empty [services] in config.toml."
            )
        self.bound = Address.parse(address).or_port(DEFAULT_PORT)
        self._advertised = Address.parse(settings.advertise) if settings.advertise else None
        self._certificates = _certificates(home, settings, self._address(None))
        self.remote(None)  # Fail now if no machine would accept the certificate.

    def remote(self, asked: Address | None) -> Remote:
        return self._certificates.remote(self._address(asked))

    @contextlib.asynccontextmanager
    async def serving(self, services: Sequence[Service], guard: Guard) -> AsyncIterator[None]:
        tls = server_credentials(self._certificates)
        async with serve(services, str(self.bound), guard, tls) as port:
            self.bound = Address(self.bound.host, port)
            yield

    def _address(self, asked: Address | None) -> Address:
        host = _external_host() if self.bound.is_wildcard else self.bound.host
        usual = (self._advertised or Address(host)).or_port(self.bound.port or DEFAULT_PORT)
        return asked.or_port(usual.port or DEFAULT_PORT) if asked else usual


def _certificates(home: Home, settings: ServerSettings, address: Address) -> Certificates:
    def file(setting: str) -> Path:
        return home.path / Path(setting).expanduser()

    if not settings.tls_certificate:
        return OwnCertificates(home, address, SystemClock())
    authority = file(settings.tls_authority) if settings.tls_authority else None
    chain, key = file(settings.tls_certificate), file(settings.tls_key)
    return GivenCertificates(chain, key, authority, SystemClock())


def _external_host() -> str:
    """Guess this machine's external address: its first usable IPv4 address, or its host name."""
    states = psutil.net_if_stats()
    for name, addresses in psutil.net_if_addrs().items():
        if name in states and states[name].isup and not name.startswith(_VIRTUAL_INTERFACES):
            for found in (each.address for each in addresses if each.family == socket.AF_INET):
                if not ((ip := ipaddress.ip_address(found)).is_loopback or ip.is_link_local):
                    return found
    return socket.gethostname().encode("idna").decode()
