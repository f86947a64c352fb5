"""A second machine joins a server, over real TLS."""

import contextlib
import socket
import subprocess
from dataclasses import replace

import psutil
import pytest

from shiftboss_common.rpc.invitations import read_invitation, write_invitation
from tests.support import fleet
from tests.support.checks import wait_until
from tests.support.forwarding import forward
from tests.support.instance import Instance, free_ports, is_gone


@pytest.fixture(scope="module")
def server(shared_boss):
    fleet.listen(shared_boss)
    return shared_boss


@pytest.fixture
def other(tmp_path):
    with contextlib.closing(Instance(tmp_path / "other")) as instance:
        yield instance
    assert "Traceback" not in instance.logs(), instance.logs()


@pytest.mark.slow
def test_a_laptop_joins_queues_from_its_directory_and_is_removed(server, boss):
    invitation = fleet.invite(server, "--with-login")
    assert "cut short" in boss.refusal("join", "-d", invitation[:-9])
    assert "taken by the server's own" in boss.refusal("join", "-d", invitation)

    joined = boss("join", "-d", "--name", "air", "-", input=invitation)

    assert joined.stdout == f"air is in the fleet at {server.endpoints['listen']}.\n"
    assert "config.toml" in joined.stderr and "codex login --device-auth" in joined.stderr
    runner = psutil.Process(boss.endpoints["pids"]["runner"])
    assert list(boss.endpoints["pids"]) == ["runner"]
    assert not [c for c in runner.net_connections() if c.status == psutil.CONN_LISTEN]
    assert (boss.home / "machine.json").stat().st_mode & 0o777 == 0o600
    id = boss.held("gate")
    task = boss.wait_for(id, state="TASK_STATE_RUNNING")
    assert (task["machine"], task["originMachine"]) == ("air", "air")
    machines = fleet.machines(server)
    assert machines["air"]["version"] == machines["laptop"]["version"] != ""
    wait_until(lambda: "gate began" in server("logs", id).stdout)

    server("machines", "remove", "air")

    wait_until(lambda: is_gone(runner))
    wait_until(lambda: not boss.processes())
    assert "air" not in fleet.machines(server)
    assert "was removed from the fleet" in boss.refusal("up", "-d")
    assert "has ended" in boss.refusal("ps")


@pytest.mark.slow
def test_bad_invitations_and_wrong_servers_leave_nothing_behind(server, boss, other):
    invitation = fleet.invite(server)
    elsewhere = fleet.listen(other, "127.0.0.3")
    invited = read_invitation(invitation)

    def refusal(address):
        redirected = write_invitation(replace(invited, address=address))
        return boss.refusal("join", "-d", "--name", "mini", redirected)

    assert "not the one that the invitation pins" in refusal(elsewhere)
    assert "does not speak TLS" in refusal(server.endpoints["grpc"])
    assert "does not answer" in refusal(f"127.0.0.2:{free_ports(1)[0]}")
    assert "not an invitation" in boss.refusal("join", "hello")
    assert "only joins" in boss.refusal("login", invitation)
    assert "joined no server" in boss.refusal("join", status=2)
    assert "A server of its own" in other.refusal("login", invitation)
    assert not (boss.home / "machine.json").exists()

    boss("join", "-d", "--name", "mini", invitation)
    other("down")
    assert "used already" in other.refusal("join", "--name", "late", invitation)
    assert "in the fleet" in boss.refusal("join", fleet.invite(server))


@pytest.mark.slow
def test_a_machine_keeps_its_name_and_reconnects_by_itself(boss, other):
    address = fleet.listen(boss)
    fleet.join(boss, other, "mini", login=False)
    other("down")
    boss("down")

    assert "keeps trying" in other("up", "-d").stderr  # Its config.toml calls it laptop.
    assert "mini cannot connect" in boss("up", "-d", "--port", 0, "--http-port", 0).stderr
    assert "only on loopback" in boss.refusal("invite")
    boss("down")
    fleet.up_at(boss, address)

    wait_until(lambda: fleet.machines(boss)["mini"]["connected"])
    assert "not logged in" in other.refusal("ps")
    with_token = other.environment | {"SHIFTBOSS_TOKEN": boss.token}
    assert "mini" in other("machines", env=with_token).stdout
    assert "connected to" in other("doctor", status=None).stdout
    other("leave")
    assert list(fleet.machines(other.up())) == ["laptop"]


