"""Formats token counts and costs."""

from collections.abc import Iterable

from shiftboss.scheduler.v1.agents_pb2 import DailyUsage
from shiftboss.scheduler.v1.task_pb2 import Usage
from shiftboss_common.text.units import dollars


def cost_of(*usages: Usage | DailyUsage) -> str:
    """Return the sum of the reported costs, or "" if there are none: unknown is not 0."""
    costs = [usage.cost_usd for usage in usages if usage.HasField("cost_usd")]
    return dollars(sum(costs)) if costs else ""


def totals(usages: Iterable[Usage | DailyUsage]) -> list[str]:
    """Return the cells for tokens in, tokens out and cost."""
    found = list(usages)
    sent, written = sum(u.input_tokens for u in found), sum(u.output_tokens for u in found)
    return [f"{sent:,}", f"{written:,}", cost_of(*found) or "-"]
