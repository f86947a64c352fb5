"""The real desktops service, on providers that keep their desktops in memory."""

import asyncio
import itertools
from collections import Counter, defaultdict

from shiftboss.access.v1.roles_pb2 import ROLE_OWNER, ROLE_SERVICE
from shiftboss.desktops.v1 import desktops_pb2 as pb
from shiftboss.desktops.v1.desktops_pb2_grpc import DesktopServiceStub
from shiftboss_desktops.providers.contract import ProviderDown, Screen
from shiftboss_desktops.reconciler import PASS_SECONDS
from shiftboss_desktops.records import State
from shiftboss_desktops.service import open_desktops
from shiftboss_desktops.settings import DesktopsSettings
from tests.support.checks import eventually


class MemoryProvider:
    """A provider whose desktops exist only in memory.

    Change `screens` to simulate changes made outside the service. `errors` maps a method's name to
    the error that it raises.
    """

    name = "memory"

    def __init__(self):
        self.screens = {}
        self.specs = {}
        self.down = ""
        self.errors = {}
        self.calls = Counter()
        self.started = []
        self.most_running = 0
        self._holds = {}
        self._displays = itertools.count(1)

    @property
    def running(self):
        return [id for id, screen in self.screens.items() if screen]

    def hold(self, method, id=None):
        """Keep calls waiting until the returned event is set."""
        self._holds[method, id] = asyncio.Event()
        return self._holds[method, id]

    def run_by_hand(self, id):
        display = next(self._displays)
        self.screens[id] = Screen(5900 + display, f":{display}", f"/desktops/{id}/xauthority")

    async def list_desktops(self):
        screens = dict(self.screens)  # A copy, so that a blocked listing returns stale data.
        await self._enter("list_desktops")
        return screens

    async def create(self, spec):
        await self._enter("create", spec.id)
        self.screens.setdefault(spec.id, None)

    async def start(self, spec):
        await self._enter("start", spec.id)
        if not self.screens.get(spec.id):
            self.run_by_hand(spec.id)
            self.specs[spec.id] = spec
            self.started.append(spec.id)
        self.most_running = max(self.most_running, len(self.running))
        return self.screens[spec.id]

    async def stop(self, id):
        await self._enter("stop", id)
        if id in self.screens:
            self.screens[id] = None

    async def delete(self, id):
        await self._enter("delete", id)
        self.screens.pop(id, None)

    async def _enter(self, method, id=None):
        self.calls[method] += 1
        await asyncio.sleep(0)
        if hold := self._holds.get((method, id)) or self._holds.get((method, None)):
            await hold.wait()
        if self.down:
            raise ProviderDown(self.down)
        if method in self.errors:
            raise self.errors[method]


class DesktopsRig:
    def __init__(self, host, home, clock):
        self.host, self.home, self.clock = host, home, clock
        self.providers = defaultdict(MemoryProvider)
        self.engine = self.providers["local"]
        self.api = self.stub()
        self._settings = {}
        self._service = None

    def stub(self, role=ROLE_OWNER):
        return DesktopServiceStub(self.host.link("desktops", role).channel)

    async def up(self, *, gated=False, **settings):
        """Start the service. If it is running, interrupt it and start it again."""
        await self.down()
        self._settings |= settings
        opening = open_desktops(
            self.home,
            DesktopsSettings(**self._settings),
            self.clock,
            "laptop",
            self.host.link("load", ROLE_SERVICE) if gated else None,
            self.providers.__getitem__,
        )
        self._service = await self.host.start("desktops", opening)
        return self

    async def down(self):
        if service := self._service:
            self._service = None
            await service.stop()

    async def create(self, name="", request_id="", **fields):
        request = pb.CreateDesktopRequest(desktop={"name": name, **fields}, request_id=request_id)
        return await self.api.CreateDesktop(request)

    async def get(self, id):
        return await self.api.GetDesktop(pb.GetDesktopRequest(id=id))

    async def start(self, id):
        return await self.api.StartDesktop(pb.StartDesktopRequest(id=id))

    async def stop(self, id):
        return await self.api.StopDesktop(pb.StopDesktopRequest(id=id))

    async def delete(self, id):
        return await self.api.DeleteDesktop(pb.DeleteDesktopRequest(id=id))

    async def edit(self, id, **fields):
        mask = {"paths": list(fields)}
        request = pb.UpdateDesktopRequest(desktop={"id": id, **fields}, update_mask=mask)
        return await self.api.UpdateDesktop(request)

    async def settings(self):
        return await self.api.GetDesktopSettings(pb.GetDesktopSettingsRequest())

    async def limit(self, max_running):
        request = pb.UpdateDesktopSettingsRequest(
            desktop_settings={"max_running": max_running}, update_mask={"paths": ["max_running"]}
        )
        return await self.api.UpdateDesktopSettings(request)

    async def all(self):
        return list((await self.api.ListDesktops(pb.ListDesktopsRequest(page_size=1000))).desktops)

    async def states(self):
        return [State(desktop.state).name for desktop in await self.all()]

    async def until(self, *states):
        """Return all the desktops, once they have these states."""

        async def probe():
            found = await self.all()
            return tuple(State(desktop.state).name for desktop in found) == states and [found]

        return (await eventually(probe))[0]

    async def saying(self, id, words):
        async def probe():
            return words in (desktop := await self.get(id)).state_message and desktop

        return await eventually(probe)

    async def tick(self, seconds=PASS_SECONDS):
        """Move the clock, and return after a pass that began later."""
        self.clock.advance(seconds)
        # An update returns only after a pass.
        await self.limit((await self.settings()).max_running)
