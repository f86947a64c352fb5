"""Classifies the processes in the box by their role in the home."""

import contextlib
import os
from dataclasses import dataclass

import psutil

from shiftboss_cli.daemon.processes import RUNNER
from shiftboss_common.processes.identity import ProcessIdentity

_MARKS = ("SHIFTBOSS_HOME", "SHIFTBOSS_DESKTOP_FOLDER")
# Each kind is recognised by a word in the command line. The first match wins.
_ROLES = {
    "shiftboss_runner.keeper": "keeper",
    "shiftboss_chat.importing.worker": "import worker",
    "guest.on_host": "desktop session",
    "Xtigervnc": "X server",
    "import": "importer",
    "scripted_agent.py": "agent",
    "deed.sh": "command",
    "git": "git",
}


@dataclass(frozen=True)
class HomeProcess:
    role: str
    process: ProcessIdentity
    task: str
    words: str


def members(site):
    """Return the live processes whose environment names the home."""
    parts = {process.pid: part for part, process in site.processes.items()}
    home, found = site.boss.environment["SHIFTBOSS_HOME"], []
    for pid in set(psutil.pids()) - {1, os.getpid()}:
        with contextlib.suppress(psutil.Error):
            identity, process = ProcessIdentity.of(pid), psutil.Process(pid)
            variables, words = process.environ(), process.cmdline()
            if identity and any(variables.get(mark, "").startswith(home) for mark in _MARKS):
                role = parts.get(pid) or _role(words, variables)
                if role == "keeper" and parts.get(process.ppid()) == RUNNER:
                    role = "launcher"
                task = variables.get("SHIFTBOSS_TASK_ID", "")
                found.append(HomeProcess(role, identity, task, " ".join(words)))
    return sorted(found, key=lambda member: member.process.pid)


def running_desktops(site):
    """Count the X servers that have a session. A server whose session was killed is exiting."""
    count, found = 0, members(site)
    sessions = {member.process.pid for member in found if member.role == "desktop session"}
    for member in found:
        with contextlib.suppress(psutil.Error):
            if member.role == "X server":
                count += psutil.Process(member.process.pid).ppid() in sessions
    return count


def _role(words, variables):
    names = {word.rpartition("/")[2] for word in words}
    other = "desktop program" if "SHIFTBOSS_DESKTOP_FOLDER" in variables else "other"
    return next((role for name, role in _ROLES.items() if name in names), other)
