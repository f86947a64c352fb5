"""Decides who may make a call."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextvars import ContextVar

from shiftboss.access.v1 import roles_pb2
from shiftboss_common.auth.tokens import Caller, Signer
from shiftboss_common.errors import PermissionDenied, Unauthenticated
from shiftboss_common.text.plain import listing

# Raises unless a pod's token is still valid, which only the scheduler knows.
RunCheck = Callable[[Caller], Awaitable[None]]

_caller: ContextVar[Caller] = ContextVar("caller")


def current_caller() -> Caller:
    """Return who made the call that is being served."""
    return _caller.get()


class Guard:
    def __init__(self, signer: Signer) -> None:
        self.check_run: RunCheck | None = None  # If None, every pod's token is refused.
        self._signer = signer
        self._revoked: set[str] = set()
        self._calls: dict[asyncio.Task[object], str] = {}

    def admit(self, authorization: str, roles: Collection[int], method: str) -> Caller:
        """Return the caller that an `authorization` header names.

        Raise unless it has a role in `roles`.
        """
        scheme, _, token = authorization.strip().partition(" ")
        if scheme.lower() != "bearer" or not token:
            raise Unauthenticated(
                "This call needs a token; send `Authorization: Bearer TOKEN`, with the token"
                " from the `token` file in the server's home.",
                reason="TOKEN_MISSING",
            )
        caller = self._signer.verify(token.strip())
        if caller.token_id in self._revoked:
            raise _revoked()
        if caller.role not in roles:
            allowed = listing(map(_role_name, roles), "or")
            hint = f"it needs the role {allowed}" if roles else "no role may"
            raise PermissionDenied(
                f"A token with the role {_role_name(caller.role)} may not call {method}; {hint}.",
                reason="ROLE_NOT_ALLOWED",
            )
        _caller.set(caller)
        return caller

    async def verify_run(self, caller: Caller) -> None:
        """Raise unless a pod's token is still valid.

        A server that pods can reach runs every service, so the scheduler's check serves them all.
        """
        if self.check_run is None:
            raise run_token_expired(caller)
        await self.check_run(caller)

    @contextlib.contextmanager
    def until_revoked(self, caller: Caller) -> Iterator[None]:
        """End the enclosed call if the caller's token is revoked meanwhile."""
        if caller.token_id in self._revoked:
            raise _revoked()
        task = asyncio.current_task()
        assert task is not None
        self._calls[task] = caller.token_id
        try:
            yield
        except asyncio.CancelledError:
            if caller.token_id in self._revoked:
                task.uncancel()
                raise _revoked() from None
            raise
        finally:
            del self._calls[task]

    def revoke(self, token_ids: Iterable[str]) -> None:
        fresh = set(token_ids) - self._revoked
        self._revoked |= fresh
        for task, token_id in self._calls.items():
            if token_id in fresh:
                task.cancel()

    @property
    def revoked(self) -> frozenset[str]:
        return frozenset(self._revoked)


def run_token_expired(caller: Caller) -> Unauthenticated:
    return Unauthenticated(
        f"That token was for the run {caller.token_id}, which is over.", reason="TOKEN_REVOKED"
    )


def _revoked() -> Unauthenticated:
    return Unauthenticated(
        "That token was revoked; get a new one with `shiftboss token create`.",
        reason="TOKEN_REVOKED",
    )


def _role_name(role: int) -> str:
    names: dict[int, str] = {number: name for name, number in roles_pb2.Role.items()}
    return names.get(role, "unknown").removeprefix("ROLE_").lower()
