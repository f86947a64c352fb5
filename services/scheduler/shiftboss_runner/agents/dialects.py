"""Translates what some agents send into what the others do, so that one reading fits all."""

import re
from typing import Any

from acp import RequestError

_INTERNAL_ERROR = -32603
_HTTP_STATUS = re.compile(r"(?:^|Last error: )([45][0-9]{2}) ")
_TOKENS = ("inputTokens", "outputTokens", "totalTokens", "cachedReadTokens", "cachedWriteTokens")

Tokens = dict[str, int]


class Dialect:
    """That of an agent that needs no translation."""

    def request(self, method: str) -> None:
        """Note a request before it is sent."""

    def keeps(self, update: object) -> bool:
        """Note an update, and return whether to pass it on."""
        return True

    def answer(self, answer: dict[str, Any]) -> dict[str, Any]:
        """Return the answer to a prompt, or raise the error that ended the turn."""
        return answer


class _Qwen(Dialect):
    """Qwen Code reports tokens with each model call, and `end_turn` when it stops at a denial."""

    def __init__(self) -> None:
        self._tokens: Tokens = {}
        self._stopped = False

    def request(self, method: str) -> None:
        if method == "session/prompt":
            self._tokens, self._stopped = {}, False

    def keeps(self, update: object) -> bool:
        match update:
            case {"content": {"text": ""}, "_meta": {"usage": dict(usage)}}:
                self._tokens = {k: self._tokens.get(k, 0) + n for k, n in _tokens_in(usage).items()}
                self._stopped = False
                return False
            case {"status": "failed", "content": [{"content": {"text": str(text)}}]}:
                self._stopped |= text.endswith('" was canceled by the user.')
        return True

    def answer(self, answer: dict[str, Any]) -> dict[str, Any]:
        usage = {"usage": self._tokens} if self._tokens else {}
        return usage | answer | ({"stopReason": "cancelled"} if self._stopped else {})


class _RunningTotals(Dialect):
    """The tokens in each answer are those of the conversation so far."""

    def __init__(self) -> None:
        self._counted: Tokens = {}

    def request(self, method: str) -> None:
        if method in ("session/new", "session/load"):
            self._counted = {}

    def answer(self, answer: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(answer.get("usage"), dict):
            return answer
        before, self._counted = self._counted, _tokens_in(answer["usage"])
        return answer | {"usage": {k: n - before.get(k, 0) for k, n in self._counted.items()}}


class _Vibe(_RunningTotals):
    """Mistral Vibe keeps its totals when it loads a conversation, and reports them then."""

    def __init__(self) -> None:
        super().__init__()
        self._has_prompted = False

    def request(self, method: str) -> None:
        super().request(method)
        self._has_prompted |= method == "session/prompt"

    def keeps(self, update: object) -> bool:
        match update:
            case {"_meta": {"promptTokens": int(read), "completionTokens": int(written), **rest}}:
                if not self._has_prompted:
                    usage = {"inputTokens": read, "outputTokens": written}
                    usage |= {"totalTokens": read + written}
                    self._counted = _tokens_in(
                        usage | {"cachedReadTokens": rest.get("cachedTokens")}
                    )
        return True


class _Copilot(_RunningTotals):
    """Copilot sends notices and errors as its model's text, and then `end_turn`.

    Each comes whole in one chunk, while a model's text comes a few words at a time.
    """

    def __init__(self) -> None:
        super().__init__()
        self._last_chunk = ""  # Unless a tool call has followed it.
        self._in_message = False

    def request(self, method: str) -> None:
        super().request(method)
        if method == "session/prompt":
            self._last_chunk, self._in_message = "", False

    def keeps(self, update: object) -> bool:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self._last_chunk = text
                self._in_message |= not text.startswith(("Info: ", "Error: "))
                return self._in_message or text.startswith("Error: ")
            case {"sessionUpdate": "tool_call"}:
                self._last_chunk, self._in_message = "", False
        return True

    def answer(self, answer: dict[str, Any]) -> dict[str, Any]:
        if self._last_chunk.startswith("Error: "):
            text = self._last_chunk.removeprefix("Error: ")
            status = _HTTP_STATUS.search(text)  # It becomes the error's code, as Gemini's does.
            raise RequestError(int(status[1]) if status else _INTERNAL_ERROR, text)
        stopped = self._last_chunk == "Info: Operation cancelled by user"
        return super().answer(answer) | ({"stopReason": "cancelled"} if stopped else {})


def of(like: str) -> Dialect:
    return {"qwen": _Qwen, "vibe": _Vibe, "copilot": _Copilot}.get(like, Dialect)()


def _tokens_in(usage: dict[Any, Any]) -> Tokens:
    return {key: count if isinstance(count := usage.get(key), int) else 0 for key in _TOKENS}
