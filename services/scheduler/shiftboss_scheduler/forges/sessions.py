"""One forge and one token: finds out which API the forge has, and makes its clients."""

from shiftboss.scheduler.v1.forge_pb2 import FORGE_KIND_GITEA, FORGE_KIND_GITHUB, ForgeKind
from shiftboss_common.clock import Clock
from shiftboss_scheduler.forges import gitea, github
from shiftboss_scheduler.forges.contract import Forge, ForgeError, Repository
from shiftboss_scheduler.forges.gitea.shapes import API, User
from shiftboss_scheduler.forges.logins import Login
from shiftboss_scheduler.forges.remotes import GITHUB

_MOST_CLIENTS = 200


class Session:
    def __init__(self, address: str, login: Login, kind: ForgeKind.ValueType, clock: Clock) -> None:
        self.login, self.kind, self.user = login, kind, login.user
        connect = gitea.connect if kind == FORGE_KIND_GITEA else github.connect
        self.api = connect(address, login.token, clock)
        # Kept, since a client remembers what it has seen in order to poll cheaply.
        self._clients: dict[Repository, Forge] = {}

    def client(self, repository: Repository) -> Forge:
        make = gitea.Gitea if self.kind == FORGE_KIND_GITEA else github.GitHub
        client = self._clients.pop(repository, None) or make(self.api, repository)
        self._clients[repository] = client
        if len(self._clients) > _MOST_CLIENTS:
            del self._clients[next(iter(self._clients))]
        return client

    async def check(self) -> None:
        """Ask the forge whose token this is."""
        path = f"{API}/user" if self.kind == FORGE_KIND_GITEA else "/user"
        self.user = (await self.api.get(path, User)).login


async def start(address: str, login: Login, clock: Clock, *, check: bool = False) -> Session:
    """Return a session. It asks the forge only if `check` is set, or the kind is not known."""
    known = FORGE_KIND_GITHUB if address == GITHUB else login.kind
    for kind in (known,) if known else (FORGE_KIND_GITEA, FORGE_KIND_GITHUB):
        session = Session(address, login, kind, clock)
        try:
            if check or not known:
                await session.check()
        except BaseException as error:
            await session.api.aclose()
            if known or not (isinstance(error, ForgeError) and _may_be_other_kind(error)):
                raise
        else:
            return session
    raise ForgeError(
        f"{address} has neither Gitea's API nor GitHub's; give the address of the forge's front"
        " page, and not that of a repository.",
        reason="FORGE_NOT_FOUND",
    )


def _may_be_other_kind(error: ForgeError) -> bool:
    """A forge answers the other kind's path with an error page, or with its log-in page."""
    return error.http_status in (404, 406, 410) or "something other than JSON" in str(error)
