"""Decides which IP addresses a sandbox may reach under a name, without I/O."""

from collections.abc import Collection
from enum import IntEnum
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from shiftboss_common.contracts.hosts import Address

# The clouds' metadata services that are not link-local: of AWS, Google, Azure, Alibaba and Oracle.
_METADATA = {
    *map(ip_address, ("fd00:ec2::254", "fd00:ec2::23", "fd20:ce::254", "168.63.129.16")),
    *map(ip_address, ("100.100.100.200", "192.0.0.192")),
}
# No network is numbered from these. A gateway that works through DNS, such as a VPN client or a
# package cache, gives them out in place of public hosts' addresses.
_STAND_INS = [
    *map(ip_network, ("198.18.0.0/15", "192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"))
]
_NAT64 = ip_network("64:ff9b::/96")


class Scope(IntEnum):
    """Where an address is. Whatever may reach one scope may reach those before it."""

    PUBLIC = 1
    PRIVATE = 2  # A home's or a company's network.
    LOCAL = 3  # This machine, and what trusts a connection because it comes from this machine.


def scope_of(address: Address, own: Collection[Address]) -> Scope:
    """Return an address's scope, given the addresses of the machine's interfaces."""
    if inner := _embedded(address):
        return Scope.LOCAL if address in own else scope_of(inner, own)
    special = address.is_loopback or address.is_unspecified or address.is_link_local
    if special or address.is_multicast or address in own or address in _METADATA:
        return Scope.LOCAL
    if any(address in network for network in _STAND_INS):
        return Scope.PUBLIC
    is_site_local = isinstance(address, IPv6Address) and address.is_site_local
    is_public = address.is_global and not (address.is_reserved or is_site_local)
    return Scope.PUBLIC if is_public else Scope.PRIVATE


def _embedded(address: Address) -> IPv4Address | None:
    """Return the IPv4 address to which an IPv6 address is translated, if it is."""
    if isinstance(address, IPv4Address):
        return None
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour
