"""The faults, and the seeded order in which they come."""

import asyncio
import signal
import time

from shiftboss_cli.daemon.processes import RUNNER, SERVER
from shiftboss_common.processes import signals
from tests.chaos import processes

_HELPERS = (
    *("launcher", "keeper", "agent", "command", "git", "importer", "import worker"),
    *("desktop session", "X server", "desktop program"),
)
_JUMP_SECONDS = (5, 90, 3600, 3 * 86400, 90 * 86400)
_SEARCH_SECONDS = 1.5


def deck(parts):
    """Return each fault's name as often as it should come in one round."""
    weights = {RUNNER: 3, SERVER: 4, "scheduler": 3, "chat": 2, "desktops": 2, "keeper": 2}
    victims = [name for name in (*parts, *_HELPERS) for _ in range(weights.get(name, 1))]
    frozen = (*parts, "launcher", "keeper", "agent", "import worker", "desktop session", "X server")
    others = ["fill disk", "clock forward", "clock back"] * 3
    return [*(f"kill {name}" for name in victims), *(f"freeze {name}" for name in frozen), *others]


def plan(names, random):
    while True:
        yield from random.sample(names, len(names))


class Faults:
    """Injects faults. A freeze and a full disk last a while, so other faults overlap them."""

    def __init__(self, site, random):
        self._site = site
        self._random = random
        self._lasting = set()

    async def inflict(self, name):
        """Inject a fault, and return whether it happened: its target process may not exist."""
        verb, _, target = name.partition(" ")
        # Always draw every random value, so that a seed gives the same plan on any machine.
        seconds, pick = self._random.uniform(0.5, 4), self._random.random()
        match verb:
            case "clock":
                step = _JUMP_SECONDS[int(pick * len(_JUMP_SECONDS))]
                self._site.clock.jump(step if target == "forward" else -step)
                self._site.record("fault", name=name, shift=self._site.clock.shift_seconds)
                return True
            case "fill":
                if self._site.disk_full:
                    return False
                self._site.disk_full = True
                self._site.record("fault", name=name)
                self._last(self._keep_full(seconds, files=pick < 0.5))
                return True
        if not (victim := await self._find(target, pick)):
            return False
        # Record the fault before its effects can be recorded.
        self._site.record("fault", name=name, pid=victim.process.pid, task=victim.task)
        if not signals.send(victim.process, signal.SIGKILL if verb == "kill" else signal.SIGSTOP):
            self._site.record("miss", name=name)
            return False
        if verb != "kill":
            self._last(self._thaw(victim.process, seconds))
        return True

    async def over(self):
        await asyncio.gather(*self._lasting)

    def _last(self, fault):
        task = asyncio.create_task(fault)
        self._lasting.add(task)
        task.add_done_callback(self._lasting.discard)

    async def _find(self, role, pick):
        deadline = time.monotonic() + _SEARCH_SECONDS
        while time.monotonic() < deadline:
            if found := [member for member in processes.members(self._site) if member.role == role]:
                return found[int(pick * len(found))]
            await asyncio.sleep(0.1)
        return None

    async def _thaw(self, process, seconds):
        await asyncio.sleep(seconds)
        signals.send(process, signal.SIGCONT)
        self._site.record("thaw", pid=process.pid)

    async def _keep_full(self, seconds, *, files):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self._site.boss.disk.fill(files=files)
            await asyncio.sleep(0.1)
        self._site.boss.disk.free()
        self._site.disk_full = False
        self._site.record("space")
