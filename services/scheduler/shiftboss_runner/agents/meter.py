"""Adds up the tokens and the cost that an agent reports."""

import math
from collections.abc import Mapping

from acp import schema

from shiftboss.scheduler.v1.task_pb2 import Usage

_MOST_TOKENS = 1 << 48
_MOST_USD = 1e9
_CACHED = ("cachedReadTokens", "cachedWriteTokens")


class Meter:
    def __init__(self) -> None:
        self.usage = Usage()
        self.conversation_cost_usd: float | None = None

    def begin_conversation(self) -> None:
        self.usage.context_tokens = 0
        if self.conversation_cost_usd is not None:
            self.conversation_cost_usd = 0

    def take_update(self, update: schema.UsageUpdate, *, is_live: bool) -> None:
        # OpenCode reports an empty context after a turn that failed.
        self.usage.context_tokens = _tokens(update.used) or self.usage.context_tokens
        cost = update.cost
        if not (cost and cost.currency == "USD" and math.isfinite(cost.amount)):
            return
        # The cost is a running total, which Claude and OpenCode keep when they load a conversation.
        # A lower total means that the count has restarted.
        total, before = min(max(cost.amount, 0), _MOST_USD), self.conversation_cost_usd or 0
        if is_live:
            self.usage.cost_usd += total - before if total >= before else total
        self.conversation_cost_usd = total

    def take_turn(self, answer: Mapping[str, object]) -> int | None:
        """Add the usage in a prompt's response. Return its output tokens, or None if unreported.

        Agents send `usage`, but the field is not a stable part of the protocol and the `acp`
        package lacks it, so it is read from the raw JSON.
        """
        match answer:
            case {"usage": {"inputTokens": int(read), "outputTokens": int(written), **rest}}:
                # Gemini includes cached tokens in the input count; the others list them separately.
                if rest.get("totalTokens") != read + written:
                    read += sum(n for key in _CACHED if isinstance(n := rest.get(key), int))
                self.usage.input_tokens += _tokens(read)
                self.usage.output_tokens += _tokens(written)
                return _tokens(written)
        return None


def _tokens(count: int) -> int:
    return min(max(count, 0), _MOST_TOKENS)
