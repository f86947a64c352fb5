"""Serves a sandbox's proxy on a port of the machine, since it has no loopback of its own."""

import contextlib
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path

from shiftboss_runner.host import ports
from shiftboss_runner.sandbox.network import inside
from shiftboss_runner.sandbox.network.proxy import Proxy
from shiftboss_runner.sandbox.network.streams import Listener
from shiftboss_runner.sandbox.spec import Grant, Mount, Request

_FOLDER = "network"  # In the keeper's folder.
_PORT_FILE = "port"


class Networks:
    """The networks of one runner's sandboxes."""

    def __init__(self, inherited: Mapping[str, str]) -> None:
        self._inherited = inherited

    @contextlib.contextmanager
    def serve(self, request: Request) -> Iterator[Grant]:
        """Serve a sandbox that is about to start."""
        (folder := request.folder / _FOLDER).mkdir(mode=0o700, exist_ok=True)
        first = request.first_port
        with self._listening(request, 0) as (proxy, port):
            (folder / _PORT_FILE).write_text(str(port))
            allowed = [host.port for host in proxy.policy.allowed if host.is_localhost]
            yield Grant(
                [Mount.of(folder)],
                variables=inside.lead_to_proxy(f"http://127.0.0.1:{port}", request, folder, folder),
                local_ports=[port, *filter(None, allowed)],
                own_ports=range(first, first + ports.COUNT) if first else (),
            )

    @contextlib.contextmanager
    def resume(self, request: Request) -> Iterator[None]:
        """Serve a command that an earlier runner started, if that was in a sandbox."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # It had none, or another program has its port.
                port = int(Path(request.folder, _FOLDER, _PORT_FILE).read_text())
                stack.enter_context(self._listening(request, port))
            yield

    @contextlib.contextmanager
    def _listening(self, request: Request, port: int) -> Iterator[tuple[Proxy, int]]:
        with contextlib.closing(Proxy(request, self._inherited)) as proxy:
            server = socket.create_server(("127.0.0.1", port), backlog=socket.SOMAXCONN)
            with contextlib.closing(Listener(server, proxy.handle)):
                yield proxy, server.getsockname()[1]
