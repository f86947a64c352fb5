"""A proxy for a Shiftboss's gRPC port that drops the connection instead of sending a response."""

import contextlib
import json
import socket
import threading

_FRAME_HEADER_BYTES = 9
_DATA, _HEADERS, _END_STREAM = 0, 1, 1


class LossyProxy:
    """Commands reach the server through it when given `environment`."""

    def __init__(self, boss, home):
        self._boss = boss
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._method, self._then = None, None
        self.dropped = threading.Event()
        home.mkdir()
        address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        (home / "endpoints.json").write_text(json.dumps({"grpc": address, "pids": {"server": 1}}))
        (home / "token").write_text(boss.token)
        (home / "config.toml").write_text((boss.home / "config.toml").read_text())
        self.environment = boss.environment | {"SHIFTBOSS_HOME": str(home)}
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_answer_to(self, method, then=lambda: None):
        """Let the next call of a method finish on the server, run `then`, and hang up."""
        self.dropped.clear()
        self._method, self._then = f"/{method}".encode(), then

    def close(self):
        with self._listener, contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self._listener.accept()[0]:
                threading.Thread(target=self._join, args=[near], daemon=True).start()

    def _join(self, near):
        with near, contextlib.suppress(OSError):
            host, _, port = self._boss.endpoints["grpc"].rpartition(":")
            with socket.create_connection((host, int(port))) as far:
                losing = threading.Event()
                threading.Thread(
                    target=self._requests, args=[near, far, losing], daemon=True
                ).start()
                try:
                    self._answers(far, near, losing)
                finally:
                    near.shutdown(socket.SHUT_RDWR)

    def _requests(self, near, far, losing):
        with contextlib.suppress(OSError):
            while data := near.recv(1 << 16):
                # gRPC sends a method's path as plain text the first time that a connection uses it.
                if self._method and self._method in data:
                    self._method = None
                    losing.set()
                far.sendall(data)
            far.shutdown(socket.SHUT_WR)

    def _answers(self, far, near, losing):
        with far.makefile("rb") as frames:
            while len(header := frames.read(_FRAME_HEADER_BYTES)) == _FRAME_HEADER_BYTES:
                payload, kind, flags = frames.read(int.from_bytes(header[:3])), *header[3:5]
                if not (losing.is_set() and kind in (_DATA, _HEADERS)):
                    near.sendall(header + payload)
                elif flags & _END_STREAM:
                    self._then()
                    self.dropped.set()
                    return
