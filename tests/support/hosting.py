"""Real gRPC servers inside the test's own process."""

import asyncio
import contextlib
from dataclasses import dataclass

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE, ROLE_OWNER
from shiftboss_common.auth.guard import Guard
from shiftboss_common.auth.tokens import OWN_MACHINE_TOKEN_ID, Caller, Signer
from shiftboss_common.loops import in_background
from shiftboss_common.rpc.links import Link
from shiftboss_common.rpc.serving import serve
from tests.support import new_databases


@dataclass
class Entered:
    """A context manager held open by its own asyncio task, so that any task can exit it."""

    value: object
    _task: asyncio.Task
    _leave: asyncio.Event

    async def stop(self):
        self._leave.set()
        await self._task


class Host:
    """Starts services by name. One that is stopped and started again is found at its new port."""

    def __init__(self, home):
        self._home = home
        self.signer = Signer.of(home)
        self.guard = Guard(self.signer)
        self._addresses = {}
        self._entered = []
        self._links = []

    def token(self, role=ROLE_OWNER, subject="", id=""):
        """Return a signed token. The machine named laptop is the server's own."""
        if (role, subject, id) == (ROLE_MACHINE, "laptop", ""):
            id = OWN_MACHINE_TOKEN_ID
        return self.signer.sign(Caller(id or f"test-{role}-{subject}", role, subject))

    def link(self, name, role=ROLE_OWNER, subject="", token_id=""):
        """Return a link to the named service, which need not be up yet. `None` sends no token."""
        token = None if role is None else self.token(role, subject, token_id)
        link = Link(lambda: self._addresses.get(name, "unix:/nonexistent/service"), token)
        self._links.append(link)
        return link

    async def start(self, name, opening):
        """Serve the Service that the context manager `opening` yields, and run its loops."""
        new_databases.provide(self._home, name)

        @contextlib.asynccontextmanager
        async def serving():
            async with opening as service, serve([service], "127.0.0.1:0", self.guard) as port:
                self._addresses[name] = f"127.0.0.1:{port}"
                try:
                    async with in_background(*service.loops):
                        yield service
                finally:
                    del self._addresses[name]

        return await self.enter(serving())

    async def enter(self, manager):
        ready, leave = asyncio.get_running_loop().create_future(), asyncio.Event()

        async def hold():
            async with manager as value:
                ready.set_result(value)
                await leave.wait()

        task = asyncio.create_task(hold())
        await asyncio.wait([ready, task], return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            task.result()
        self._entered.append(Entered(ready.result(), task, leave))
        return self._entered[-1]

    async def close(self):
        for entered in reversed(self._entered):
            await entered.stop()
        for link in self._links:
            await link.close()
