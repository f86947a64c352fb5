"""One local desktop: its folder, and the session that runs from it. Every method blocks."""

import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import psutil

from shiftboss_common.home import write_private
from shiftboss_common.processes import signals
from shiftboss_common.processes.identity import ProcessIdentity, pid_namespace
from shiftboss_common.processes.psutil_errors import UNREADABLE
from shiftboss_desktops.providers import faults, keys, local_displays
from shiftboss_desktops.providers.contract import DesktopError, Screen, Spec
from shiftboss_desktops.providers.guest import layout

# This variable marks a desktop's programs, so that they can be found even if their session was
# killed.
_MARK = "SHIFTBOSS_DESKTOP_FOLDER"
_PASSED_ON = ("PATH", "LANG", "LC_ALL", "TZ")
# The session has its own $HOME, so its Python might not find where Shiftboss is installed.
_COMMON_PARENT = str(Path(signals.__file__).parents[2])
_STOP_SECONDS = 10
_POLL_SECONDS = 0.01


class LocalDesktop:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._home = folder / "home"
        self._log = folder / "log"
        self._display = folder / "display"
        self._shared = folder / layout.SHARED
        self._leader = folder / layout.LEADER

    def create(self) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._home.mkdir(mode=0o700, exist_ok=True)

    def screen(self) -> Screen | None:
        if not self._live_leader() or (display := self.last_display()) is None:
            return None
        xauthority = str(
            (self._shared if self._shared.exists() else self._folder) / layout.XAUTHORITY
        )
        return Screen(layout.VNC_PORTS + display, f":{display}", xauthority)

    def last_display(self) -> int | None:
        try:
            return int(self._display.read_text())
        except (FileNotFoundError, ValueError):
            return None

    def is_ready(self) -> bool:
        return (self._folder / layout.READY).exists()

    def launch(self, spec: Spec, displays: Iterable[int]) -> int:
        """Start the session on the first free display among `displays`, and return its number."""
        self.stop()
        (self._folder / layout.READY).unlink(missing_ok=True)
        write_private(self._folder / layout.PASSWORD, keys.password_file(spec.password))
        with local_displays.claim(displays) as (display, holder), self._log.open("wb") as log:
            xauthority = keys.xauthority(keys.new_cookie(), display)
            write_private(self._folder / layout.XAUTHORITY, xauthority)
            if spec.sandboxed:
                self._shared.mkdir(exist_ok=True)
                write_private(self._shared / layout.XAUTHORITY, xauthority)
            self._display.write_text(str(display))
            # Otherwise `stop` would miss a session whose pid is not recorded yet.
            self._leader.touch()
            arguments = map(str, (self._folder, display, spec.width, spec.height))
            subprocess.run(
                [sys.executable, "-S", "-m", "guest.on_host", *arguments],
                cwd=Path(__file__).parent,
                env=self._environment() | {"PYTHONPATH": _COMMON_PARENT},
                stdin=holder.fileno(),  # The session holds the claim for as long as it lives.
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return display

    def stop(self) -> None:
        if leader := self._live_leader():
            signals.send(leader, signal.SIGTERM)
            signals.send(leader, signal.SIGCONT)
            deadline = time.monotonic() + _STOP_SECONDS
            while leader.is_running() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
        if self._leader.exists():
            self._kill_marked()
            self._leader.unlink(missing_ok=True)

    def delete(self) -> None:
        self.stop()
        if not self._folder.exists():
            return
        # Some tools, Go for one, leave folders that even their owner cannot write to.
        for parent, names, _ in os.walk(self._folder):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    with contextlib.suppress(OSError):
                        path.chmod(0o700)
        shutil.rmtree(self._folder)

    def log_end(self) -> bytes:
        try:
            with self._log.open("rb") as log:
                log.seek(max(0, log.seek(0, os.SEEK_END) - faults.LOG_END_BYTES))
                return log.read()
        except FileNotFoundError:
            return b""

    def _live_leader(self) -> ProcessIdentity | None:
        try:
            leader = ProcessIdentity.parse(self._leader.read_text())
        except (FileNotFoundError, ValueError):
            return None
        # Version 0.1.0 stored no namespace, and gave the start time in clock ticks.
        if leader and not leader.pid_namespace:
            seconds = round(leader.start_time / os.sysconf("SC_CLK_TCK"), 2)
            leader = leader._replace(start_time=seconds, pid_namespace=pid_namespace())
        return leader if leader and leader.is_running() else None

    def _kill_marked(self) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        while marked := list(filter(self._is_marked, psutil.process_iter())):
            if time.monotonic() > deadline:
                raise DesktopError(f"Its process {marked[0].pid} does not end, even when killed.")
            for process in marked:
                with contextlib.suppress(*UNREADABLE):
                    signals.send(process, signal.SIGKILL)
            time.sleep(_POLL_SECONDS)

    def _is_marked(self, process: psutil.Process) -> bool:
        try:
            return process.environ().get(_MARK) == str(self._folder)
        except UNREADABLE:
            return False

    def _environment(self) -> dict[str, str]:
        """Return an environment with none of the server's secrets."""
        environment = {"LANG": "C.UTF-8", "HOME": str(self._home), _MARK: str(self._folder)}
        environment["SHELL"] = shutil.which("bash", path=os.defpath) or "/bin/sh"
        with contextlib.suppress(KeyError):
            user = pwd.getpwuid(os.getuid())
            environment |= {"USER": user.pw_name, "LOGNAME": user.pw_name}
            # A service account's shell would close the terminal at once.
            if Path(user.pw_shell).name not in ("", "nologin", "false"):
                environment["SHELL"] = user.pw_shell
        return environment | {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
