"""A small HTTP server on loopback, whose replies can be as wrong as a test likes."""

import contextlib
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    target: str  # The path with its query.
    headers: dict  # With names in lower case.
    body: bytes
    status: int = 0  # Of the reply, once there is one.

    def __str__(self):
        return f"{self.method} {self.target}"


@dataclass
class Reply:
    status: int = 200
    body: bytes | Iterable[bytes] = b""
    headers: dict = field(default_factory=dict)


class Server:
    """`answer` takes a Request, and returns a Reply, or None to hang up. It runs in threads."""

    def __init__(self, answer, tls=None):
        self.requests = []
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.answer, self._server.requests = answer, self.requests
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.address = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def _serve(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, self._body())
        self.server.requests.append(request)
        if not (reply := self.server.answer(request)):
            return
        request.status = reply.status
        whole = isinstance(reply.body, bytes)
        length = {"content-length": len(reply.body)} if whole else {}
        with contextlib.suppress(ConnectionError):
            self.send_response_only(reply.status)
            for name, value in (length | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in [reply.body] if whole else reply.body:
                self.wfile.write(chunk)

    do_GET = do_POST = do_PATCH = do_CONNECT = _serve

    def _body(self):
        if self.headers["transfer-encoding"] != "chunked":
            return self.rfile.read(int(self.headers["content-length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body
