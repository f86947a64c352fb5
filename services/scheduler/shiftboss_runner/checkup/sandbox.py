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
from shiftboss_runner.checkup.log_ins import LogIn, log_in_of
from shiftboss_runner.checkup.probe import Probe
from shiftboss_runner.host.profiles import Profile
from shiftboss_runner.sandbox import caches
from shiftboss_runner.sandbox.agents import state
from shiftboss_runner.sandbox.sandboxes import Sandbox, Sandboxes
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

    async def start(
        self, profile: Profile, command: Sequence[str], probe: Probe
    ) -> tuple[Handshake, LogIn | None]:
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
                home=self.home,
                conversation_id=None,
                on_problem=problems.append,
            )
            try:
                async with lent as needs, self.sandboxes.open(replace(request, needs=needs)) as box:
                    probe = _inside(box, probe)
                    found, log_in = await perform_handshake(probe, command), None
                    if not found.failure:
                        known = profile.identified_as(found.name)
                        log_in = await log_in_of(known, command, probe, found)
            except (ShiftbossError, OSError) as error:
                failure = "its sandbox could not be made"
                return Handshake(failure=failure, error_text=str(error)), None
            finally:
                shutil.rmtree(caches.folder_of(self.home, top), ignore_errors=True)
        return replace(found, failure=problems[0]) if problems else found, log_in


def _inside(box: Sandbox, probe: Probe) -> Probe:
    def confine(command: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        return box.backend(box.spec, command, probe.directory)

    return replace(probe, environment=box.spec.variables, confine=confine)
