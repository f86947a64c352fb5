"""The tokens that the user has given for forges: stored in the home, or named in config.toml."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from shiftboss.scheduler.v1 import forge_pb2
from shiftboss_common.errors import NotFound, ResourceExhausted
from shiftboss_common.git.gh_tokens import TOKEN
from shiftboss_common.home import Home, write_private
from shiftboss_scheduler.forges.contract import ForgeError
from shiftboss_scheduler.forges.settings import ForgeSettings

MOST_FORGES = 100
_MOST_FILE_BYTES = 2000
_KINDS = {
    None: forge_pb2.FORGE_KIND_UNSPECIFIED,
    "github": forge_pb2.FORGE_KIND_GITHUB,
    "gitea": forge_pb2.FORGE_KIND_GITEA,
    "forgejo": forge_pb2.FORGE_KIND_GITEA,
}


@dataclass(frozen=True)
class Login:
    token: str = field(repr=False)
    source: forge_pb2.ForgeTokenSource.ValueType
    kind: forge_pb2.ForgeKind.ValueType = forge_pb2.FORGE_KIND_UNSPECIFIED
    user: str = ""
    ssh_host: str = ""


class Logins:
    """Reads its files at each use, so that a token file can be replaced without a restart."""

    def __init__(self, home: Home, tables: Mapping[str, ForgeSettings]) -> None:
        self._home = home
        self._tables = {table.url: table for table in tables.values()}

    def ssh_hosts(self) -> dict[str, str]:
        """Return the address of each forge that has a token, with its SSH host or ""."""
        stored = {address: login.ssh_host for address, login in self._stored().items()}
        return stored | {address: table.ssh_host for address, table in self._tables.items()}

    def is_configured(self, address: str) -> bool:
        return address in self._tables

    def find(self, address: str) -> Login | None:
        if not (table := self._tables.get(address)):
            return self._stored().get(address)
        token, source = self._read_token(table), forge_pb2.FORGE_TOKEN_SOURCE_CONFIG
        return Login(token, source, _KINDS[table.kind], ssh_host=table.ssh_host)

    def save(self, address: str, login: Login) -> None:
        logins = self._stored() | {address: login}
        if len(logins) > MOST_FORGES:
            raise ResourceExhausted(
                f"At most {MOST_FORGES} forges can have a token; run `shiftboss forge logout URL`."
            )
        self._write(logins)

    def remove(self, address: str) -> None:
        logins = self._stored()
        if not logins.pop(address, None):
            raise NotFound(f"No token is stored for {address}; see `shiftboss forge list`.")
        self._write(logins)

    def _stored(self) -> dict[str, Login]:
        path = self._home.forge_tokens
        try:
            return {url: Login(**fields) for url, fields in json.loads(path.read_bytes()).items()}
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError, AttributeError):
            raise ForgeError(
                f"{path} is damaged; delete it, and run `shiftboss forge login` again.",
                reason="FORGE_TOKEN",
            ) from None

    def _write(self, logins: Mapping[str, Login]) -> None:
        content = json.dumps({address: asdict(login) for address, login in logins.items()})
        write_private(self._home.forge_tokens, content.encode())

    def _read_token(self, table: ForgeSettings) -> str:
        try:
            with (self._home.path / Path(table.token_file).expanduser()).open("rb") as file:
                token = file.read(_MOST_FILE_BYTES).decode(errors="replace").strip()
        except (OSError, RuntimeError) as error:
            problem = f"cannot be read ({getattr(error, 'strerror', error)})"
        else:
            if TOKEN.fullmatch(token):
                return token
            problem = "does not hold just a token"
        # The path is not repeated: the setting may be the token itself, by mistake.
        raise ForgeError(
            f"The token_file of {table.url} {problem}; check it in config.toml.",
            reason="FORGE_TOKEN",
        )
