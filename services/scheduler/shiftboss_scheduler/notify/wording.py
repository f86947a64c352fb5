"""Composes a notification's text from notices, and encodes it in a target's format."""

import html
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from shiftboss.scheduler.v1.task_pb2 import TaskState
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.text.plain import enum_word, listing, one_line
from shiftboss_scheduler.notify.settings import SUMMARY, Format

if TYPE_CHECKING:
    from shiftboss_scheduler.notify.outbox import Notice

_MOST_ITEMS = 20
# Even at 4 bytes a character these stay under 4,096 bytes, past which ntfy makes an attachment.
_MOST_LINES = 8
_LINE_CHARACTERS = 110
_TITLES = {
    "needs_input": ("Task {taskId} needs input", "{count:,} requests need input"),
    "failed": ("Task {taskId} failed", "{count:,} tasks failed"),
    "finished": ("Task {taskId} finished", "{count:,} tasks finished"),
    "merge_refused": ("The merge of task {taskId} was refused", "{count:,} merges were refused"),
    "load_alert": ("{machine} is overloaded", "{count:,} load alerts"),
    "machine_lost": ("{machine} is lost", "{count:,} machines are lost"),
    "machine_crashing": ("{machine} keeps crashing", "{count:,} machines keep crashing"),
    "schedule_paused": ("Schedule {schedule} is paused", "{count:,} schedules are paused"),
}
# "succeeded", "failed" and "cancelled": the keys of the counts in a "queue empty" notice.
END_NAMES = {state: enum_word(TaskState, state) for state in ENDED}
_TALLY = {
    "succeeded": "succeeded",
    "failed": "failed",
    "cancelled": "cancelled",
    "needsInput": "in need of input",
    "paused": "paused",
    "waiting": "queued but held",
}


@dataclass(frozen=True)
class Notification:
    id: str
    event: str
    time: datetime
    title: str
    text: str
    count: int = 1
    items: Sequence[Mapping[str, Any]] = field(default_factory=list)
    link: str = ""

    def linked(self, dashboard: str) -> "Notification":
        """Add dashboard links: one for each item, and one to the only task or the overview."""
        if not dashboard:
            return self
        other = {SUMMARY: "/review", "schedule_paused": "/schedules"}.get(self.event, "/")
        pages = [f"/tasks/{item['taskId']}" if "taskId" in item else other for item in self.items]
        items = [
            {**item, "link": dashboard + page} for item, page in zip(self.items, pages, strict=True)
        ]
        page = pages[0] if len(set(pages)) == 1 and self.count == len(pages) else "/"
        return replace(self, items=items, link=dashboard + page)

    def encode(self, form: Format) -> tuple[bytes, str]:
        """Return the body and its media type."""
        message = f"{self.title}\n{self.text}" + (f"\n{self.link}" if self.link else "")
        if form == "text":
            return f"{message}\n".encode(), "text/plain; charset=utf-8"
        # Unescaped, an agent's "<!channel>" would ping everybody.
        slack = {"text": html.escape(message, quote=False), "mrkdwn": False, "unfurl_links": False}
        own = {
            "id": self.id,
            "event": self.event,
            "time": self.time.strftime("%Y-%m-%dT%H:%M:%SZ"),
            "title": self.title,
            "text": self.text,
            "link": self.link,
            "count": self.count,
            "items": self.items,
        }
        return f"{json.dumps(slack if form == 'slack' else own)}\n".encode(), "application/json"


def compose(id: str, notices: Sequence["Notice"]) -> Notification:
    """Combine notices of the same event into one notification."""
    event, time = notices[-1].event, notices[-1].time
    items = [notice.facts for notice in notices]
    if event == "queue_empty":
        tally = items[-1] | {how: sum(item[how] for item in items) for how in END_NAMES.values()}
        told = listing(f"{tally[key]:,} {label}" for key, label in _TALLY.items() if tally[key])
        text = f"{told}." if told else "Nothing is left."
        return Notification(id, event, time, "The queue is empty", text, items=[tally])
    if event == SUMMARY:
        return Notification(id, event, time, "Your review", items[-1]["detail"], items=items[-1:])
    count = sum(notice.occurrences for notice in notices)
    if count == 1:
        title, lines = _alone(event, items[0])
    else:
        title = _TITLES[event][1].format(count=count)
        lines = [one_line(_in_brief(item), _LINE_CHARACTERS) for item in items[:_MOST_LINES]]
        if count > len(lines):
            lines.append(f"and {count - len(lines):,} more")
    text = "\n".join(filter(None, lines))
    return Notification(id, event, time, title, text, count, items[:_MOST_ITEMS])


def _alone(event: str, item: Mapping[str, Any]) -> tuple[str, list[str]]:
    if "account" in item:
        then = f"Its tasks wait. After logging in, run: shiftboss account resume {item['account']}"
        return f"{item['agent']} is not logged in on {item['machine']}", [item["detail"], then]
    title, detail = _TITLES[event][0].format_map(item), item["detail"]
    if "approvalId" in item:
        return title, [item["taskTitle"], f"It asks: {detail}", f"shiftboss show {item['taskId']}"]
    return title, [item.get("taskTitle", ""), detail]


def _in_brief(item: Mapping[str, Any]) -> str:
    if "schedule" in item:
        return f"{item['schedule']}: {item['detail']}"
    if "process" in item:
        return f"{item['machine']}: {item['detail']}"
    if "taskId" not in item:
        return str(item["detail"])
    task = f"Task {item['taskId']}"
    if not item["detail"]:
        return f"{task}: {item['taskTitle']}"
    return f"{task} ({one_line(item['taskTitle'], 40)}): {item['detail']}"
