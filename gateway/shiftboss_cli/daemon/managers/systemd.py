"""A systemd user unit."""

import contextlib
import re

import platformdirs

from shiftboss_cli.daemon.managers.job import STOP_SECONDS, Job, Manager, call, service_name
from shiftboss_cli.daemon.processes import command_line
from shiftboss_cli.daemon.supervision.scopes import lingers
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import Home

_UNIT = """\
# Written by `shiftboss service install`. Keep your changes in `systemctl --user edit`.
[Unit]
Description=Shiftboss

[Service]
Type=exec
ExecStart={start}
ExecReload={reload}
{environment}
# `shiftboss down` ends it with 0.
Restart=on-failure
RestartSec=1
TimeoutStopSec={stop_seconds}
# The server and the runner get scopes of their own, unless this unit has a limit on memory or CPU.
# Then commands, agents and desktops are in its cgroup, and must outlive its main process.
KillMode=process
# A task that runs out of memory must not stop the unit.
OOMPolicy=continue
# Each run gets a cgroup beneath the unit's.
Delegate=yes

[Install]
WantedBy=default.target
"""


class Systemd(Manager):
    def __init__(self, home: Home) -> None:
        self.name = f"{service_name(home)}.service"
        self.path = platformdirs.user_config_path() / "systemd" / "user" / self.name

    def text(self, job: Job) -> str:
        assignments = (_quoted(f"{name}={value}") for name, value in job.environment.items())
        return _UNIT.format(
            start=_command(*job.command),
            reload=_command(*command_line("restart", "-d", python=job.command[0])),
            environment="\n".join(f"Environment={assignment}" for assignment in assignments),
            stop_seconds=STOP_SECONDS,
        )

    def check(self) -> None:
        try:
            _systemctl("show", "--property=Version")
        except FailedPrecondition as error:
            raise FailedPrecondition(
                f"{error} This needs systemd, and a log-in of your own rather than su or sudo;"
                " without them use `shiftboss up -d`, or see the unit with --print."
            ) from None

    def start(self) -> None:
        # Enable by path, since systemd may have another XDG_CONFIG_HOME than this shell.
        _systemctl("enable", str(self.path))
        _systemctl("daemon-reload")
        _systemctl("restart", self.name)

    def remove(self) -> None:
        # If systemd cannot be reached, deleting the files is enough.
        with contextlib.suppress(FailedPrecondition):
            _systemctl("disable", "--now", self.name)
        for path in (self.path.with_name("default.target.wants") / self.name, self.path):
            path.unlink(missing_ok=True)
        with contextlib.suppress(FailedPrecondition):
            _systemctl("daemon-reload")

    def advice(self) -> list[str]:
        lines = [f"After `shiftboss down`, start it with `systemctl --user start {self.name}`."]
        if lingers():
            return lines
        return [
            *lines,
            "When you log out, systemd ends it and its tasks. To keep it up, and start it at boot,"
            " run `loginctl enable-linger`.",
        ]


def _systemctl(*arguments: str) -> None:
    call("systemctl", "--user", *arguments)


def _command(*words: str) -> str:
    # systemd rejects a program path with a quote or a backslash, and does not unescape $ in it.
    if re.search(r"""["'\\$]""", words[0]):
        words = ("/bin/sh", "-c", 'exec "$@"', "sh", *words)
    return " ".join(_quoted(word.replace("$", "$$")) for word in words)


def _quoted(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return word if re.fullmatch(r"[\w./:=-]+", word, re.ASCII) else f'"{escaped}"'
