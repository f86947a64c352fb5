"""Runs a command inside a sandbox, and relays between its loopback and the runner's sockets.

Usage: relay.py COMMAND... It runs beside those sockets, with only the standard library. It decides
nothing, since the task can connect to the sockets itself.
"""

import contextlib
import os
import signal
import socket
import sys
import time
from _thread import start_new_thread

PROXY_SOCKET = "proxy"
INBOUND_SOCKET = "inbound"
FORWARDS = "forwards"  # A line for each port to listen on: ADDRESS PORT [HOST:PORT to tunnel to].
SIGNAL_FILE = "/run/shiftboss-signal"  # Gets one byte: the signal that killed the command.
PORT_BYTES = 2
CONNECTED = b"+"

_FOLDER = os.path.dirname(__file__)  # noqa: PTH120 - Importing pathlib would slow every start.
_CHUNK_BYTES = 1 << 16
_RETRY_SECONDS = 0.1
_RESTART_SECONDS = 60  # How long a connection waits for a runner that is restarting.
_CANNOT_START = 127
_SIGNALS = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def main(command: list[str]) -> int:
    # Blocked, so that the network lasts while the command cleans up after a signal.
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    with open(f"{_FOLDER}/{FORWARDS}") as lines:  # noqa: PTH123
        for line in lines:
            _listen(*line.split())
    try:
        pid = _start(command)
    except OSError as error:
        sys.stderr.write(f"{command[0]}: {error.strerror}\n")
        return _CANNOT_START
    start_new_thread(_take_inbound, ())
    return _wait(pid)


def _start(command: list[str]) -> int:
    # Python's own copy of the environment may have gained LC_CTYPE.
    with open("/proc/self/environ", "rb") as file:  # noqa: PTH123
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    return os.posix_spawnp(
        command[0],
        command,
        {name: value for name, _, value in entries if name},
        setsid=True,  # So that `kill 0` reaches only the command's own processes.
        setsigmask=(),
        setsigdef=_IGNORED_BY_PYTHON,
    )


def _wait(pid: int) -> int:
    """Return the command's exit code, as a shell would give it."""
    is_stopping = False
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        is_stopping |= _is_from_keeper(signal.sigwaitinfo(_SIGNALS))
    is_stopping |= _is_from_keeper(signal.sigtimedwait({signal.SIGTERM}, 0))
    while is_stopping and _has_company():
        time.sleep(_RETRY_SECONDS)
    status = os.waitstatus_to_exitcode(ended[1])
    if status >= 0:
        return status
    with contextlib.suppress(OSError), open(SIGNAL_FILE, "wb") as file:  # noqa: PTH123
        file.write(bytes([-status]))
    return 128 - status


def _is_from_keeper(info: signal.struct_siginfo | None) -> bool:
    # A sender outside the sandbox has no pid here.
    return info is not None and (info.si_signo, info.si_pid) == (signal.SIGTERM, 0)


def _has_company() -> bool:
    pids = {int(name) for name in os.listdir("/proc") if name.isdigit()}  # noqa: PTH208
    return bool(pids - {1, os.getpid()})


def _listen(address: str, port: str, target: str = "") -> None:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        server = socket.create_server((address, int(port)), family=family, backlog=socket.SOMAXCONN)
    except OSError:
        if family == socket.AF_INET:  # The machine may lack IPv6.
            raise
    else:
        start_new_thread(_accept, (server, target))


def _accept(server: socket.socket, target: str) -> None:
    while True:
        try:
            start_new_thread(_carry_out, (server.accept()[0], target))
        except (OSError, RuntimeError):  # Out of descriptors or threads.
            time.sleep(_RETRY_SECONDS)


def _carry_out(client: socket.socket, target: str) -> None:
    with client, contextlib.suppress(OSError), _to_runner(PROXY_SOCKET) as proxy:
        if not target or _tunnel(proxy, target):
            _splice(client, proxy)


def _tunnel(proxy: socket.socket, target: str) -> bool:
    proxy.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
    head = b""
    # One byte at a time, since what follows is the server's.
    while not head.endswith(b"\r\n\r\n") and (byte := proxy.recv(1)):
        head += byte
    return head.startswith(b"HTTP/1.1 200 ")


def _take_inbound() -> None:
    while True:
        try:
            with _to_runner(INBOUND_SOCKET) as spare:
                if port := int.from_bytes(spare.recv(PORT_BYTES, socket.MSG_WAITALL)):
                    start_new_thread(_carry_in, (spare.dup(), port))
                    continue
        except (OSError, RuntimeError):
            pass
        time.sleep(_RETRY_SECONDS)


def _carry_in(runner: socket.socket, port: int) -> None:
    with runner:
        for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
            with contextlib.suppress(OSError), socket.socket(family) as server:
                if not server.connect_ex((address.encode(), port)):
                    runner.sendall(CONNECTED)
                    _splice(server, runner)
                    return


def _to_runner(name: str) -> socket.socket:
    deadline = time.monotonic() + _RESTART_SECONDS
    while True:
        connection = socket.socket(socket.AF_UNIX)
        if not (error := connection.connect_ex(f"{_FOLDER}/{name}")):
            return connection
        connection.close()
        if time.monotonic() > deadline:
            raise OSError(error, os.strerror(error))
        time.sleep(_RETRY_SECONDS)


def _splice(inside: socket.socket, runner: socket.socket) -> None:
    inside.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # The thread has descriptors of its own, so either copy may end first.
    start_new_thread(_copy, (inside.dup(), runner.dup()))
    _copy(runner, inside)


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with source, sink:
        with contextlib.suppress(OSError):
            while data := source.recv(_CHUNK_BYTES):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
        with contextlib.suppress(OSError):  # A sender whose receiver has gone must not block.
            source.shutdown(socket.SHUT_RD)


if __name__ == "__main__":
    os._exit(main(sys.argv[1:]))
