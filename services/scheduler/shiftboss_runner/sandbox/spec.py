"""What a sandbox is asked for, and what it consists of, whichever program enforces it."""

import ssl
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shiftboss.scheduler.v1.sandbox_pb2 import Blocked, SandboxAllowances
from shiftboss.scheduler.v1.task_pb2 import Task


@dataclass(frozen=True)
class Mount:
    """Shows the machine's `source` at `path` inside. Without a source, it hides what is there."""

    path: Path
    source: Path | None
    writable: bool = False

    @classmethod
    def of(cls, path: Path, *, writable: bool = False) -> "Mount":
        return cls(path, path, writable)


@dataclass(frozen=True)
class HttpRequest:
    method: str
    path: str
    headers: Mapping[str, str]  # By their names in lower case.
    body: bytes


@dataclass(frozen=True)
class HttpResponse:
    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=lambda: {"content-type": "application/json"})


@dataclass(frozen=True)
class StandIn:
    """Answers a sandbox's requests to a host, which it then cannot reach itself."""

    tls: ssl.SSLContext
    answer: Callable[[HttpRequest], Awaitable[HttpResponse]]


@dataclass(frozen=True)
class Grant:
    """What one part of a run needs in its sandbox, such as git or the agent's log-in."""

    # These hold as given, even inside a folder that is otherwise hidden as secret.
    mounts: Sequence[Mount] = ()
    programs: Sequence[Path] = ()  # Each is shown with the installation that it belongs to.
    variables: Mapping[str, str] = field(default_factory=dict)  # Set, even if they are secret.
    hosts: Sequence[str] = ()  # Written as in `SandboxAllowances`.
    # Refused without a request or a note, such as an agent's telemetry.
    ignored_hosts: Sequence[str] = ()
    wrapper: Sequence[str] = ()  # A program that runs inside, with the command as its arguments.
    nests: bool = False  # Whether the command makes a sandbox of its own inside, as Codex does.
    # On macOS, the machine's loopback ports that it may connect to, and those it may also serve.
    local_ports: Sequence[int] = ()
    own_ports: Sequence[int] = ()
    stand_ins: Mapping[str, StandIn] = field(default_factory=dict)  # By host name.

    def __add__(self, other: "Grant") -> "Grant":
        return Grant(
            (*self.mounts, *other.mounts),
            (*self.programs, *other.programs),
            {**self.variables, **other.variables},
            (*self.hosts, *other.hosts),
            (*self.ignored_hosts, *other.ignored_hosts),
            (*self.wrapper, *other.wrapper),
            self.nests or other.nests,
            (*self.local_ports, *other.local_ports),
            (*self.own_ports, *other.own_ports),
            {**self.stand_ins, **other.stand_ins},
        )


async def _nobody_to_ask(host: str) -> bool:
    return False


@dataclass(frozen=True)
class Request:
    """A sandbox for one command of a task."""

    task: Task
    folder: Path  # That of the command's keeper.
    project: Path
    top: Path  # What the command may write: the worktree, or in place the checkout or directory.
    # The task's own folder, for its home and /tmp. It lasts as long as the worktree, or the run.
    private: Path
    variables: Mapping[str, str]  # The environment that the command would have outside.
    users_path: str  # The PATH of the user's own shell.
    allowances: SandboxAllowances = field(default_factory=SandboxAllowances)
    needs: Grant = field(default_factory=Grant)
    is_set_up: bool = False  # A set-up may reach the public internet.
    first_port: int = 0  # Of the range that is reachable from the machine.
    ask_for_host: Callable[[str], Awaitable[bool]] = _nobody_to_ask
    on_blocked: Callable[[Blocked], None] = lambda blocked: None

    @property
    def home(self) -> Path:
        """The user's home folder. Inside, the task's own is at this path."""
        return Path(self.variables.get("HOME") or Path.home())

    @property
    def private_home(self) -> Path:
        return self.private / "home"


@dataclass(frozen=True)
class Spec:
    """All that exists inside a sandbox."""

    mounts: Sequence[Mount]  # Each comes after those that contain it.
    variables: Mapping[str, str]
    wrapper: Sequence[str]
    nests: bool = False
    local_ports: Sequence[int] = ()
    own_ports: Sequence[int] = ()
    tokens: Sequence[Path] = ()  # Real paths that the user is never prompted to allow.

    def mount_at(self, path: Path) -> Mount | None:
        """Return the mount that provides a path."""
        return next((m for m in reversed(self.mounts) if path.is_relative_to(m.path)), None)
