"""Decides which tokens issued before a restore are still accepted.

A restored home has the old server's signing key, and that server may have issued and revoked tokens
after the backup. So each restore starts a new epoch, which every later token carries as a claim. An
older token works only if the backup lists it. Unless it is a machine's token, the owner must also
have released the restore hold.
"""

import json
import secrets
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from shiftboss.access.v1 import roles_pb2
from shiftboss_common.contracts.restored import RELEASE_COMMAND, is_held
from shiftboss_common.errors import FailedPrecondition, Unauthenticated
from shiftboss_common.home import Home, write_private

FILE = "restored-tokens.json"
OWNER_TOKEN_ID = "owner"  # The id of the token in the home's own `token` file.
REVOCATIONS = "revoked"  # The folder in which each process keeps the ids of revoked tokens.
SUSPENDED = "TOKEN_SUSPENDED"


@dataclass(frozen=True)
class ListedToken:
    id: str
    role: roles_pb2.Role.ValueType
    title: str
    device: bool


@dataclass(frozen=True)
class RestoredTokens:
    home: Home
    epoch: str
    listed: dict[str, ListedToken]

    @classmethod
    def read(cls, home: Home) -> "RestoredTokens | None":
        """Read the home's list of restored tokens. Return None if it was never restored."""
        path = home.path / FILE
        try:
            found = json.loads(path.read_bytes())
            return cls(home, found["epoch"], {t["id"]: ListedToken(**t) for t in found["tokens"]})
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            raise FailedPrecondition(
                f"{path} is damaged; restore a backup, or delete it and {home.signing_key.name} to"
                " void every token."
            ) from None

    def check(self, token_id: str) -> None:
        """Raise unless a token of an earlier epoch works now."""
        if token_id == OWNER_TOKEN_ID:
            return
        if not (token := self.listed.get(token_id)):
            raise Unauthenticated(
                "This server was restored from a backup, which voided open invitations and every"
                " token that the backup does not list as active; get a new one on the server.",
                reason="TOKEN_VOID",
            )
        if token.role != roles_pb2.ROLE_MACHINE and is_held(self.home):
            raise Unauthenticated(
                "This server was restored from a backup, and that token may have been revoked"
                f" since; it works again once the owner runs `{RELEASE_COMMAND}` on the server.",
                reason=SUSPENDED,
            )


def begin_epoch(home: Home, active: Iterable[ListedToken]) -> None:
    content = {"epoch": secrets.token_hex(6), "tokens": [asdict(token) for token in active]}
    write_private(home.path / FILE, json.dumps(content).encode())


def waiting_for_release(home: Home) -> list[ListedToken]:
    """Return the tokens that start to work when the restore hold is released.

    This reads only files, since the access service may be down.
    """
    restored = RestoredTokens.read(home)
    lists = (home.path / REVOCATIONS).glob("[!.]*")
    revoked = {id for path in lists for id in path.read_text().split()}
    return [
        token
        for token in (restored.listed.values() if restored else ())
        if token.role != roles_pb2.ROLE_MACHINE and token.id not in revoked
    ]
