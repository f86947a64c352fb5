"""Formats a trial's history as a report."""

import textwrap
from collections import Counter

from tests.chaos.rules import RULES

_SHOWN = 5


def summary(history):
    """Summarise how much really happened, since a trial in which little happened proves little."""
    terms = history.all("terms")[0]
    faults = Counter(fault.name for fault in history.all("fault"))
    faults -= Counter(miss.name for miss in history.all("miss"))
    seconds = max(record.second for record in (terms, *history.all("left")))
    heard = Counter()
    for message in history.all("heard"):
        if not message.watch.endswith("anew"):
            name = "items" if message.watch.startswith("task-") else message.watch
            heard[name] += len(message.entries)
    checked = {
        "items": sum(len(conversation.items) for conversation in history.all("conversation")),
        "searches": len(history.all("search")),
        "deeds": len(history.all("deed")),
    }
    counts = {
        "Faults": faults,
        "Acknowledged": Counter(change.operation for change in history.all("acknowledged")),
        "Tasks": Counter(task.state for task in history.all("task")),
        "Merges": Counter(
            task.refusal or task.merge
            for task in history.all("task")
            if task.merge_reason or task.merge == "landed"
        ),
        "Watched": heard,
        "Checked": checked,
    }
    head = f"{terms.layout}, seed {terms.seed}: {faults.total()} faults in {seconds:.0f} s"
    return "\n".join([head, *(_row(label, counted) for label, counted in counts.items())])


def _row(label, counted):
    # No-break spaces keep each count with its name.
    cells = [f"{count:,} {name}".replace(" ", "\xa0") for name, count in sorted(counted.items())]
    indents = {"initial_indent": f"  {label:<14}", "subsequent_indent": " " * 16}
    return textwrap.fill(", ".join(cells) or "none", 100, **indents).replace("\xa0", " ")


def verdict(broken):
    lines = [] if broken else [f"  All {len(RULES)} rules hold."]
    for rule, findings in broken.items():
        lines.append(f"  BROKEN: {rule} ({len(findings)})")
        lines += (textwrap.indent(finding, "    ") for finding in findings[:_SHOWN])
    return "\n".join(lines)
