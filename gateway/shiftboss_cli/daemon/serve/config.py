"""Loads and validates config.toml. Each package declares its own table."""

import ipaddress
import re
import typing
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails

from shiftboss_chat.settings import ChatSettings
from shiftboss_cli.daemon.serve.logs import LogSettings
from shiftboss_client.endpoints import Endpoints
from shiftboss_common.contracts import agent_accounts
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.home import Home
from shiftboss_common.rpc.remote import Address, Remote
from shiftboss_common.settings import Section
from shiftboss_common.text.plain import suggestion
from shiftboss_common.text.toml_files import read_toml
from shiftboss_desktops.providers.container_settings import ContainerSettings
from shiftboss_desktops.settings import DesktopsSettings
from shiftboss_load.settings import LoadSettings
from shiftboss_runner.host import installed
from shiftboss_runner.host.profiles import KNOWN, SHELL
from shiftboss_runner.settings import (
    AgentSettings,
    Argument,
    MachineSettings,
    Name,
    SandboxSettings,
)
from shiftboss_scheduler.forges.settings import ForgeSettings
from shiftboss_scheduler.kubernetes.settings import Label, PoolSettings
from shiftboss_scheduler.notify.settings import TargetSettings
from shiftboss_scheduler.settings import SchedulerSettings

_NAMED_TABLES = ("agents", "forges", "notifications", "pools")
_EXPECTED = {
    "bool_type": "true or false, with no quotes",
    "int_type": "a whole number, with no quotes",
    "float_type": "a number, with no quotes",
    "string_type": "text in quotes",
    "list_type": 'a list, like ["a", "b"]',
    "dict_type": "a table",
    "model_type": "a table",
}


def _loopback_address(address: str) -> str:
    host, _, port = address.rpartition(":")
    try:
        local = host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        local = False
    if not (local and port.isascii() and port.isdigit() and 0 < int(port) < 65_536):
        raise ValueError(f'{address!r} is not a loopback address; write it like "127.0.0.1:7433"')
    return address


def _origin(url: str) -> str:
    """Normalize a URL to the form of a browser's Origin header."""
    found = re.fullmatch(r"(https?)://([a-z0-9._-]+|\[[0-9a-f:]+\])(:\d{1,5})?/?", url.lower())
    if url and not found:
        raise ValueError('write it like "https://boss.example.net", with no path')
    if not found:
        return ""
    scheme, host, port = found.groups("")
    return f"{scheme}://{host}{'' if port == {'http': ':80', 'https': ':443'}[scheme] else port}"


Loopback = Annotated[str, AfterValidator(_loopback_address)]
Port = Annotated[int, Field(ge=0, le=65_535)]


class ServerSettings(Section):
    port: Port = 7420
    http_port: Port = 7421
    public_url: Annotated[str, AfterValidator(_origin)] = ""
    novnc_directory: str = ""
    listen: Annotated[str, AfterValidator(lambda text: text and str(Address.parse(text)))] = ""
    advertise: Annotated[str, AfterValidator(lambda text: text and str(Address.to_dial(text)))] = ""
    tls_certificate: Argument = ""
    tls_key: Argument = ""
    tls_authority: Argument = ""

    @model_validator(mode="after")
    def _has_both_files(self) -> "ServerSettings":
        given = (self.tls_certificate, self.tls_key)
        if any((*given, self.tls_authority)) and not all(given):
            raise ValueError("a certificate of your own needs both tls_certificate and tls_key")
        return self


class ServiceAddresses(Section):
    load: Loopback | None = None
    desktops: Loopback | None = None
    scheduler: Loopback | None = None
    chat: Loopback | None = None
    access: Loopback | None = None
    gateway: Loopback | None = None


