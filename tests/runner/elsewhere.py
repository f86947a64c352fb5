"""More machines for a stack: real runners, each with its own files and a breakable connection."""

import asyncio
import contextlib

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE
from shiftboss_common.clock import SystemClock
from shiftboss_common.home import Home
from shiftboss_common.rpc.links import Link
from shiftboss_runner.runner import open_runner
from shiftboss_runner.settings import AgentSettings, MachineSettings, SandboxSettings
from tests.support.checks import eventually


class Wire:
    """A TCP proxy to a service, which counts the bytes that it is sent."""

    def __init__(self, target):
        self.sent_bytes = self.received_bytes = 0
        self.cut_after_bytes = None  # Disconnect once, after this many more bytes.
        self._target = target
        self._is_cut = False
        self._writers = set()

    @contextlib.asynccontextmanager
    async def open(self):
        async with await asyncio.start_server(self._join, "127.0.0.1", 0) as server:
            self.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
            try:
                yield
            finally:
                self.cut()

    def cut(self):
        self._is_cut = True
        for writer in self._writers:
            writer.transport.abort()

    def mend(self):
        self._is_cut = False

    async def _join(self, near_reader, near):
        self._writers.add(near)
        with contextlib.closing(near), contextlib.suppress(OSError, ValueError):
            far_reader, far = await asyncio.open_connection(*self._target().rsplit(":", 1))
            self._writers.add(far)
            with contextlib.closing(far):
                if not self._is_cut:
                    up = self._copy(near_reader, far, is_up=True)
                    await asyncio.gather(up, self._copy(far_reader, near, is_up=False))

    async def _copy(self, reader, writer, *, is_up):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                self.sent_bytes += len(data) * is_up
                self.received_bytes += len(data) * (not is_up)
                if is_up and self.cut_after_bytes and self.sent_bytes > self.cut_after_bytes:
                    self.cut_after_bytes = None
                    self.cut()
                    self.mend()
                writer.write(data)
                await writer.drain()


class Elsewhere:
    def __init__(self, stack, host, name, folder):
        self.name = name
        self.home, self.user_home = Home(folder / "home"), folder / "user"
        self.home.create()
        self.user_home.mkdir()
        direct = host.link("scheduler")
        self.wire = Wire(lambda: direct.address)
        self._stack, self._host = stack, host
        self._up = self._scheduler = None

    @property
    def runner(self):
        return self._up.value

    @property
    def mirror(self):
        [mirror] = self.home.path.glob("mirrors/*/*")
        return mirror

    async def start(self):
        if self._scheduler is None:
            await self._host.enter(self.wire.open())
            token = self._host.token(ROLE_MACHINE, self.name)
            self._scheduler = Link(lambda: self.wire.address, token)
        self._up = await self._host.enter(
            open_runner(
                self.home,
                MachineSettings(name=self.name, sleeps=False),
                {name: AgentSettings(**given) for name, given in self._stack.agents.items()},
                SystemClock(),
                scheduler=self._scheduler,
                chat=self._host.link("chat", ROLE_MACHINE, self.name),
                inherited={**self._stack.environment, "HOME": str(self.user_home)},
                cores=4,
                detected=[],
                sandbox=SandboxSettings(enabled=self._stack.sandboxed),
            )
        )

    async def connected(self):
        await eventually(lambda: self.runner.stream.connected)

    async def crash(self):
        await self._up.stop()
        self._up = None

    async def close(self):
        self.wire.mend()
        if self._up:
            await self.runner.leave(end_all=True)
            await self.crash()
        await self._scheduler.close()
