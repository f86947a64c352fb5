"""Servers of the tests' own, on the loopback, for a sandbox to reach or not."""

import asyncio
import contextlib
import shutil
import socket
from dataclasses import dataclass, field

import h11

from shiftboss.scheduler.v1.workspaces_pb2 import EditProjectListsRequest
from shiftboss.scheduler.v1.workspaces_pb2_grpc import WorkspaceServiceStub
from tests.support.checks import require_program


@dataclass
class Web:
    """Answers each request with its method, its target and its body."""

    port: int = 0
    requests: list = field(default_factory=list)

    async def handle(self, reader, writer):
        http, body = h11.Connection(h11.SERVER), b""
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while not isinstance(event := http.next_event(), h11.ConnectionClosed):
                if event is h11.NEED_DATA:
                    http.receive_data(await reader.read(1 << 16))
                elif isinstance(event, h11.Request):
                    self.requests.append(request := event)
                elif isinstance(event, h11.Data):
                    body += event.data
                elif request.method == b"CONNECT":  # As a proxy, it plays the host too.
                    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                    await self.handle(reader, writer)
                    break
                else:
                    text = b"%s %s%s\n" % (request.method, request.target, body)
                    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(text))
                    writer.write(text)
                    await writer.drain()
                    break


@contextlib.asynccontextmanager
async def web_server():
    web = Web()
    async with await asyncio.start_server(web.handle, "127.0.0.1", 0) as server:
        web.port = server.sockets[0].getsockname()[1]
        yield web


def provide(stack, *programs):
    """Put programs on the stack's PATH."""
    for program in programs:
        require_program(program)
        (stack.bin / program).symlink_to(shutil.which(program))


def resolve_to_loopback(monkeypatch):
    """Make every name under .test lead to the loopback. Return the list of those looked up."""
    real, looked_up = socket.getaddrinfo, []

    def getaddrinfo(name, *rest, **options):
        if str(name).endswith(".test"):
            looked_up.append(name)
            name = "127.0.0.1"
        return real(name, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return looked_up


async def allow(stack, *hosts):
    """Allow hosts in the project of the stack's directory."""
    spaces = WorkspaceServiceStub(stack._host.link("scheduler").channel)
    task = await stack.run("true")
    await spaces.EditProjectLists(
        EditProjectListsRequest(id=task.project, add={"allowed_hosts": hosts})
    )
