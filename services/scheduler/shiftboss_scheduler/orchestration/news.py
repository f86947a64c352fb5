"""An orchestrator's pending news, limited in size however much has happened."""

import json
from dataclasses import asdict, dataclass, field

from shiftboss.load.v1.load_pb2 import Alert
from shiftboss.scheduler.v1 import pause_pb2, scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import TaskEvent
from shiftboss_common.contracts.task_states import awaits_verdict, is_auxiliary
from shiftboss_common.text.quoting import NOTICE, as_data
from shiftboss_scheduler.decide.holds import ACTORS
from shiftboss_scheduler.orchestration import wording

KINDS = (
    scheduler_pb2.TASK_EVENT_KIND_STARTED,
    scheduler_pb2.TASK_EVENT_KIND_ENDED,
    scheduler_pb2.TASK_EVENT_KIND_REVIEWED,
    scheduler_pb2.TASK_EVENT_KIND_ASKED,
    scheduler_pb2.TASK_EVENT_KIND_PAUSED,
)
_ROOM_CHARACTERS = 12_000
_DETAIL_CHARACTERS = 500
_IDS_KEPT = 50
_ALERT = "load alerts"
_CAP = "lifts of your cap"
# When the news is too long, lines are dropped in this order.
_TOPICS = ("started", "cancelled", "paused", "finished", _ALERT, "failed", "in need of input", _CAP)


@dataclass
class News:
    lines: list[tuple[str, str, str]] = field(default_factory=list)  # Topic, task and text.
    # For each topic, the number of dropped lines, and the first ids of their tasks.
    left_out: dict[str, tuple[int, list[str]]] = field(default_factory=dict)
    capped: bool = False  # The orchestrator was at its cap on starts at the last check.

    @classmethod
    def load(cls, stored: str) -> "News":
        return cls(**json.loads(stored or "{}"))

    def dump(self) -> str:
        return json.dumps(asdict(self)) if self.lines or self.capped else ""

    def add_event(self, event: TaskEvent) -> None:
        if told := _told(event):
            (topic, text), task = told, event.task
            self._add(topic, task.id, f"- {wording.named(task.id, task.title)} {text}")

    def add_alert(self, alert: Alert) -> None:
        self._add(_ALERT, "", f"- Load alert: {as_data(alert.text, _DETAIL_CHARACTERS)}")

    def note_cap(self, capped: bool) -> None:
        """Add a line when the cap on starts has room again, and drop it if the cap is hit again."""
        if capped:
            self.lines = [line for line in self.lines if line[0] != _CAP]
        elif self.capped:
            self._add(_CAP, "", "- Your cap on starts has room again.")
        self.capped = capped

    @property
    def text(self) -> str:
        lines = [text for *_, text in self.lines]
        for topic, (count, ids) in self.left_out.items():
            which = f": tasks {', '.join(ids)}{' and others' * (count > len(ids))}" if ids else ""
            lines.append(f"- And {count:,} more {topic}{which}.")
        return "\n".join([f"News of your workspace, oldest first. {NOTICE}", "", *lines])

    def _add(self, topic: str, id: str, text: str) -> None:
        self.lines.append((topic, id, text))
        while sum(len(text) + 1 for *_, text in self.lines) > _ROOM_CHARACTERS:
            least = min(self.lines, key=lambda line: _TOPICS.index(line[0]))
            self.lines.remove(least)
            topic, id, _ = least
            count, ids = self.left_out.get(topic, (0, []))
            self.left_out[topic] = count + 1, [*ids, id][:_IDS_KEPT] if id else ids


def _told(event: TaskEvent) -> tuple[str, str] | None:
    """Return an event's topic and text, or None if it is not news.

    The orchestrator's own pauses and cancels are not news.
    """
    task = event.task
    if task.orchestrator or is_auxiliary(task) or awaits_verdict(task):
        return None
    if event.kind == scheduler_pb2.TASK_EVENT_KIND_STARTED:
        # Later runs come with each resume, each message and each try at a usage limit.
        return ("started", "started.") if task.run_count == 1 else None
    if event.kind == scheduler_pb2.TASK_EVENT_KIND_ASKED:
        return "in need of input", wording.asks(task, _DETAIL_CHARACTERS)
    if event.kind == scheduler_pb2.TASK_EVENT_KIND_PAUSED:
        if task.pause.actor == pause_pb2.ACTOR_ORCHESTRATOR:
            return None
        why = f": {as_data(task.pause.reason, _DETAIL_CHARACTERS)}" if task.pause.reason else "."
        return "paused", f"was paused by {ACTORS[task.pause.actor]}{why}"
    if task.state == task_pb2.TASK_STATE_SUCCEEDED:
        return "finished", wording.finished(task, _DETAIL_CHARACTERS)
    if task.state == task_pb2.TASK_STATE_FAILED:
        return "failed", wording.failed(task, _DETAIL_CHARACTERS)
    if task.canceller == pause_pb2.ACTOR_ORCHESTRATOR:
        return None
    return "cancelled", f"was cancelled: {as_data(task.end_reason, _DETAIL_CHARACTERS)}"
