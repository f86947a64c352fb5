"""Lets a browser reach an instance that runs `beside_the_model`, in a network of its own."""

import contextlib
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

from tests.support.checks import require_program
from tests.support.forwarding import forward, unix_connection

_RELAY = """
import socket, sys
from tests.support.forwarding import forward
listener = socket.create_server(sys.argv[1], family=socket.AF_UNIX)
forward(listener, lambda: socket.create_connection(("127.0.0.1", int(sys.argv[2]))))
print(flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def from_outside(boss):
    """Yield what `Visitors` takes in place of the instance, with a port of the test's network."""
    path, port = boss.work.parent / "http", urlsplit(boss.endpoints["http"]).port
    enter = [require_program("nsenter"), f"--target={boss.running('server').pid}", "--user"]
    command = [*enter, "--net", "--preserve-credentials", sys.executable, "-c", _RELAY]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen(
            [*command, path, str(port)], cwd=Path(__file__).parents[2], **pipes
        ) as relay,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        relay.stdout.readline()
        forward(listener, partial(unix_connection, path))
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"

        def http():
            client = boss.http()
            client.base_url = address
            return client

        yield SimpleNamespace(endpoints={"http": address}, http=http)
        listener.shutdown(socket.SHUT_RDWR)
