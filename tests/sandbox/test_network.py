"""What a sandboxed command reaches, and what reaches it."""

import asyncio
import contextlib
import os
import socket
import sys
from pathlib import Path

import playwright
import pytest

from shiftboss.scheduler.v1 import sandbox_pb2, task_pb2
from tests.runner.processes import until
from tests.sandbox.servers import allow, provide, resolve_to_loopback, web_server
from tests.support.checks import eventually, require_program

ON = sandbox_pb2.SANDBOX_MODE_ON
PYTHON = Path(sys.executable).resolve()
NODE = Path(playwright.__file__).parent / "driver" / "node"  # Recent enough to use a proxy.
SERVE = "python -S -m http.server --bind 127.0.0.1 $SHIFTBOSS_PORT 2>/dev/null"


@pytest.fixture
async def web(stack):
    provide(stack, "curl")
    (stack.bin / "python").symlink_to(PYTHON)
    async with web_server() as web:
        yield web


async def fetch(port, path):
    with contextlib.suppress(ConnectionError):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer):
            writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            return (await reader.read()).partition(b"\r\n\r\n")[2]
    return b""


async def test_only_allowed_hosts_are_reached(stack, web, monkeypatch):
    looked_up = resolve_to_loopback(monkeypatch)
    async with web_server() as other:
        await allow(stack, f"localhost:{web.port}", "*.good.test", f"db.test:{web.port}")
        probes = {
            "port": f"localhost:{web.port}",
            "address": f"127.0.0.1:{web.port}",
            "name": f"a.good.test:{web.port}",
            "tunnel": f"-p a.good.test:{web.port}",
            "no-proxy": f"--noproxy '*' db.test:{web.port}",
            "other-port": f"localhost:{other.port}",
            "other-port-by-proxy": f"--noproxy '' localhost:{other.port}",
            "other-port-by-name": f"-p a.good.test:{other.port}",
            "other-name": f"bad.test:{web.port}",
        }
        script = "\n".join(f"curl -fs $names {how}/{name}" for name, how in probes.items())
        names = " ".join(f"--resolve *:{server.port}:127.0.0.1" for server in (web, other))

        outside = await stack.run(f"set -f; names='{names}'\n{script}")
        inside = await stack.run(script, sandbox=ON)

    assert (await stack.output(outside)).split()[1::2] == [f"/{name}" for name in probes]
    reached = (await stack.output(inside)).split()[1::2]
    assert reached == ["/port", "/address", "/name", "/tunnel", "/no-proxy"]
    assert len(other.requests) == 3
    assert [one.target for one in inside.blocked] == [
        f"localhost:{other.port}",
        f"bad.test:{web.port}",
    ]
    assert f"project allow --host bad.test:{web.port}" in (await stack.texts(inside, "note"))[-1]
    assert "bad.test" not in looked_up


async def test_the_network_works_both_ways_also_under_the_next_runner(stack, web):
    await allow(stack, f"localhost:{web.port}", "localhost:80")  # Nothing inside can listen there.
    (stack.directory / "page").write_text("served")
    script = f"""
        echo $SHIFTBOSS_PORT > port; {SERVE} &
        {until("go")}; curl -s localhost:{web.port}/later"""
    task = await stack.submit(script, sandbox=ON)
    port = int(await stack.written("port"))

    assert await eventually(lambda: fetch(port, "/page")) == b"served"
    assert await fetch(port + 1, "/page") == b""
    await stack.restart("runner")
    assert await eventually(lambda: fetch(port, "/page")) == b"served"
    (stack.directory / "go").touch()

    assert (await stack.ended(task)).state == task_pb2.TASK_STATE_SUCCEEDED
    assert await stack.output(task) == "GET /later\n"
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.slow
async def test_the_runs_port_leads_to_its_check_while_the_agent_waits(stack, web):
    (stack.directory / "page").write_text("served")
    check = f"echo $SHIFTBOSS_PORT > port; {SERVE} & {until('go')}"
    script = f"run ({SERVE.replace('$SHIFTBOSS_PORT', '$((SHIFTBOSS_PORT + 1))')} >/dev/null &)"
    task = await stack.submit(script, "scripted", sandbox=ON, check=check)
    port = int(await stack.written("port"))

    assert await eventually(lambda: fetch(port, "/page")) == b"served"
    assert await eventually(lambda: fetch(port + 1, "/page")) == b"served"

    (stack.directory / "go").touch()
    assert (await stack.ended(task)).state == task_pb2.TASK_STATE_SUCCEEDED


@pytest.mark.slow
@pytest.mark.parametrize(
    "client",
    [
        "python -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])' $url",
        "python -m pip index versions -i $url --retries 0 --disable-pip-version-check x",
        "git ls-remote $url",
        "node -e 'fetch(process.argv[1]).then(r => r.text())' $url",
        "chromium --headless --no-sandbox --disable-background-networking --dump-dom $url",
    ],
    ids=["urllib", "pip", "git", "node", "chromium"],
)
async def test_a_client_finds_the_proxy_and_its_own_server(stack, web, monkeypatch, client):
    resolve_to_loopback(monkeypatch)
    provide(stack, "git")
    (stack.bin / "node").symlink_to(NODE)
    await allow(stack, "*.good.test", f"localhost:{web.port}")
    script = f"""
        python -S -m http.server --bind 127.0.0.1 8123 2>log >/dev/null &
        until curl -s localhost:8123 >/dev/null; do sleep 0.05; done
        for url in http://a.good.test:{web.port}/outer http://localhost:8123/inner; do
            PATH=$PATH:{os.defpath} {client}
        done"""
    if client.startswith("chromium"):
        require_program("chromium")

    task = await stack.run(script, sandbox=ON, env={"PIP_TRUSTED_HOST": "a.good.test"})

    output = await stack.output(task)
    assert any(request.target.startswith(b"/outer") for request in web.requests), output
    assert "GET /inner" in (stack.directory / "log").read_text(), output


@pytest.mark.slow
async def test_node_keeps_its_options_and_all_warnings_but_that_about_the_proxy(stack):
    (stack.bin / "node").symlink_to(NODE)
    code = "for (const c of ['UNDICI-EHPA', 'OTHER']) process.emitWarning(process.title, {code: c})"

    task = await stack.run(f'node -e "{code}"', sandbox=ON, env={"NODE_OPTIONS": "--title=mine"})

    assert "[OTHER] Warning: mine" in task.last_message
    assert "UNDICI" not in task.last_message
