"""The job that a service manager runs, and the interface that each manager implements."""

import hashlib
import os
import re
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from shiftboss_common.errors import FailedPrecondition, InvalidArgument
from shiftboss_common.home import Home
from shiftboss_common.text.plain import one_line

# The variables that locate programs, settings and log-ins. Variables that can hold a secret, such
# as a proxy's address, are left out.
_CARRIED = (
    *("HOME", "LANG", "LC_ALL", "TZ", "PYTHONPATH"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"),
    *("DOCKER_CONFIG", "DOCKER_CONTEXT"),
)
_UNWRITABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
_CALL_SECONDS = 120
STOP_SECONDS = 90  # The server and then the runner get 30 seconds each.


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    environment: Mapping[str, str]

    @classmethod
    def of(cls, home: Home, python: str, environment: Mapping[str, str]) -> "Job":
        folders = environment.get("PATH", os.defpath).split(os.pathsep)
        carried = {
            "SHIFTBOSS_HOME": str(home.path),
            # Drop relative entries, since the service has another working directory.
            "PATH": os.pathsep.join(dict.fromkeys(f for f in folders if f.startswith("/"))),
            **{name: environment[name] for name in _CARRIED if environment.get(name)},
        }
        for name, value in {"The path of Python": python, **carried}.items():
            if _UNWRITABLE.search(value):
                raise InvalidArgument(
                    f"{name} holds a control character or is not UTF-8, which a service's file"
                    " cannot carry; change it."
                )
        return cls([python, "-P", "-m", "shiftboss_cli.supervisor"], carried)


def service_name(home: Home) -> str:
    """Return a service name that is unique to the home's resolved path."""
    path = home.path.resolve()
    if path == platformdirs.user_data_path("shiftboss").resolve():
        return "shiftboss"
    words = re.findall("[a-z0-9]+", path.name.lower()[:30])
    return "-".join(["shiftboss", *words, hashlib.sha256(bytes(path)).hexdigest()[:8]])


class Manager(ABC):
    name: str  # The service's name in the manager's own commands.
    path: Path

    @abstractmethod
    def text(self, job: Job) -> str:
        """Return the content of the service file."""

    @abstractmethod
    def check(self) -> None:
        """Raise an error if the manager is not available to this user."""

    @abstractmethod
    def start(self) -> None:
        """Load the service file, start or restart the job, and enable it at log-in."""

    @abstractmethod
    def remove(self) -> None:
        """Unregister the job, and delete the service file."""

    @abstractmethod
    def advice(self) -> list[str]:
        """Return what the user should know after installing."""


def call(*command: str) -> None:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_CALL_SECONDS,
            check=False,
        )
    except FileNotFoundError:
        raise FailedPrecondition(f"There is no {command[0]} on the PATH.") from None
    except subprocess.TimeoutExpired:
        raise FailedPrecondition(f"`{' '.join(command)}` did not return.") from None
    if done.returncode:
        stderr = one_line(done.stderr.decode(errors="replace"), 300).rstrip(".")
        raise FailedPrecondition(f"`{' '.join(command)}` failed ({stderr or done.returncode}).")
