"""Answers an agent's permission requests from the policy, or else by asking the scheduler."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence

from acp import schema

from shiftboss.scheduler.v1.approval_pb2 import Approval
from shiftboss_runner.agents.policy import Policy, Ruling
from shiftboss_runner.agents.requests import Request
from shiftboss_runner.agents.turn import Turn

_CANCELLED = {"outcome": "cancelled"}


class Permissions:
    def __init__(self, policy: Policy, ask: Callable[[Approval], Awaitable[bool]]) -> None:
        self.policy = policy
        self._ask = ask
        self._pending: set[asyncio.Future[bool]] = set()

    async def answer(
        self, turn: Turn, request: Request, options: Sequence[schema.PermissionOption]
    ) -> Mapping[str, str]:
        """Return the protocol's outcome for a request, and record the decision in the turn."""
        if turn.cancelled:
            return _CANCELLED
        ruling = self.policy.rule(request)
        granted: bool | None = ruling is Ruling.GRANT
        if ruling is Ruling.DENY:
            turn.submitted_plan = turn.plan_in(request) or turn.submitted_plan
            turn.change_denied = True
        elif ruling is Ruling.ASK:
            turn.unanswered.add(request.id)
            granted = await self._unless_withdrawn(request.approval())
            if granted is None:
                return _CANCELLED
            turn.unanswered.discard(request.id)
            turn.denied |= not granted
        if granted:
            self.policy = self.policy.after_granting(request)
        else:
            turn.refused.add(request.id)
        # "Always" can write a lasting rule into the user's own settings.
        for kind in ("allow_once", "allow_always") if granted else ("reject_once",):
            for option in options:
                if option.kind == kind:
                    return {"outcome": "selected", "optionId": option.option_id}
        return _CANCELLED

    def withdraw(self) -> None:
        """Stop asking, and answer each open request as cancelled."""
        for asking in self._pending:
            asking.cancel()

    async def _unless_withdrawn(self, approval: Approval) -> bool | None:
        asking = asyncio.ensure_future(self._ask(approval))
        self._pending.add(asking)
        try:
            await asyncio.wait([asking])
        finally:
            self._pending.remove(asking)
            asking.cancel()  # The agent may have withdrawn its request.
        return None if asking.cancelled() else asking.result()
