"""Signed bearer tokens, which each service can check without asking another.

A token is a JSON Web Token signed with HS256. PyJWT is not used, because it imports `cryptography`,
which would add 12 MB to an idle instance.
"""

import base64
import contextlib
import functools
import hmac
import json
import secrets
from dataclasses import dataclass
from typing import Any

from shiftboss.access.v1 import roles_pb2
from shiftboss_common.auth.restored_tokens import RestoredTokens
from shiftboss_common.errors import FailedPrecondition, Unauthenticated
from shiftboss_common.home import Home, write_private

_HEADER = {"alg": "HS256", "typ": "JWT"}
_KEY_BYTES = 32
OWN_MACHINE_TOKEN_ID = "machine"
# These roles carry no epoch. The scheduler checks a pod's token against its run. A value signed
# with no role is not a token but the label of this server's Jobs, which must not change.
_ROLES_WITHOUT_EPOCH = (roles_pb2.ROLE_RUN, roles_pb2.ROLE_UNSPECIFIED)


@dataclass(frozen=True)
class Caller:
    """The identity that a token carries."""

    token_id: str
    role: roles_pb2.Role.ValueType
    subject: str = ""  # The machine's name in a machine's token, or the pool's in a run's token.

    @property
    def has_joined(self) -> bool:
        """Whether the caller is a remote runner or a pod.

        The server's own runner does not count: it holds the signing key.
        """
        is_runner = self.role in (roles_pb2.ROLE_MACHINE, roles_pb2.ROLE_RUN)
        return is_runner and self.token_id != OWN_MACHINE_TOKEN_ID

    @property
    def only_run(self) -> str:
        """The id of the run that a pod's token is limited to, or "" for any other token."""
        return self.token_id if self.role == roles_pb2.ROLE_RUN else ""


def unverified_caller(token: str) -> Caller | None:
    """Read a token without verifying it. Use the result for display, never for authorization."""
    with contextlib.suppress(ValueError, RecursionError):
        match _claims_of(token):
            case {"jti": str(id), "role": role, "sub": str(subject)}:
                return Caller(id, role, subject)
    return None


class Signer:
    def __init__(self, key: bytes, restored: RestoredTokens | None = None) -> None:
        self._key = key
        self._restored = restored
        # Most calls repeat one of a few tokens. A failed check raises, so it is not cached.
        self.verify = functools.lru_cache(maxsize=1024)(self._verify)

    @classmethod
    def of(cls, home: Home) -> "Signer":
        """Return the signer of a home, whose key is made on first use."""
        if not home.signing_key.exists():
            write_private(home.signing_key, secrets.token_bytes(_KEY_BYTES), replace=False)
        key = home.signing_key.read_bytes()
        if len(key) < _KEY_BYTES:
            raise FailedPrecondition(
                f"{home.signing_key} is damaged; restore it, or delete it to void every token."
            )
        return cls(key, RestoredTokens.read(home))

    def sign(self, caller: Caller) -> str:
        claims = {"jti": caller.token_id, "role": caller.role, "sub": caller.subject}
        if self._restored and caller.role not in _ROLES_WITHOUT_EPOCH:
            claims["epoch"] = self._restored.epoch
        parts = (json.dumps(part, separators=(",", ":")).encode() for part in (_HEADER, claims))
        return self._with_signature(".".join(map(_base64, parts)))

    def ticket(self, machine: str, conversation_id: str, run: str) -> bytes:
        """Return a signature which proves that a run was assigned to a machine.

        It lets a service that stores no runs, such as chat, check the assignment.
        """
        # The signed text contains spaces and a token never does, so a ticket's signature cannot be
        # used as a token's, or the reverse.
        payload = json.dumps(["ticket", machine, conversation_id, run]).encode()
        return hmac.digest(self._key, payload, "sha256")

    def _with_signature(self, text: str) -> str:
        return f"{text}.{_base64(hmac.digest(self._key, text.encode(), 'sha256'))}"

    def _verify(self, token: str) -> Caller:
        # Nothing is parsed before the signature matches, and the header never picks the algorithm.
        signed = token.rpartition(".")[0]
        if not (token.isascii() and hmac.compare_digest(token, self._with_signature(signed))):
            raise Unauthenticated(
                "This server did not issue that token; use the one in the `token` file of its"
                " home, or one from `shiftboss token create`.",
                reason="TOKEN_INVALID",
            )
        claims = _claims_of(token)
        restored = None if claims["role"] in _ROLES_WITHOUT_EPOCH else self._restored
        if restored and claims.get("epoch") != restored.epoch:
            restored.check(claims["jti"])
        return Caller(claims["jti"], claims["role"], claims["sub"])


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _claims_of(token: str) -> Any:
    _, claims, _ = token.split(".")
    return json.loads(base64.urlsafe_b64decode(f"{claims}=="))  # Surplus padding is ignored.
