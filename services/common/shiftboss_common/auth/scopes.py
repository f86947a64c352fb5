"""Restricts an orchestrator to its workspace.

A service without an `Authorizer` refuses every call from an orchestrator.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from shiftboss_common.auth.tokens import Caller
from shiftboss_common.errors import PermissionDenied, Unauthenticated
from shiftboss_common.text.plain import one_line

# Called with the caller, the method's name and the request before each call of an orchestrator is
# served. It raises to refuse the call, and may edit the request to restrict it to the workspace.
Authorizer = Callable[[Caller, str, Any], Awaitable[None]]


def check_token(caller: Caller, good_token_id: str) -> None:
    if not good_token_id or caller.token_id != good_token_id:
        raise Unauthenticated(
            "That token is void, since its orchestrator was stopped;"
            " `shiftboss orchestrator start` starts one with a new token.",
            reason="TOKEN_REVOKED",
        )


def own_workspace(caller: Caller, asked: str) -> str:
    """Return the orchestrator's workspace. Raise if the request asks for another."""
    if asked not in ("", caller.subject):
        raise outside(caller, f'Workspace "{one_line(asked, 70)}"')
    return caller.subject


def outside(caller: Caller, what: str) -> PermissionDenied:
    return PermissionDenied(
        f"{what} is outside the orchestrator's workspace, {caller.subject}; ask a person.",
        reason="OUTSIDE_WORKSPACE",
    )


def unwatched(method: str) -> PermissionDenied:
    return PermissionDenied(
        f"An orchestrator may not call {method}; ask a person.", reason="ROLE_NOT_ALLOWED"
    )
