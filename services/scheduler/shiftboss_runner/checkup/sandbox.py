"""Checks that a sandbox can be made, and that an agent starts in one."""

import asyncio
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.home import Home
from shiftboss_runner.checkup.findings import Finding, State
from shiftboss_runner.checkup.handshake import Handshake, perform_handshake
from shiftboss_runner.checkup.probe import Probe
from shiftboss_runner.host.profiles import Profile
from shiftboss_runner.sandbox import caches
from shiftboss_runner.sandbox.agents import state
from shiftboss_runner.sandbox.sandboxes import Sandboxes
from shiftboss_runner.sandbox.spec import Request


async def check_sandbox(sandboxes: Sandboxes) -> Finding:
    if not sandboxes.enabled:
        detail = "it is turned off, so agents run as you"
        fix = "remove `enabled = false` under [sandbox] in config.toml"
        return Finding("sandbox", "works", State.NOTE, detail, fix)
    if problem := await asyncio.to_thread(sandboxes.problem):
        cause, _, fix = problem.partition("; ")
        return Finding("sandbox", "works", State.FAULT, cause, fix)
    return Finding("sandbox", "works", State.OK, "one was made")


@dataclass(frozen=True)
class SandboxTrial:
    home: Home
    sandboxes: Sandboxes

    async def handshake(self, profile: Profile, command: Sequence[str], probe: Probe) -> Handshake:
        """Start an agent in a sandbox, as a run in the probe's directory would."""
        top, variables = Path(probe.directory), probe.environment
        with tempfile.TemporaryDirectory(prefix="shiftboss-", ignore_cleanup_errors=True) as own:
            folder = Path(own)
            private = folder / "sandbox"
            request = Request(Task(), folder, top, top, private, variables, variables["PATH"])
            problems: list[str] = []
            lent = state.lend(
                request,
                profile,
                command,
                str(top),
                conversation_id=None,
                on_problem=problems.append,
            )
            try:
                async with lent as needs, self.sandboxes.open(replace(request, needs=needs)) as box:
                    inside, env = box.backend(box.spec, command, str(top))
                    found = await perform_handshake(replace(probe, environment=env), inside)
            except (ShiftbossError, OSError) as error:
                return Handshake(failure="its sandbox could not be made", error_text=str(error))
            finally:
                shutil.rmtree(caches.folder_of(self.home, top), ignore_errors=True)
        return replace(found, failure=problems[0]) if problems else found
