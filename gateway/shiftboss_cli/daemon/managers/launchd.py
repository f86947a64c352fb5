"""A launchd agent."""

import contextlib
import os
import plistlib
import time
from pathlib import Path

from shiftboss_cli.daemon.managers.job import STOP_SECONDS, Job, Manager, call, service_name
from shiftboss_cli.daemon.processes import SUPERVISOR
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import Home

_POLL_SECONDS = 0.2


class Launchd(Manager):
    def __init__(self, home: Home) -> None:
        self._home = home
        self._domain = f"gui/{os.getuid()}"
        self.name = f"local.{service_name(home)}"
        self.path = Path.home() / "Library" / "LaunchAgents" / f"{self.name}.plist"
        self._target = f"{self._domain}/{self.name}"

    def text(self, job: Job) -> str:
        settings = {
            "Label": self.name,
            "ProgramArguments": list(job.command),
            "EnvironmentVariables": dict(job.environment),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},  # `shiftboss down` ends it with 0.
            "AbandonProcessGroup": True,
            "ExitTimeOut": STOP_SECONDS,
            "ProcessType": "Interactive",  # Other types throttle the tasks' CPU and disk use.
            "StandardErrorPath": str(self._home.path / "logs" / f"{SUPERVISOR}.log"),
        }
        return plistlib.dumps(settings, sort_keys=False).decode()

    def check(self) -> None:
        try:
            call("launchctl", "print", self._domain)
        except FailedPrecondition as error:
            raise FailedPrecondition(
                f"{error} This needs you to be logged in at the Mac's own screen; until then use"
                " `shiftboss up -d`."
            ) from None

    def start(self) -> None:
        self._home.folder("logs")
        self._unload()
        call("launchctl", "enable", self._target)
        call("launchctl", "bootstrap", self._domain, str(self.path))

    def remove(self) -> None:
        self._unload()
        self.path.unlink()

    def advice(self) -> list[str]:
        return [
            f"After `shiftboss down`, start it with `launchctl kickstart {self._target}`.",
            "It starts when you log in, and ends with its tasks when you log out.",
        ]

    def _unload(self) -> None:
        with contextlib.suppress(FailedPrecondition):  # It is not loaded, or is slow to stop.
            call("launchctl", "bootout", self._target)
        # The job cannot be loaded again until it has unloaded, which is when `print` fails.
        deadline = time.monotonic() + STOP_SECONDS
        with contextlib.suppress(FailedPrecondition):
            while time.monotonic() < deadline:
                call("launchctl", "print", self._target)
                time.sleep(_POLL_SECONDS)
