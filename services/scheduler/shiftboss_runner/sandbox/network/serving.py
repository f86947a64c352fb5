"""Serves a sandbox's network for as long as its command runs."""

import contextlib
import os
import resource
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path

from shiftboss_runner.sandbox.network import inside, relay
from shiftboss_runner.sandbox.network.inbound import Inlet, PortRanges
from shiftboss_runner.sandbox.network.proxy import Proxy
from shiftboss_runner.sandbox.network.streams import Listener
from shiftboss_runner.sandbox.spec import Grant, Request

_FOLDER = "network"  # In the keeper's folder.
_OPEN_FILES = 65536


class Networks:
    """The networks of one runner's sandboxes."""

    def __init__(self, inherited: Mapping[str, str]) -> None:
        self._inherited = inherited
        self._ranges = PortRanges()
        # Each connection takes two descriptors, and the usual limit is 1024 for the whole runner.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))

    @contextlib.contextmanager
    def serve(self, request: Request) -> Iterator[Grant]:
        """Serve a sandbox that is about to start."""
        folder = request.folder / _FOLDER
        folder.mkdir(mode=0o700, exist_ok=True)
        with self._listening(request) as proxy:
            yield inside.prepare(folder, proxy.policy.allowed, request)

    @contextlib.contextmanager
    def resume(self, request: Request) -> Iterator[None]:
        """Serve a command that an earlier runner started, if that was in a sandbox."""
        with contextlib.ExitStack() as stack:
            if (request.folder / _FOLDER).is_dir():
                stack.enter_context(self._listening(request))
            yield

    @contextlib.contextmanager
    def _listening(self, request: Request) -> Iterator[Proxy]:
        folder, inlet = request.folder / _FOLDER, Inlet()
        with contextlib.ExitStack() as stack:
            proxy = stack.enter_context(contextlib.closing(Proxy(request, self._inherited)))
            handlers = {relay.PROXY_SOCKET: proxy.handle, relay.INBOUND_SOCKET: inlet.keep_spare}
            for name, handle in handlers.items():
                stack.callback((folder / name).unlink, missing_ok=True)
                stack.callback(Listener(_bound(folder, name), handle).close)
            if request.first_port:
                stack.enter_context(self._ranges.leading_to(inlet, request.first_port))
            yield proxy


def _bound(folder: Path, name: str) -> socket.socket:
    (folder / name).unlink(missing_ok=True)
    opened = os.open(folder, os.O_RDONLY)
    try:
        # A socket's path may have only 107 bytes, which the folder's own could exceed.
        path = f"/proc/self/fd/{opened}/{name}"
        return socket.create_server(path, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)
    finally:
        os.close(opened)
