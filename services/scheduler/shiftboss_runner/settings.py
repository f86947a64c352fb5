"""The `[machine]`, `[sandbox]` and `[agents.NAME]` tables of config.toml."""

import contextlib
import json
import re
import socket
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationError

from shiftboss_common.contracts import hosts
from shiftboss_common.errors import FailedPrecondition, InvalidArgument
from shiftboss_common.settings import Duration, Section, Size, checked_name
from shiftboss_common.text.units import KIB, MIB


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL, which no program can be given; remove it")
    return text


def _host(text: str) -> str:
    try:
        return str(hosts.parse(text))
    except InvalidArgument as error:
        raise ValueError(str(error)) from None


def _rooted(path: str) -> str:
    if not path.startswith(("/", "~/")):
        raise ValueError("it must start with / or ~/")
    return path


def _host_name() -> str:
    name = re.sub(r"[^\w-]", "-", socket.gethostname().partition(".")[0]).strip("-")
    return name[:64] or "machine"


def _has_battery() -> bool:
    import psutil

    with contextlib.suppress(
        AttributeError, OSError, NotImplementedError
    ):  # Not every system reports this.
        return psutil.sensors_battery() is not None
    return False


Name = Annotated[str, AfterValidator(checked_name)]
Argument = Annotated[str, AfterValidator(_no_nul)]


class MachineSettings(Section):
    name: Name = Field(default_factory=_host_name)
    max_running: int | None = Field(default=None, ge=0, le=10_000)
    capabilities: list[Name] = []  # noqa: RUF012
    max_output: Size = Field(default=256 * MIB, ge=KIB)
    cgroups: bool = True
    keep_awake: bool = True
    sleeps: bool = Field(default_factory=_has_battery)
    approval_timeout: Duration = Field(default=timedelta(minutes=10), gt=timedelta(0))
    stall_after: Duration = Field(default=timedelta(minutes=30), gt=timedelta(0))


class SandboxSettings(Section):
    enabled: bool = True
    _token_files: tuple[str, ...] = ()  # No key of this table: forges and agents name them.

    @property
    def token_files(self) -> tuple[str, ...]:
        return self._token_files

    def hiding(self, token_files: tuple[str, ...]) -> "SandboxSettings":
        copy = self.model_copy()
        copy._token_files = token_files
        return copy


class ModelSettings(Section):
    """An agent's defaults for the task options of the same names."""

    model: Argument = ""
    plan_model: Argument = ""
    review_model: Argument = ""
    conflict_model: Argument = ""
    effort: Argument = ""

    def over(self, other: "ModelSettings") -> "ModelSettings":
        names = ModelSettings.model_fields
        return ModelSettings(**{n: getattr(self, n) or getattr(other, n) for n in names})


class AgentSettings(ModelSettings):
    command: list[Argument] | None = Field(default=None, min_length=1)
    like: Literal["claude", "codex", "gemini", "opencode", "copilot", "qwen", "vibe"] | None = None
    env: dict[Name, Argument] = {}  # noqa: RUF012
    pass_api_key: bool = False
    account: Name | None = None
    hosts: list[Annotated[str, AfterValidator(_host)]] = Field(default=[], max_length=200)
    files: list[Annotated[Argument, AfterValidator(_rooted)]] = Field(default=[], max_length=100)


class PodSettings(Section):
    """A pod's settings from the server's config.toml, stored with its credential."""

    machine: MachineSettings = Field(default_factory=MachineSettings)
    agents: dict[Name, AgentSettings] = {}  # noqa: RUF012

    @classmethod
    def read(cls, path: Path) -> "PodSettings":
        try:
            return cls.model_validate_json(path.read_bytes() if path.exists() else b"{}")
        except ValidationError:  # Its text would quote the agents' variables.
            raise FailedPrecondition(
                f"This pod cannot read {path}; give the pool an image of the server's version."
            ) from None

    def to_json(self) -> str:
        machine = self.machine
        of_runs = {
            "max_output": machine.max_output,
            "approval_timeout": f"{machine.approval_timeout.total_seconds():f}s",
            "stall_after": f"{machine.stall_after.total_seconds():f}s",
        }
        agents = self.model_dump(include={"agents"}, exclude_defaults=True)
        return json.dumps({**agents, "machine": of_runs})

    def for_pod_of(self, pool: str) -> MachineSettings:
        """Return the machine settings for a pod. Kubernetes sets limits and keeps nodes awake."""
        own = {"name": pool, "max_running": 1, "capabilities": []}
        off = dict.fromkeys(("cgroups", "keep_awake", "sleeps"), False)
        return self.machine.model_copy(update=own | off)
