"""Machines in network and mount namespaces of their own, each wired to the server's alone."""

import contextlib
import ctypes
import os
import shlex
import subprocess
from pathlib import Path

from tests.support.checks import require, require_program
from tests.support.instance import PROGRAM, Instance
from tests.support.repositories import ISOLATED

SERVER_ADDRESS = "10.77.0.1"
_CLONE_NEWNET = 0x40000000


class Host(Instance):
    """Its commands run in its namespaces, where the other hosts' folders are empty."""

    def __init__(self, folder, launcher=()):
        super().__init__(folder, folder / "enter")
        self.folder = folder
        self.environment |= ISOLATED
        script = ["sh", "-c", "ip link set lo up && echo && exec cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = subprocess.Popen(["unshare", "--net", "--mount", *script], **pipes)
        assert self._holder.stdout.readline()
        self.pid = self._holder.pid
        self._enter = [require_program("nsenter"), f"--target={self.pid}", "--net", "--mount"]
        outer = shlex.join(
            map(str, [*launcher, *self._enter, "/bin/sh", "-c", 'cd "$0"; exec "$@"'])
        )
        self.program.write_text(
            f'#!/bin/sh\nexec {outer} "$PWD" {shlex.quote(str(PROGRAM))} "$@"\n'
        )
        self.program.chmod(0o755)

    def inside(self, *command):
        subprocess.run([*self._enter, *map(str, command)], check=True)

    def cut_off(self):
        self.inside("ip", "link", "set", "wire", "down")

    def reconnect(self):
        self.inside("ip", "link", "set", "wire", "up")
        self.inside("ip", "route", "replace", "default", "via", self.gateway)

    def close(self):
        try:
            super().close()
        finally:
            self._holder.communicate()


@contextlib.contextmanager
def hosts(folder, launchers):
    """Yield the server's host, and then one for each name in `launchers`."""
    require(os.geteuid() == 0, "root, to make namespaces")
    require_program("ip")
    with contextlib.ExitStack() as stack:
        server, *others = made = [
            stack.enter_context(contextlib.closing(Host(folder / name, launcher)))
            for name, launcher in {"server": (), **launchers}.items()
        ]
        server.inside("ip", "address", "add", SERVER_ADDRESS, "dev", "lo")
        for number, host in enumerate(others, start=1):
            _wire(server, host, number)
        for host in made:
            for other in (other for other in made if other is not host):
                host.inside("mount", "-t", "tmpfs", "-o", "ro", "tmpfs", other.folder)
        yield made
    for host in made:
        assert "Traceback" not in host.logs(), host.logs()


@contextlib.contextmanager
def network_of(pid):
    """Put this thread, and the processes that it starts, on a process's network."""
    with (
        Path("/proc/thread-self/ns/net").open() as ours,
        Path(f"/proc/{pid}/ns/net").open() as theirs,
    ):
        _join(theirs)
        try:
            yield
        finally:
            _join(ours)


@contextlib.contextmanager
def loopback_only():
    """Put this thread, and the processes that it starts, on a new network with only loopback."""
    require(os.geteuid() == 0, "root, to make namespaces")
    require_program("ip")
    command = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo && exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        with network_of(holder.pid):
            yield


def _wire(server, host, number):
    near, host.gateway = f"wire{number}", f"10.77.{number}.1"
    server.inside("ip", "link", "add", near, "type", "veth", "peer", "wire", "netns", host.pid)
    server.inside("ip", "address", "add", f"{host.gateway}/24", "dev", near)
    server.inside("ip", "link", "set", near, "up")
    host.inside("ip", "address", "add", f"10.77.{number}.2/24", "dev", "wire")
    host.reconnect()


def _join(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns failed")