class Config(Section):
    server: ServerSettings = ServerSettings()
    services: ServiceAddresses = ServiceAddresses()
    log: LogSettings = LogSettings()
    load: LoadSettings = LoadSettings()
    scheduler: SchedulerSettings = SchedulerSettings()
    chat: ChatSettings = ChatSettings()
    machine: MachineSettings = MachineSettings()
    sandbox: SandboxSettings = SandboxSettings()
    desktops: DesktopsSettings = DesktopsSettings()
    agents: dict[Name, AgentSettings] = {}  # noqa: RUF012
    notifications: dict[Name, TargetSettings] = {}  # noqa: RUF012
    forges: dict[Name, ForgeSettings] = {}  # noqa: RUF012
    pools: dict[Label, PoolSettings] = {}  # noqa: RUF012

    @property
    def apart(self) -> dict[str, str]:
        """The address of each service that runs outside the server."""
        return self.services.model_dump(exclude_none=True)

    @field_validator("pools")
    @classmethod
    def _have_own_names(
        cls, pools: dict[str, PoolSettings], info: ValidationInfo
    ) -> dict[str, PoolSettings]:
        if (machine := info.data.get("machine")) and machine.name in pools:
            raise ValueError(f"{machine.name} is this machine's name; give the pool another")
        return pools

    @field_validator("agents")
    @classmethod
    def _can_start(
        cls, agents: dict[str, AgentSettings], info: ValidationInfo
    ) -> dict[str, AgentSettings]:
        built_in = [profile.name for profile in KNOWN]
        for name, settings in agents.items():
            if name == SHELL:
                raise ValueError("the name shell is taken by plain commands; choose another")
            is_added = name in (info.context or ())
            if name not in built_in and not (is_added or settings.command or settings.like):
                raise ValueError(
                    f"{name} is not built in, so it needs a command or `like`; add one, or else"
                    f" {suggestion(name, built_in)}"
                )
        return agents


def load_config(home: Home) -> Config:
    added = {*agent_accounts.added(home), *installed.read(home)}
    try:
        config = Config.model_validate(read_toml(home.config), context=added)
    except ValidationError as invalid:
        sentence = _describe(invalid.errors()[0])
        stop = "" if sentence.endswith((".", "?")) else "."
        raise InvalidArgument(f"{home.config}: {sentence}{stop}") from None
    token_files = tuple(forge.token_file for forge in config.forges.values())
    for agent in config.agents.values():
        token_files += tuple(agent_accounts.log_in_folders(agent.env))
    config = config.model_copy(update={"sandbox": config.sandbox.hiding(token_files)})
    # A joined machine keeps the name that it joined with.
    if server := Remote.read(home.membership):
        machine = config.machine.model_copy(update={"name": server.machine})
        return config.model_copy(update={"machine": machine})
    return config


def dashboard_address(home: Home, config: Config) -> str:
    """Return the dashboard's address for users, or "" if it is not known yet."""
    return config.server.public_url or Endpoints.read(home).http


def _describe(error: ErrorDetails) -> str:
    """Describe a validation error. Never echo the value: it may be a misplaced secret."""
    path = [part for part in error["loc"] if isinstance(part, str) and part != "[key]"]
    key = ".".join(path)
    if error["type"] == "extra_forbidden":
        return f"there is no setting {key}; {_remedy(path)}"
    if error["type"] == "missing":
        return f"{key} is missing; add it"
    entry = "each entry of " if isinstance(error["loc"][-1], int) else ""
    if error["type"] == "model_type" and path[0] in _NAMED_TABLES and path[-1] in _keys_of(path[0]):
        return f"{key} is in a table with no name; put it under [{path[0]}.NAME]"
    if error["type"] in _EXPECTED:
        return f"{entry}{key} must be {_EXPECTED[error['type']]}"
    message = error["msg"]
    if message.startswith("Input should"):
        return f"{entry}{key} must{message.removeprefix('Input should')}"
    return f"{key}: {message.removeprefix('Value error, ')}"


def _remedy(path: list[str]) -> str:
    *tables, key = path
    if tables == ["desktops", "container"]:
        return suggestion(key, ContainerSettings.model_fields)
    if tables == ["desktops"] and key in ContainerSettings.model_fields:
        return "put it under [desktops.container]"
    if tables[:1] == ["pools"] and key not in MachineSettings.model_fields:
        return suggestion(key, PoolSettings.model_fields)
    for table in Config.model_fields:
        if key in _keys_of(table):
            return f"put it under [{table}{'.NAME' if table in _NAMED_TABLES else ''}]"
    return suggestion(key, _keys_of(tables[0]) if tables else Config.model_fields)


def _keys_of(table: str) -> list[str]:
    kind = Config.model_fields[table].annotation
    model: type[BaseModel] = (typing.get_args(kind) or [kind])[-1]  # type: ignore[assignment]
    return list(model.model_fields)
