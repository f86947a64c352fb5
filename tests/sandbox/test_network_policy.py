"""Which hosts and addresses a sandbox may reach. No test here makes a connection or a lookup."""

from ipaddress import ip_address
from pathlib import Path

import pytest

from shiftboss.scheduler.v1.sandbox_pb2 import SandboxAllowances
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts import hosts
from shiftboss_runner.sandbox.network import upstream
from shiftboss_runner.sandbox.network.addresses import Scope, scope_of
from shiftboss_runner.sandbox.network.policy import Policy, Refused
from shiftboss_runner.sandbox.spec import Grant, Request

PUBLIC, PRIVATE, OWN, METADATA = "1.2.3.4", "10.0.0.9", "1.2.3.5", "169.254.169.254"
NAMES = {
    "public.test": [PUBLIC],
    "private.test": [PRIVATE],
    "own.test": [OWN],
    "loopback.test": ["127.0.0.1"],
    "metadata.test": [METADATA],
    "mixed.test": ["127.0.0.1", PRIVATE, PUBLIC],
}
SCOPES = {
    Scope.PUBLIC: (PUBLIC, "198.18.0.7", "2600::1", "64:ff9b::1.2.3.4"),
    Scope.PRIVATE: (PRIVATE, "192.168.1.1", "100.64.0.1", "fd12::1", "fec0::1", "::10.0.0.9"),
    Scope.LOCAL: (
        *("127.8.0.1", "::1", "0.0.0.0", "::", OWN, METADATA, "fe80::1", "224.0.0.1"),
        *("fd00:ec2::254", "168.63.129.16", "100.100.100.200"),
        *("::ffff:127.0.0.1", "64:ff9b::169.254.169.254", "2002:7f00:1::"),
    ),
}


@pytest.mark.parametrize(("address", "scope"), [(a, s) for s in SCOPES for a in SCOPES[s]])
def test_an_address_has_its_scope(address, scope):
    assert scope_of(ip_address(address), {ip_address(OWN)}) is scope


async def attempt(host, allowed=(), **fields):
    """Return the addresses that are admitted or else what is recorded, and the names looked up."""
    blocked, looked_up = [], []

    async def resolve(host):
        looked_up.append(host.name)
        return [ip_address(address) for address in NAMES[host.name]]

    allowances = SandboxAllowances(hosts=allowed)
    request = Request(
        Task(), *[Path()] * 4, {}, "", allowances, on_blocked=blocked.append, **fields
    )
    policy = Policy(request, resolve, lambda: {ip_address(OWN)})
    try:
        return [str(address) for address in await policy.admit(hosts.parse(host))], looked_up
    except Refused:
        return " ".join(["blocked", *(one.target for one in blocked)]), looked_up


@pytest.mark.parametrize(
    ("host", "allowed", "expected"),
    [
        ("public.test:443", ["*.test"], [PUBLIC]),
        ("private.test:443", ["*.test"], [PRIVATE]),
        ("mixed.test:443", ["*.test"], [PRIVATE, PUBLIC]),
        ("own.test:443", ["own.test:443"], f"blocked {OWN}:443"),
        ("loopback.test:80", ["*.test"], "blocked localhost:80"),
        ("loopback.test:80", ["*.test", "localhost:80"], ["127.0.0.1"]),
        ("metadata.test:80", ["*.test"], f"blocked {METADATA}:80"),
        (f"{METADATA}:80", [METADATA], [METADATA]),
        (f"{PUBLIC}:443", ["public.test"], f"blocked {PUBLIC}:443"),
    ],
)
async def test_an_allowed_name_does_not_open_this_machine(host, allowed, expected):
    assert (await attempt(host, allowed))[0] == expected


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("public.test:443", [PUBLIC]),
        ("mixed.test:443", [PUBLIC]),
        (f"{PUBLIC}:22", [PUBLIC]),
        ("private.test:443", "blocked private.test"),
        ("own.test:80", f"blocked {OWN}:80"),
        ("metadata.test:80", f"blocked {METADATA}:80"),
        (f"{METADATA}:80", f"blocked {METADATA}:80"),
        (f"{PRIVATE}:80", f"blocked {PRIVATE}:80"),
        ("0.0.0.0:7421", "blocked 0.0.0.0:7421"),
        ("localhost:7421", "blocked localhost:7421"),
    ],
)
async def test_a_set_up_reaches_public_addresses_only(host, expected):
    assert (await attempt(host, is_set_up=True))[0] == expected


async def test_a_name_that_is_not_allowed_is_never_looked_up():
    assert await attempt("public.test:443") == ("blocked public.test", [])


async def test_a_browsers_background_calls_are_refused_without_a_note():
    assert await attempt("update.googleapis.com:443") == ("blocked", [])


async def test_an_agents_own_hosts_are_open_or_silently_closed():
    needs = Grant(hosts=["own.test:11434", "loopback.test"], ignored_hosts=["public.test"])

    assert (await attempt("own.test:11434", needs=needs))[0] == [OWN]
    assert (await attempt("loopback.test:443", needs=needs))[0] == "blocked localhost:443"
    assert await attempt("public.test:443", needs=needs) == ("blocked", [])


@pytest.mark.parametrize(
    ("host", "exceptions", "is_direct"),
    [
        ("a.test:443", "", False),
        ("localhost:80", "", True),
        ("a.test:443", "*", True),
        ("b.a.test:443", "x.test, .a.test", True),
        ("ba.test:443", "a.test", False),
        ("a.test:443", "a.test:443", True),
        ("a.test:443", "a.test:80", False),
        ("10.1.2.3:443", "a.test,10.0.0.0/8", True),
        ("11.1.2.3:443", "a.test,10.0.0.0/8", False),
    ],
)
def test_the_users_own_proxy_has_its_exceptions(host, exceptions, is_direct):
    variables = {"HTTPS_PROXY": "proxy.test:3128", "no_proxy": exceptions}

    assert (upstream.for_host(hosts.parse(host), "https", variables) is None) == is_direct


def test_a_proxy_of_another_kind_is_an_error_that_keeps_its_password():
    with pytest.raises(ConnectionError, match="must be an http") as error:
        upstream.for_host(hosts.parse("a.test"), "https", {"ALL_PROXY": "socks5://u:word@p.test"})

    assert "word" not in str(error.value)
