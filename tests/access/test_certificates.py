import contextlib
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from shiftboss_access.authority import LIFETIME, Authority
from shiftboss_access.certificates import GivenCertificates, OwnCertificates, server_credentials
from shiftboss_client.remote_errors import unreachable
from shiftboss_common.clock import SystemClock
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import Home
from shiftboss_common.rpc.remote import Address
from shiftboss_common.rpc.serving import serve

HOST = "127.0.0.2"


class OffClock(SystemClock):
    """The real time plus an offset. A fixed fake clock would not do, since TLS uses real time."""

    def __init__(self, by):
        self.by = by

    def now(self):
        return datetime.now(UTC) + self.by


@contextlib.asynccontextmanager
async def listening(host, certificates):
    async with serve([], f"{HOST}:0", host.guard, server_credentials(certificates)) as port:
        yield certificates.remote(Address(HOST, port))


async def greet(remote):
    """Return "" if a new connection succeeds, or else the error that a user would see."""
    link = remote.link()
    try:
        await health_pb2_grpc.HealthStub(link.channel).Check(health_pb2.HealthCheckRequest())
    except grpc.RpcError as error:
        return unreachable(remote, error)
    finally:
        await link.close()
    return ""


def authority_in(folder):
    folder.mkdir(exist_ok=True)
    return Authority.of(Home(folder), datetime.now(UTC))


def write_files(folder, authority, host=HOST, at=None):
    pair = authority.issue(Address(host), at or datetime.now(UTC))
    files = {"server.crt": pair.chain, "server.key": pair.key, "root.crt": authority.pem}
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return GivenCertificates(*(folder / name for name in files), SystemClock())


@pytest.mark.parametrize("hours", [-25, -1, 0, 1, 25])
async def test_a_server_whose_clock_is_off_is_accepted(host, home, hours):
    certificates = OwnCertificates(home, Address(HOST), OffClock(timedelta(hours=hours)))

    async with listening(host, certificates) as remote:
        assert await greet(remote) == ""
    assert home.authority_key.stat().st_mode & 0o777 == 0o600


async def test_a_server_that_stays_up_renews_its_certificate(host, home):
    clock = OffClock(-2 * LIFETIME)

    async with listening(host, OwnCertificates(home, Address(HOST), clock)) as remote:
        assert "not valid at this time" in await greet(remote)
        clock.by = timedelta(0)
        assert await greet(remote) == ""


async def test_only_the_pinned_authority_is_trusted(host, home, tmp_path):
    async with listening(host, OwnCertificates(home, Address(HOST), SystemClock())) as remote:
        for other in (authority_in(tmp_path / "other").pem.decode(), ""):
            assert "not the one that" in await greet(replace(remote, authority=other))


async def test_a_port_without_tls_is_told_apart(host, home):
    certificates = OwnCertificates(home, Address(HOST), SystemClock())

    async with serve([], f"{HOST}:0", host.guard) as port:
        assert "does not speak TLS" in await greet(certificates.remote(Address(HOST, port)))


def test_a_damaged_authority_is_not_replaced(home):
    home.authority_key.write_text("junk")

    with pytest.raises(FailedPrecondition, match="damaged"):
        Authority.of(home, datetime.now(UTC))
    assert home.authority_key.read_text() == "junk"


async def test_the_users_certificate_is_served_and_read_again_when_it_changes(host, tmp_path):
    certificates = write_files(tmp_path, authority_in(tmp_path / "first"))

    async with listening(host, certificates) as remote:
        assert await greet(remote) == ""
        assert "not the one that" in await greet(replace(remote, server_name="another"))
        certificates.key.write_text("half written")
        assert await greet(remote) == ""
        second = authority_in(tmp_path / "second")
        write_files(tmp_path, second)
        assert await greet(replace(remote, authority=second.pem.decode())) == ""


def test_a_certificate_of_the_users_that_cannot_work_is_refused(tmp_path):
    ours, other = authority_in(tmp_path / "ours"), authority_in(tmp_path / "other")

    with pytest.raises(FailedPrecondition, match=r"does not name 127\.0\.0\.2"):
        write_files(tmp_path, ours, "boss.example.net").remote(Address(HOST))
    with pytest.raises(FailedPrecondition, match="expired on"):
        write_files(tmp_path, ours, at=datetime.now(UTC) - 2 * LIFETIME).current()
    certificates = write_files(tmp_path, ours)
    certificates.authority.write_bytes(other.pem)
    with pytest.raises(FailedPrecondition, match="not the root"):
        certificates.remote(Address(HOST))
    certificates.key.write_bytes(other.issue(Address(HOST), datetime.now(UTC)).key)
    with pytest.raises(FailedPrecondition, match="not the key"):
        certificates.current()
    certificates.chain.write_text("junk")
    with pytest.raises(FailedPrecondition, match="holds no certificate"):
        certificates.current()
