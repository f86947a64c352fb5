"""Standing rules, none of which changes until the access service has checked a passkey."""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from typing import TYPE_CHECKING

import grpc
from sqlalchemy import Connection

from shiftboss.internal.access.v1.challenges_pb2 import (
    CreateChallengeRequest,
    RedeemChallengeRequest,
)
from shiftboss.internal.access.v1.challenges_pb2_grpc import ChallengeServiceStub
from shiftboss.scheduler.v1.rule_pb2 import Rule, RuleChallenge
from shiftboss_common.errors import (
    FailedPrecondition,
    InvalidArgument,
    OutOfRange,
    PermissionDenied,
    Unavailable,
)
from shiftboss_common.loops import Signal, shielded
from shiftboss_common.rpc.links import Link
from shiftboss_scheduler.change.rules import Change, apply, validated_change
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.store import rules, workspaces

if TYPE_CHECKING:
    from shiftboss.internal.access.v1.challenges_pb2_grpc import ChallengeServiceAsyncStub

_CALL_SECONDS = 30
_VERDICTS = {
    grpc.StatusCode.PERMISSION_DENIED: (PermissionDenied, "ASSERTION_REFUSED"),
    grpc.StatusCode.FAILED_PRECONDITION: (FailedPrecondition, "PASSKEY_MISSING"),
    grpc.StatusCode.INVALID_ARGUMENT: (InvalidArgument, "ORIGIN_UNKNOWN"),
}


class StandingRules:
    def __init__(self, dispatcher: Dispatcher, access: Link | None) -> None:
        self._dispatcher = dispatcher
        self._access = access
        self._changed = Signal()

    async def standing(self, workspace: str) -> tuple[list[Rule], int]:
        """Return a workspace's rules, and their revision."""

        def read(db: Connection) -> tuple[list[Rule], int]:
            workspaces.get_workspace(db, workspace)
            return rules.of_workspace(db, workspace), rules.revision(db, workspace)

        return await self._dispatcher.database.read(read)

    async def watch(self, workspace: str, after: int) -> AsyncGenerator[tuple[list[Rule], int]]:
        """Yield the rules at once, and again after each change."""
        sent = None
        while True:
            changed = self._changed.next()
            found, revision = await self.standing(workspace)
            if not 0 <= after <= revision:
                raise OutOfRange(
                    f"Revision {after} is not one of these rules'; watch again without one.",
                    reason="REVISION_UNKNOWN",
                )
            if revision != sent:
                yield found, (sent := revision)
            await changed.wait()

    async def challenge(
        self, workspace: str, rule: str | None, text: str | None, origin: str
    ) -> RuleChallenge:
        change = await self._validated_change(workspace, rule, text)
        request = CreateChallengeRequest(purpose=change.purpose, origin=origin)
        with self._asking() as access:
            challenge = await access.CreateChallenge(request, timeout=_CALL_SECONDS)
        return RuleChallenge(
            options_json=challenge.options_json,
            expire_time=challenge.expire_time,
            origin=challenge.origin,
            text=change.after or "",
            previous_text=change.before or "",
        )

    async def add(self, workspace: str, text: str, assertion: str, request_id: str | None) -> Rule:
        read = self._dispatcher.database.read
        if request_id and (
            first := await read(lambda db: rules.made_by(db, workspace, request_id))
        ):
            return first
        return await self._make(
            await self._validated_change(workspace, None, text), assertion, request_id
        )

    async def change(self, workspace: str, rule: str, text: str | None, assertion: str) -> Rule:
        """Change a rule's text, or remove the rule if `text` is None."""
        return await self._make(
            await self._validated_change(workspace, rule, text), assertion, None
        )

    async def _validated_change(self, workspace: str, rule: str | None, text: str | None) -> Change:
        return await self._dispatcher.database.read(
            lambda db: validated_change(db, workspace, rule, text)
        )

    async def _make(self, change: Change, assertion: str, request_id: str | None) -> Rule:
        async def commit_and_tell() -> Rule:
            rule = await self._dispatcher.change(lambda tx: apply(tx, change, request_id))
            self._changed.fire()
            return rule

        request = RedeemChallengeRequest(purpose=change.purpose, assertion=assertion)
        with self._asking() as access:
            await access.RedeemChallenge(request, timeout=_CALL_SECONDS)
        # The write is committed even if the caller disconnects, so watchers must still be woken.
        return await shielded(commit_and_tell())

    @contextlib.contextmanager
    def _asking(self) -> Iterator["ChallengeServiceAsyncStub"]:
        away = Unavailable(
            "The access service, which checks passkeys, does not answer; start it with"
            " `shiftboss up -d`, and try again.",
            reason="SERVICE_DOWN",
        )
        if self._access is None:
            raise away
        try:
            yield ChallengeServiceStub(self._access.channel)
        except grpc.aio.AioRpcError as error:
            if error.code() not in _VERDICTS:
                raise away from error
            kind, reason = _VERDICTS[error.code()]
            raise kind(error.details() or "", reason=reason) from None
