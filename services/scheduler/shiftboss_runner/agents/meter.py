"""Adds up the tokens and the cost that an agent reports."""

import math
from collections.abc import Mapping
from typing import Any

from acp import schema

from shiftboss.internal.runner.v1.runner_pb2 import Handover
from shiftboss.scheduler.v1.task_pb2 import Usage

ROUNDING_USD = 1e-9
_MOST_TOKENS = 1 << 48
_MOST_USD = 1e9
_CLAUDE_TOTAL = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_CLAUDE_TURN = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Meter:
    """The figures of one run. Input includes cached tokens, and output includes thinking."""

    def __init__(self) -> None:
        self._reported = Usage()
        self._recorded = Usage()
        self._counts_results = False
        # The running totals of the conversation. They are None while they are unknown.
        self.conversation_cost_usd: float | None = None
        self.conversation_tokens: Usage | None = None

    @property
    def usage(self) -> Usage:
        usage = Usage()
        usage.CopyFrom(self._reported)
        for field, value in self._recorded.ListFields():
            setattr(usage, field.name, max(value, getattr(usage, field.name)))
        return usage

    def continue_from(self, handover: Handover) -> None:
        self.conversation_cost_usd = handover.conversation_cost_usd
        if handover.HasField("conversation_tokens"):
            self.conversation_tokens = handover.conversation_tokens

    def begin_conversation(self) -> None:
        self._reported.context_tokens = 0
        self.conversation_tokens = Usage()
        if self.conversation_cost_usd is not None:
            self.conversation_cost_usd = 0

    def take_update(self, update: schema.UsageUpdate, *, is_live: bool) -> None:
        # OpenCode reports an empty context after a turn that failed.
        self._reported.context_tokens = _tokens(update.used) or self._reported.context_tokens
        cost = update.cost
        if not (cost and cost.currency == "USD" and math.isfinite(cost.amount)):
            return
        # The cost is a running total, which Claude and OpenCode keep when they load a conversation.
        # A lower total means that the count has restarted.
        total, before = min(max(cost.amount, 0), _MOST_USD), self.conversation_cost_usd or 0
        if is_live:
            restarted = total < before - ROUNDING_USD
            self._reported.cost_usd += total if restarted else max(total - before, 0)
        self.conversation_cost_usd = total

    def take_turn(self, answer: Mapping[str, object], like: str) -> int | None:
        """Add the usage in a prompt's response. Return its output tokens, or None if unreported.

        Agents send `usage`, but the field is not a stable part of the protocol and the `acp`
        package lacks it, so it is read from the raw JSON.
        """
        match answer:
            case {"usage": {"inputTokens": int(read), "outputTokens": int(written), **rest}}:
                cached = _sum(rest, "cachedReadTokens", "cachedWriteTokens")
                thought = _sum(rest, "thoughtTokens")
                # Agents differ in which of these they list beside the two counts, and which within.
                # The total tells, except Gemini's, which leaves out the thinking.
                beside = _sum(rest, "totalTokens") - read - written
                if like == "gemini" or beside == thought != cached:
                    cached = 0
                elif beside == 0:
                    cached = thought = 0
                elif beside != cached + thought:
                    thought = 0
                if not self._counts_results:
                    self._add(read + cached, written + thought)
                return _tokens(written)
        return None

    def take_claude_result(self, result: Mapping[object, object]) -> None:
        """Count a turn by Claude's own record of it.

        The response to a prompt leaves out subagents and compaction, and an error has no figures.
        """
        models, turn = result.get("modelUsage"), result.get("usage")
        if not isinstance(models, dict):
            return
        total = Usage(
            input_tokens=_tokens(sum(_sum(one, *_CLAUDE_TOTAL) for one in models.values())),
            output_tokens=_tokens(sum(_sum(one, "outputTokens") for one in models.values())),
        )
        before = total if self.conversation_tokens is None else self.conversation_tokens
        if total.input_tokens < before.input_tokens:  # The count has restarted.
            before = Usage()
        self._add(
            max(total.input_tokens - before.input_tokens, _sum(turn, *_CLAUDE_TURN)),
            max(total.output_tokens - before.output_tokens, _sum(turn, "output_tokens")),
        )
        self._counts_results = True
        if models:  # A result that no model had a part in says nothing of the total.
            self.conversation_tokens = total

    def take_recorded(self, read: float, written: float, cost: float, running: float) -> None:
        """Take the run's totals from the agent's own files, where they exceed what it reported.

        `running` is the cost of the conversation so far.
        """
        if all(map(math.isfinite, (read, written, cost, running))):
            # A turn that is stopped sends no cost, and the next run must not count it again.
            self.conversation_cost_usd = max(
                self.conversation_cost_usd or 0, min(running, _MOST_USD)
            )
            seen = self._recorded
            seen.input_tokens = max(seen.input_tokens, _tokens(int(read)))
            seen.output_tokens = max(seen.output_tokens, _tokens(int(written)))
            if cost > seen.cost_usd:
                seen.cost_usd = min(cost, _MOST_USD)

    def _add(self, read: int, written: int) -> None:
        self._reported.input_tokens += _tokens(read)
        self._reported.output_tokens += _tokens(written)


def for_claude(meta: dict[str, Any], remaining_usd: float | None) -> dict[str, Any]:
    """Have the `_meta` that opens a conversation ask Claude for its figures, and to keep a limit.

    Claude reports a cost only when a turn ends, so only it can stop one in time. It counts from
    the opening, whatever the conversation had cost before.
    """
    if not (own := meta.get("claudeCode")):
        return meta
    limit = {} if remaining_usd is None else {"maxBudgetUsd": remaining_usd}
    wanted = [{"type": "result"}, {"type": "rate_limit_event"}]
    options = own["options"] | limit
    return meta | {"claudeCode": own | {"options": options, "emitRawSDKMessages": wanted}}


def _sum(counts: object, *keys: str) -> int:
    found = (counts.get(key) for key in keys) if isinstance(counts, dict) else ()
    return sum(_tokens(count) for count in found if isinstance(count, int))


def _tokens(count: int) -> int:
    return min(max(count, 0), _MOST_TOKENS)
