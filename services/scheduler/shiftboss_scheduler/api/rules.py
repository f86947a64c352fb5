"""The methods of WorkspaceService that concern standing rules."""

import contextlib
from collections.abc import AsyncIterator

from google.protobuf.empty_pb2 import Empty

from shiftboss.scheduler.v1 import rule_pb2 as pb
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.rpc import requests
from shiftboss_common.rpc.interceptor import Context
from shiftboss_scheduler.change.rules import MAX_RULES
from shiftboss_scheduler.operations.standing_rules import StandingRules


class RuleMethods:
    _standing_rules: StandingRules

    async def ListRules(
        self, request: pb.ListRulesRequest, context: Context
    ) -> pb.ListRulesResponse:
        size, scope = requests.page_size(request.page_size, default=MAX_RULES), request.id
        [past] = requests.read_page_token(request.page_token, [int], scope) or [0]
        found, revision = await self._standing_rules.standing(request.id)
        rest = [rule for rule in found if int(rule.id) > past]
        more = requests.write_page_token([int(rest[size - 1].id)], scope) if rest[size:] else ""
        return pb.ListRulesResponse(rules=rest[:size], next_page_token=more, revision=revision)

    async def WatchRules(
        self, request: pb.WatchRulesRequest, context: Context
    ) -> AsyncIterator[pb.WatchRulesResponse]:
        had = request.after_revision if request.HasField("after_revision") else None
        async with contextlib.aclosing(self._standing_rules.watch(request.id, had or 0)) as states:
            async for found, now in states:
                yield pb.WatchRulesResponse(rules=found, revision=now, unchanged=now == had)

    async def CreateRuleChallenge(
        self, request: pb.CreateRuleChallengeRequest, context: Context
    ) -> pb.RuleChallenge:
        if request.remove and (request.text or not request.rule):
            raise InvalidArgument("To remove a rule, give its id as rule, and no text.")
        text = None if request.remove else request.text
        return await self._standing_rules.challenge(
            request.id, request.rule or None, text, request.origin
        )

    async def CreateRule(self, request: pb.CreateRuleRequest, context: Context) -> pb.Rule:
        request_id = requests.request_id(request.request_id)
        return await self._standing_rules.add(
            request.id, request.text, request.assertion, request_id
        )

    async def UpdateRule(self, request: pb.UpdateRuleRequest, context: Context) -> pb.Rule:
        return await self._standing_rules.change(
            request.id, request.rule, request.text, request.assertion
        )

    async def DeleteRule(self, request: pb.DeleteRuleRequest, context: Context) -> Empty:
        await self._standing_rules.change(request.id, request.rule, None, request.assertion)
        return Empty()
