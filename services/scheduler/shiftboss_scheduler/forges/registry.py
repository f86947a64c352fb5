"""Gives the `Forge` of a project or of a URL, with the token that the user has for its host."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from shiftboss.internal.runner.v1 import repo_ops_pb2
from shiftboss.internal.runner.v1.repo_ops_pb2 import Remotes, RepoOp, RepoOpResult
from shiftboss.scheduler.v1 import forge_pb2
from shiftboss.scheduler.v1.forge_pb2 import ForgeLogin
from shiftboss.scheduler.v1.workspaces_pb2 import Project
from shiftboss_common.clock import Clock
from shiftboss_common.errors import FailedPrecondition, InvalidArgument
from shiftboss_common.git import gh_tokens
from shiftboss_common.home import Home
from shiftboss_scheduler.fleet.registry import Fleet, own_name
from shiftboss_scheduler.forges import pins, remotes
from shiftboss_scheduler.forges.contract import Forge, ForgeError, Repository
from shiftboss_scheduler.forges.logins import MOST_FORGES, Login, Logins
from shiftboss_scheduler.forges.remotes import Places
from shiftboss_scheduler.forges.settings import ForgeSettings

if TYPE_CHECKING:
    from shiftboss_scheduler.forges.sessions import Session

_RUNNER_SECONDS = 30
_CHECK_SECONDS = 10
_GH_SECONDS = 300  # How long `gh`'s answer holds, since the user may log out or switch accounts.

# A forge's address, and the machine whose `gh` gave the token, or "" for a token of the server's.
_Key = tuple[str, str]


@dataclass(frozen=True)
class ForgeSetup:
    tables: Mapping[str, ForgeSettings] = field(default_factory=dict)
    # For the server's `gh`. If empty, that is not asked.
    environment: Mapping[str, str] = field(default_factory=dict)


class Forges:
    """Tokens change, so ask for a `Forge` at each use. That is cheap."""

    def __init__(self, home: Home, fleet: Fleet, clock: Clock, setup: ForgeSetup) -> None:
        self._fleet = fleet
        self._clock = clock
        self._environment = setup.environment
        self._logins = Logins(home, setup.tables)
        self._pins = home.path / "forge-repositories.json"
        self._sessions: dict[_Key, Session] = {}
        self._asked: dict[_Key, float] = {}  # When `gh` was last asked for a session's token.
        # By address.
        self._problems: dict[str, str] = {}  # Why a forge that has a token has no session.
        self._locks = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def aclose(self) -> None:
        for key in list(self._sessions):
            await self._replace(key, None)

    async def of_project(self, project: Project) -> Forge:
        """Return the repository that has a project's issues. This needs the project's runner."""
        return await self.of_repository((await self._places_of(project)).base, project)

    async def of_url(self, url: str, project: Project | None = None) -> Forge:
        """Return the repository of a page. The `gh` of the project's machine may give the token."""
        return await self.of_repository(remotes.parse_page(url).repository, project)

    async def of_repository(self, repository: Repository, project: Project | None = None) -> Forge:
        machine = self._machine_of(project) if project else ""
        return (await self._session(repository.address, machine)).client(repository)

    def pin(self, project: str, repository: Repository) -> None:
        pins.check(self._pins, project, repository)

    def locate(self, reported: Remotes) -> Places:
        return remotes.locate(reported, self._logins.ssh_hosts())

    def has_token(self, address: str) -> bool:
        """Return whether the user has given Shiftboss a token, which `gh`'s is not."""
        return address in self._logins.ssh_hosts()

    def trouble(self, url: str) -> str:
        """Return why the latest call to the forge of a page failed, or ""."""
        return self._trouble(remotes.parse_page(url).repository.address)

    async def log_in(
        self, token: str, url: str = "", project: Project | None = None, ssh_host: str = ""
    ) -> ForgeLogin:
        """Check a token and store it, for the forge at `url` or else for the project's."""
        from shiftboss_scheduler.forges import sessions  # It imports httpx2.

        if not gh_tokens.TOKEN.fullmatch(token):
            raise InvalidArgument(
                "A token is 1 to 1,000 visible ASCII characters, with no space; give the token"
                " alone, on standard input.",
                reason="FORGE_TOKEN",
            )
        ssh_host = remotes.parse_ssh_host(ssh_host)
        if project and not url:
            places = await self._places_of(project)
            # A guess could send one forge's token to the other.
            url = places.on_one_forge(
                "name the token's with `shiftboss forge login URL`"
            ).base.address
        address = remotes.parse_address(url)
        self._check_not_configured(address)
        login = Login(token, forge_pb2.FORGE_TOKEN_SOURCE_STORED)
        session = await sessions.start(address, login, self._clock, check=True)
        await session.api.aclose()
        async with self._locks[address]:
            # A new token keeps the SSH host that was given with the old one.
            ssh_host = ssh_host or self._logins.ssh_hosts().get(address, "")
            login = replace(login, kind=session.kind, user=session.user, ssh_host=ssh_host)
            self._logins.save(address, login)
            await self._forget(address)
        return self._describe(address)

    async def log_out(self, url: str) -> None:
        address = remotes.parse_address(url)
        self._check_not_configured(address)
        async with self._locks[address]:
            if self.has_token(address) or not self._at(address):
                self._logins.remove(address)
            await self._forget(address)

    async def listed(self, *, check: bool) -> list[ForgeLogin]:
        addresses = sorted({*self._logins.ssh_hosts(), *(address for address, _ in self._sessions)})
        late = await asyncio.gather(*(self._check(address) for address in addresses if check))
        listed = [self._describe(address) for address in addresses]
        for forge, problem in zip(listed, late, strict=False):
            forge.problem = problem or forge.problem
        return listed

    async def _check(self, address: str) -> str:
        """Call a forge, so that its trouble is current. Return a sentence if it is too slow."""
        try:
            async with asyncio.timeout(_CHECK_SECONDS):
                for _, machine in self._at(address) or [(address, "")]:
                    with contextlib.suppress(ForgeError):
                        await (await self._session(address, machine)).check()
        except TimeoutError:
            return f"{address} did not answer within {_CHECK_SECONDS} s; check the network."
        return ""

    def _at(self, address: str) -> list[_Key]:
        return sorted(key for key in self._sessions if key[0] == address)

    def _trouble(self, address: str) -> str:
        failures = (self._sessions[key].api.failure for key in self._at(address))
        return self._problems.get(address) or str(next(filter(None, failures), ""))

    def _describe(self, address: str) -> ForgeLogin:
        described = ForgeLogin(url=address, problem=self._trouble(address))
        session = next((self._sessions[key] for key in self._at(address)), None)
        try:
            login = self._logins.find(address) or (session.login if session else None)
        except ForgeError as error:
            described.token_source = forge_pb2.FORGE_TOKEN_SOURCE_CONFIG
            described.problem = str(error)
            return described
        if login:
            described.token_source, described.ssh_host = login.source, login.ssh_host
            described.kind, described.user = (session or login).kind, (session or login).user
        return described

    def _check_not_configured(self, address: str) -> None:
        if self._logins.is_configured(address):
            raise FailedPrecondition(
                f"The token of {address} comes from config.toml; change its token_file, or remove"
                " its table and run `shiftboss restart`."
            )

    async def _session(self, address: str, machine: str) -> "Session":
        from shiftboss_scheduler.forges import sessions  # It imports httpx2.

        async with self._locks[address]:
            try:
                if login := self._logins.find(address):
                    key = (address, "")
                else:
                    key, login = await self._gh_login(address, machine)
                session = self._sessions.get(key)
                if not (session and session.login == login):
                    session = await sessions.start(address, login, self._clock)
                    await self._replace(key, session)
            except ForgeError as error:
                if self.has_token(address):
                    self._problems[address] = str(error)
                raise
            self._problems.pop(address, None)
            return session

    async def _forget(self, address: str) -> None:
        self._problems.pop(address, None)
        for key in self._at(address):
            await self._replace(key, None)

    async def _replace(self, key: _Key, session: "Session | None") -> None:
        former = self._sessions.pop(key, None)
        if session:
            self._sessions[key] = session
        else:
            self._asked.pop(key, None)
        if former:
            await former.api.aclose()

    async def _gh_login(self, address: str, machine: str) -> tuple[_Key, Login]:
        """Return the log-in of the server's `gh`, or else of the machine's."""
        keys, now = [(address, name) for name in sorted({"", machine})], self._clock.awake_seconds()
        for key in keys:
            session = self._sessions.get(key)
            is_fresh = key in self._asked and now - self._asked[key] < _GH_SECONDS
            if session and is_fresh and not _is_rejected(session):
                return key, session.login
        for key in keys:
            token, session = await self._gh_token(*key), self._sessions.get(key)
            if token == "":
                await self._replace(key, None)
            elif session or (token and len(self._sessions) < 2 * MOST_FORGES):
                self._asked[key] = now
                if token and not (
                    session and _is_rejected(session) and token == session.login.token
                ):
                    source = forge_pb2.FORGE_TOKEN_SOURCE_GH
                    return key, Login(token, source, forge_pb2.FORGE_KIND_GITHUB)
        for key in reversed(keys):  # Its machine did not answer, or there is no better token.
            if session := self._sessions.get(key):
                return key, session.login
        way_out = f"run `shiftboss forge login {address}`"
        if address == remotes.GITHUB:
            way_out = f"run `gh auth login` on the server or the project's machine, or {way_out}"
        raise ForgeError(f"Shiftboss has no token for {address}; {way_out}.", reason="FORGE_TOKEN")

    async def _gh_token(self, address: str, machine: str) -> str | None:
        """Return "" if `gh` has no token, and None if its machine does not answer."""
        if not (host := remotes.gh_host(address)):
            return ""
        if not machine:
            return await gh_tokens.token_for(host, self._environment) if self._environment else ""
        op = RepoOp(kind=repo_ops_pb2.REPO_OP_KIND_GET_GH_TOKEN, gh_host=host)
        try:
            return (await self._ask_runner(machine, op)).gh_token
        except ForgeError:
            return None

    def _machine_of(self, project: Project) -> str:
        return project.machine or own_name(self._fleet.machines)

    async def _places_of(self, project: Project) -> Places:
        op = RepoOp(kind=repo_ops_pb2.REPO_OP_KIND_LIST_REMOTES, repository=project.directory)
        return self.locate((await self._ask_runner(self._machine_of(project), op)).remotes)

    async def _ask_runner(self, machine: str, op: RepoOp) -> RepoOpResult:
        op.machine, result = machine, None
        if connection := self._fleet.connection_to(op.machine):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RUNNER_SECONDS):
                    result = await connection.run_operation(op)
        if not result:
            raise ForgeError(
                f"The runner of {op.machine or 'the server'}, which has the project, does not"
                " answer; start it there with `shiftboss up -d`.",
                reason="NO_RUNNER",
            )
        if result.problem:
            raise ForgeError(result.problem, reason="NO_FORGE")
        return result


def _is_rejected(session: "Session") -> bool:
    return bool((failure := session.api.failure) and failure.reason == "FORGE_TOKEN")
