"""The Shiftboss under test: its home on a small disk, its clock, and its processes."""

import asyncio
import json
import os
import shutil
import subprocess

from shiftboss_cli.daemon.processes import PARTS, RUNNER, SERVER
from shiftboss_common.text.units import MIB
from tests.chaos.clock import ShiftedClock
from tests.support import landings, scripted_agent
from tests.support.instance import CALM_LOAD
from tests.support.repositories import make_repository
from tests.support.small_disk import InstanceOnSmallDisk

LAYOUTS = {"together": (SERVER, RUNNER), "apart": (*PARTS, RUNNER)}
AGENT = "scripted"
NARROW = "narrow"  # A workspace.
LIMITS = {"machine": 5, NARROW: 2, "desktops": 2}
_RESTART_SECONDS = 0.2

_LOAD = f"""{CALM_LOAD.replace("50ms", "500ms")}
min_free_disk = "1MiB"
settle = "1s"
stale_after = "10s"
"""
_SETTINGS = f"""
[desktops]
max_running = {LIMITS["desktops"]}
[scheduler]
restart_gap = "1s"
default_memory = {{shell = "16MiB", {AGENT} = "32MiB"}}
[agents.{AGENT}]
command = {json.dumps(scripted_agent.command())}
"""


class Site:
    def __init__(self, folder, layout, source, record):
        self.record = record
        self.boss = InstanceOnSmallDisk(folder, 128 * MIB)
        self.clock = ShiftedClock(folder)
        self.repository = make_repository(folder / "repository")
        self.merged_repository = make_repository(folder / "merged", landings.SETTINGS)
        self.parts = LAYOUTS[layout]
        self.processes = {}
        self.serving = set()
        self.disk_full = False
        self._closing = False

        for program in ("Xtigervnc", "xkbcomp", "openbox", "xterm"):
            (self.boss.bin / program).symlink_to(shutil.which(program))
        self.boss.environment |= self.clock.environment
        self.boss.environment |= {
            "CHAOS_HISTORY": str(record.path),
            "PYTHONPATH": source or os.environ.get("PYTHONPATH", ""),
        }
        # The network is the box's own, so every port is free.
        apart = {part: f"127.0.0.1:{7430 + number}" for number, part in enumerate(PARTS)}
        together = dict.fromkeys(PARTS, "127.0.0.1:7420") | {"gateway": "127.0.0.1:7421"}
        self.addresses = apart if layout == "apart" else together
        services = "".join(f'{part} = "{address}"\n' for part, address in apart.items())
        self.boss.configure(
            _SETTINGS + (f"[services]\n{services}" if layout == "apart" else ""),
            load=_LOAD,
            machine=f"max_running = {LIMITS['machine']}\nkeep_awake = false",
        )
        (self.boss.home / "logs").mkdir()

    @property
    def up(self):
        return len(self.serving) == len(self.parts)

    async def supervise(self, part):
        """Start a part again whenever it ends, as a service manager would."""
        while not self._closing:
            with (self.boss.home / "logs" / f"{part}.log").open("ab") as log:
                process = self.processes[part] = await self._start("serve", part, stderr=log)
            if await process.stdout.readline():
                self.serving.add(part)
            status = await process.wait()
            served = part in self.serving
            self.serving.discard(part)
            if not self._closing:
                self.record("exit", part=part, pid=process.pid, status=status, served=served)
            await asyncio.sleep(_RESTART_SECONDS)

    async def command(self, *arguments):
        """Run a command, and return whether it succeeded, and its error output."""
        process = await self._start(*arguments, stderr=subprocess.PIPE)
        _, complaint = await process.communicate()
        if b"Traceback" in complaint:
            self.record("log", name=arguments[0], text=complaint.decode())
        return process.returncode == 0, complaint.decode()

    async def down(self):
        self._closing = True
        return await self.command("down")

    async def _start(self, *arguments, stderr):
        return await asyncio.create_subprocess_exec(
            *(self.boss.program, *arguments, "--json"),
            cwd=self.boss.work,
            env=self.boss.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
        )
