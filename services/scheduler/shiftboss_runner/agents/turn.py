"""The state of one turn, gathered from the agent's updates, which decides the turn's outcome."""

import asyncio
import re
from dataclasses import dataclass, field
from typing import Any

from shiftboss.internal.runner.v1.runner_pb2 import RunReport
from shiftboss_runner.agents.failures import FailureClassifier
from shiftboss_runner.agents.requests import Request

_MAX_TEXT_CHARACTERS = 200_000
_OPEN_CALLS_KEPT = 100
_CALL_FIELDS = ("toolCallId", "kind", "name", "title", "rawInput", "content", "locations", "_meta")
_GEMINI_RETRIES = ("[Retry ", "_[Stream interrupted")
_GEMINI_PLAN = "Requesting plan approval for: "
_CODEX_GIVES_UP = "exceeded retry limit, last status: "
# The prefixes of status notices that Codex, Claude and Gemini send outside any message.
_NOTICE = re.compile(r"(Config w|W)arning: |\*\*[^*\n]+\*\*|\*Context compacted|\[MODE_UPDATE\]")


@dataclass
class Turn:
    answered: bool = False
    # The first text that is not a notice. It does not prove that the model answered, since errors
    # arrive as text too.
    first_text: str = ""
    spoke: asyncio.Event = field(default_factory=asyncio.Event)
    last_text: str = ""  # The agent's last message.
    text_is_latest: bool = False  # Whether no tool call has followed that message.
    gave_up: bool = False  # Codex hit an error, after which it ends its turn as if all were well.
    empty: bool = False  # Whether the agent reported zero output tokens.
    silent_error: str = ""  # An error that the agent only logs, and waits out.
    announced_reset: float | None = None
    cancelled: bool = False
    denied: bool = False
    change_denied: bool = False
    submitted_plan: str | None = None  # The plan that the agent submitted.
    unanswered: set[str] = field(default_factory=set)  # The ids of tool calls.
    refused: set[str] = field(default_factory=set)
    ended_early: bool = False  # Set when the turn ends.
    plan: str = ""  # Set when the turn ends.
    _message_id: object = None
    _last_written: tuple[str, str] = ("", "")
    _calls: dict[str, dict[str, Any]] = field(default_factory=dict)

    def take(self, update: object) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}, **rest}:
                goes_on = self.text_is_latest and rest.get("messageId") == self._message_id
                self.last_text = ((self.last_text if goes_on else "") + text)[:_MAX_TEXT_CHARACTERS]
                self._message_id, self.text_is_latest = rest.get("messageId"), True
                self._note_first_text(text)
            case {"sessionUpdate": "agent_thought_chunk", "content": {"text": str(text)}}:
                self.answered |= not text.startswith(_GEMINI_RETRIES)
            case {"sessionUpdate": "plan"}:
                self.answered = True
            case {"sessionUpdate": "tool_call" | "tool_call_update", **report}:
                self.take_call(report)
            case {"_meta": {"codex": {"threadStatus": {"type": "systemError"}}}}:
                if not self.gave_up:  # The error follows.
                    self.gave_up, self.text_is_latest, self.last_text = True, False, ""
            case {"_meta": {"_claude/rateLimit": {"status": "rejected", "resetsAt": when}}}:
                self.announced_reset = when if isinstance(when, int | float) else None

    def take_call(self, report: dict[Any, Any]) -> dict[str, Any]:
        """Merge an update into its tool call, and return that. A request may have only an id."""
        id = str(report.get("toolCallId"))
        is_new = report.get("title") and id not in self._calls
        call = self._calls.setdefault(id, {})
        call |= {name: report[name] for name in _CALL_FIELDS if report.get(name)}
        # Agents compact their context by themselves, and report that as a "think" call.
        if is_new and call.get("kind") != "think":
            self.answered, self.text_is_latest = True, False
        match report:
            case {"content": [{"type": "diff", "path": str(path), "newText": str(text)}]}:
                self._last_written = (path, text[:_MAX_TEXT_CHARACTERS])
        if report.get("status") in ("completed", "failed"):
            del self._calls[id]
        elif len(self._calls) > _OPEN_CALLS_KEPT:
            del self._calls[next(iter(self._calls))]
        return call

    def ending(
        self, stop_reason: str, classifier: FailureClassifier, *, planning: bool
    ) -> RunReport | None:
        """Return the run's final report if this turn ends the run, or else None."""
        if self.silent_error:
            return classifier.classify_message("failed", self.silent_error)
        if self.submitted_plan:
            self.plan = self.submitted_plan
            return None
        if self.gave_up:
            return classifier.classify_message("gave up", self.last_text)
        as_told = stop_reason == "cancelled" and (self.cancelled or self.denied)
        # OpenCode ends its turn as usual if it is cancelled while it waits for the model.
        if as_told or (self.cancelled and self.empty):
            self.ended_early = True
            self.count_text_as_answer()
            return None
        if stop_reason == "end_turn" and self.empty and not (self.answered or self.last_text):
            return classifier.classify_message("got no answer from its model", "")
        ending = classifier.classify_stop(
            stop_reason, self.last_text if self.text_is_latest else ""
        )
        self.answered |= not ending or stop_reason == "refusal"
        if planning and not ending:
            self.plan = self.last_text
        return ending

    def count_text_as_answer(self) -> None:
        self.answered |= bool(self.first_text) and not self.gave_up

    def _note_first_text(self, text: str) -> None:
        is_notice = self._message_id is None and _NOTICE.match(text)
        if not (self.first_text or is_notice) and text.strip():
            self.first_text = text[:_MAX_TEXT_CHARACTERS]
            self.gave_up |= not self.answered and text.startswith(_CODEX_GIVES_UP)
            self.spoke.set()

    def plan_in(self, request: Request) -> str | None:
        """Return the plan if the request asks to stop planning and start work, or else None."""
        if request.kind == "switch_mode":
            return str(request.input.get("plan") or request.text or self.last_text)
        if request.kind == "other" and request.title.startswith(_GEMINI_PLAN):
            path, text = self._last_written
            return text if request.title == _GEMINI_PLAN + path else self.last_text
        return None
