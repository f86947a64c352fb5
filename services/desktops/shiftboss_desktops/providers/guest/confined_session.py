"""The session of a sandboxed task's local desktop: an X server, in a sandbox of its own.

A client can make an X server connect to any host, open files and read shared memory, so this one
has no network and none of the user's files. The desktop's programs start in the task's sandbox.
"""

import contextlib
import os
import shutil
import socket
import time
from pathlib import Path
from threading import Thread

from . import layout, processes
from .session import Ended, Session, display_files

# The system's bubblewrap comes first, since AppArmor knows it by its path.
_SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"
_ISOLATION = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent")
_SHOWN = (
    *("/usr", "/bin", "/lib", "/lib64", "/nix/store", "/gnu/store"),
    *("/etc/ld.so.cache", "/etc/alternatives", "/etc/X11"),
)
_SOCKETS = "sockets"  # In the session's folder: where the X server makes them.
_VNC = "vnc"
_CHUNK_BYTES = 1 << 16
_RETRY_SECONDS = 0.1


class ConfinedSession(Session):
    def _start_all(self, listening: tuple[str, ...]) -> None:
        made, shared = self._folder / _SOCKETS, self._folder / layout.SHARED
        shutil.rmtree(made, ignore_errors=True)
        made.mkdir()
        x_socket = display_files(self._display)[1]
        ready, report = os.pipe()
        os.set_inheritable(report, True)
        self._server = self._start(
            *self._bubblewrap(made, x_socket.parent),
            *self._server_command(),
            *("-rfbport=-1", f"-rfbunixpath={x_socket.with_name(_VNC)}", *listening),
            # Its clients' shared memory is in another namespace.
            *("-extension", "MIT-SHM", "-displayfd", str(report)),
        )
        os.close(report)
        self._await(child=processes.fork(lambda: os.read(ready, 1)))
        try:
            # Moved before any client connects, so that none can have a link put in their place.
            (made / _VNC).rename(self._folder / _VNC)
            (made / x_socket.name).rename(shared / x_socket.name)
            address = ("127.0.0.1", layout.VNC_PORTS + self._display)
            with socket.create_server(address) as listener:
                processes.fork(lambda: _relay(listener, self._folder))
        except OSError as error:
            raise Ended(f"The X server could not be reached: {error}") from None

    def _bubblewrap(self, sockets: Path, inside: Path) -> list[str]:
        bwrap = shutil.which("bwrap", path=f"{_SYSTEM_PATH}:{os.environ.get('PATH', '/bin')}")
        command = [bwrap or "bwrap", *_ISOLATION, "--dev", "/dev", "--tmpfs", "/tmp"]
        for path in _SHOWN:
            command += ["--ro-bind-try", path, path]
        secrets = (self._folder / layout.XAUTHORITY, self._folder / layout.PASSWORD)
        for path in map(str, (*secrets, *filter(None, map(shutil.which, layout.X_SERVERS)))):
            if not any(map(Path(path).is_relative_to, _SHOWN)):
                command += ["--ro-bind", path, path]
        return [*command, "--bind", str(sockets), str(inside), "--chdir", "/", "--"]


def _relay(listener: socket.socket, folder: Path) -> None:
    os.chdir(folder)  # The whole path may be too long for a socket.
    while True:
        try:
            Thread(target=_carry, args=[listener.accept()[0]], daemon=True).start()
        except (OSError, RuntimeError):  # Out of descriptors or threads.
            time.sleep(_RETRY_SECONDS)


def _carry(viewer: socket.socket) -> None:
    with viewer, socket.socket(socket.AF_UNIX) as server, contextlib.suppress(OSError):
        viewer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.connect(_VNC)
        inward = Thread(target=_copy, args=[viewer, server], daemon=True)
        inward.start()
        _copy(server, viewer)
        inward.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(_CHUNK_BYTES):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
