import asyncio
import contextlib
import functools
import importlib
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest
from grpc_tools import protoc

from shiftboss_common.errors import NotFound
from shiftboss_common.rpc.serving import Binding, Service
from shiftboss_gateway.app import build_app
from shiftboss_gateway.contracts import Contracts
from shiftboss_gateway.server import serve_app
from tests.support.checks import PATIENCE_SECONDS


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """The stubs and contracts of garden.proto."""
    out, here = tmp_path_factory.mktemp("garden"), Path(__file__).parent
    includes = [
        here,
        here.parents[1] / "protos",
        Path(protoc.__file__).with_name("_proto"),
        sysconfig.get_path("purelib"),
    ]
    outputs = [f"--python_out={out}", f"--grpc_python_out={out}", f"--descriptor_set_out={out}/set"]
    flags = [*(f"-I{path}" for path in includes), *outputs, "--include_source_info"]
    assert protoc.main(["protoc", *flags, "garden.proto"]) == 0
    sys.path.insert(0, str(out))
    yield SimpleNamespace(
        pb2=importlib.import_module("garden_pb2"),
        grpc=importlib.import_module("garden_pb2_grpc"),
        contracts=Contracts.parse((out / "set").read_bytes()),
    )
    sys.path.remove(str(out))


class Garden:
    """Echoes each call. Its watch sends what `script` holds: messages, an error, or None to end."""

    def __init__(self):
        self.calls = []
        self.script = asyncio.Queue()
        self.open_calls = 0
        for name in ("CreatePlant", "GetPlant", "UpdatePlant", "DeletePlant", "WaterPlant"):
            setattr(self, name, functools.partial(self._echo, name))

    async def _echo(self, name, request, context):
        with self._recorded(name, request):
            if request.id == "missing":
                raise NotFound("No such plant; plant it.", reason="PLANT_NOT_FOUND")
            if request.id == "endless":
                await asyncio.Event().wait()
            return request

    async def WatchPlants(self, request, context):
        with self._recorded("WatchPlants", request):
            while (step := await self.script.get()) is not None:
                if isinstance(step, Exception):
                    raise step
                yield step

    @contextlib.contextmanager
    def _recorded(self, name, request):
        self.calls.append((name, request))
        self.open_calls += 1
        try:
            yield
        finally:
            self.open_calls -= 1


@pytest.fixture
def garden():
    return Garden()


@pytest.fixture
def start_garden(host, compiled, garden):
    add = compiled.grpc.add_GardenServiceServicer_to_server
    service = Service([Binding(garden, add, compiled.pb2.DESCRIPTOR)])
    return lambda: host.start("garden", contextlib.nullcontext(service))


@pytest.fixture
async def garden_server(start_garden):
    return await start_garden()


@pytest.fixture
def link_to(host):
    return functools.cache(lambda name: host.link(name, None))


@pytest.fixture
async def gateway(host, compiled, garden_server, link_to, clock, caplog):
    """A gateway to the garden, whose `value` is its port. It may log no error."""
    closing = asyncio.Event()
    app = build_app(compiled.contracts, link_to, clock, closing)
    entered = await host.enter(serve_app(app, "127.0.0.1", 0, closing))
    yield entered
    await entered.stop()
    errors = [record for record in caplog.get_records("call") if record.levelname == "ERROR"]
    assert not [record for record in errors if record.name.startswith(("uvicorn", "asyncio"))]


@pytest.fixture
def connect(host):
    """Return an owner's HTTP client for a port."""
    return lambda port: httpx2.AsyncClient(
        base_url=f"http://127.0.0.1:{port}",
        headers={"authorization": f"Bearer {host.token()}"},
        timeout=PATIENCE_SECONDS,
        trust_env=False,
        verify=False,  # No TLS is spoken, and loading certificates is slow.
    )


@pytest.fixture
async def http(gateway, connect):
    async with connect(gateway.value) as client:
        yield client


@pytest.fixture
async def send_raw(gateway, host):
    """Send a request's first line, an owner's token and more, and return the open connection."""
    writers = []

    async def send(line, rest=b"\r\n"):
        reader, writer = await asyncio.open_connection("127.0.0.1", gateway.value)
        writers.append(writer)
        head = f"{line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {host.token()}\r\n"
        writer.write(head.encode() + rest)
        return reader, writer

    yield send
    for writer in writers:
        writer.transport.abort()