@pytest.mark.slow
def test_a_log_in_has_its_role_until_it_is_ended(server, boss):
    boss("login", fleet.invite(server, "--role", "viewer"))
    assert "role viewer" in boss.refusal("run", "-a", "shell", "-C", server.work, "true")
    assert "shiftboss logout" in boss.refusal("up", "-d")
    assert "not revoked" not in boss("logout").stderr

    boss("login", fleet.invite(server, "--role", "owner"))
    assert "not in the fleet" in boss.refusal("run", "-a", "shell", "true")
    id = boss.shell("true", "-C", server.work)
    boss("wait", id)
    assert boss.task(id)["machine"] == "laptop"
    assert "public_url" in boss.refusal("open")
    assert "not revoked" not in boss("logout").stderr

    logins = [t for t in server.json("token", "list")["tokens"] if t["title"].endswith("laptop")]
    assert ["revokeTime" in token for token in logins] == [True, True]
    assert "not running" in boss.refusal("ps")


@pytest.mark.slow
def test_a_runner_in_the_foreground_says_when_it_is_removed(server, boss):
    invitation = fleet.invite(server)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    runner = boss.background("join", "--name", "pi", invitation, **pipes)
    assert "is in the fleet" in runner.stdout.readline()

    server("machines", "remove", "pi")

    assert "was removed from the fleet" in runner.communicate()[1].splitlines()[-1]
    assert runner.returncode == 1


@pytest.mark.slow
def test_a_runner_of_another_revision_is_told_what_to_upgrade(server, boss, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from shiftboss_common.contracts import protocol\nprotocol.REVISION += 1\n"
    )
    newer = boss.environment | {"PYTHONPATH": str(tmp_path)}

    done = boss("join", "-d", "--name", "new", fleet.invite(server), env=newer, status=1)

    assert "upgrade" in done.stderr.splitlines()[-1].lower()
    assert boss.logs().count("refuses this runner") == 1
    assert "new is in the fleet" in boss("join", "-d").stdout


@pytest.mark.slow
def test_both_ends_notice_a_line_that_has_gone_silent(server, boss):
    host, _, port = server.endpoints["listen"].rpartition(":")
    cut = False

    class CuttableSocket(socket.socket):
        """A socket that, once cut, silently drops all data and never closes the connection."""

        def sendall(self, data):
            return None if cut else super().sendall(data)

        def recv(self, size):
            while (data := super().recv(size)) and cut:
                pass
            wait_until(lambda: not cut)
            return data

        def shutdown(self, how):
            wait_until(lambda: not cut)
            super().shutdown(how)

    def connect():
        return CuttableSocket(fileno=socket.create_connection((host, int(port))).detach())

    with socket.create_server(("127.0.0.4", 0)) as gateway:
        forward(gateway, connect)
        outside = f"127.0.0.4:{gateway.getsockname()[1]}"
        boss("join", "-d", "--name", "far", fleet.invite(server, "--address", outside))

        cut = True
        wait_until(lambda: not fleet.machines(server)["far"]["connected"])
        wait_until(lambda: '"away"' in (boss.home / "contact.json").read_text())
        cut = False

        wait_until(lambda: fleet.machines(server)["far"]["connected"])
        boss("down")
        gateway.shutdown(socket.SHUT_RDWR)


@pytest.mark.slow
def test_a_server_that_cannot_listen_says_why_and_leaves_nothing_running(boss):
    up = ("up", "-d", "--port", 0, "--http-port", 0)

    assert "not an address" in boss.refusal(*up, "--listen", "7422", status=2)
    with socket.create_server(("127.0.0.2", 0)) as taken:
        assert "in use" in boss.refusal(*up, "--listen", f"127.0.0.2:{taken.getsockname()[1]}")
    boss.configure(f'[services]\nchat = "127.0.0.1:{free_ports(1)[0]}"')
    assert "chat cannot run apart" in boss.refusal(*up, "--listen", "127.0.0.2:0")
    boss.configure('[server]\nlisten = "127.0.0.2:0"\ntls_key = "key.pem"')
    assert "needs both" in boss.refusal(*up)
    boss.configure('[server]\nlisten = "127.0.0.2:0"\ntls_key = "k"\ntls_certificate = "c"')
    assert f"{boss.home}/c" in boss.refusal(*up)
    assert not boss.processes()

    boss.configure('[server]\nlisten = "127.0.0.2:0"\nadvertise = "boss.example.net:443"')
    boss(*up)
    assert boss.json("invite")["address"] == "boss.example.net:443"
