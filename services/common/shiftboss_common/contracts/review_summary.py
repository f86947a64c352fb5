"""Words the summary of a review, for the command line and for notifications."""

from shiftboss.scheduler.v1.review_pb2 import ReviewSummary
from shiftboss_common.text.plain import listing
from shiftboss_common.text.units import dollars
from shiftboss_common.times import from_timestamp

_IDS_NAMED = 10


def summary_lines(summary: ReviewSummary) -> list[str]:
    """Return a few lines that quote no task, so that they can leave the machine."""
    counts = {
        "ready": summary.ready_count,
        f"need{'s' * (summary.needs_a_look_count == 1)} a look": summary.needs_a_look_count,
        "in progress": summary.in_progress_count,
        "stuck": summary.stuck_count,
        "running or queued": summary.unfinished_count,
    }
    left = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    causes: dict[str, list[str]] = {}
    for one in summary.stuck_tasks:
        causes.setdefault(one.cause, []).append(one.task)
    stuck = "; ".join(f"{cause} ({_ids(ids, len(ids))})" for cause, ids in causes.items())
    lines = [_past(summary), f"Now: {left or 'nothing is left'}.", stuck and f"Stuck: {stuck}."]
    return list(filter(None, lines))


def _past(summary: ReviewSummary) -> str:
    since, usage = from_timestamp(summary.since_time).astimezone(), summary.usage
    when = f"Since {since:%a %d %b %H:%M}" if summary.HasField("since_time") else "So far"
    landed = "nothing landed"
    if count := summary.landed_count:
        landed = f"{count:,} landed ({_ids(list(summary.landed_tasks), count)})"
    spent = [dollars(usage.cost_usd)] if usage.HasField("cost_usd") else []
    if tokens := usage.input_tokens + usage.output_tokens:
        spent.append(f"{tokens:,} tokens")
    return f"{when}: {landed}{f', and agents used {listing(spent)}' * bool(spent)}."


def _ids(ids: list[str], count: int) -> str:
    return ", ".join(ids[:_IDS_NAMED]) + f" and {count - _IDS_NAMED:,} more" * (count > _IDS_NAMED)
