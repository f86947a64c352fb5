"""The protocol's steering extension, which gives an agent a message in the middle of its turn.

The agent only queues such a message, and does not say when its model reads it. A cancel or a crash
in between drops it. So the receipt is worked out from the agent's updates, and failing that from
the history that it replays when the conversation is next loaded.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from enum import Enum, auto
from typing import Any

from acp import RequestError

from shiftboss.scheduler.v1.message_pb2 import QueuedMessage

_ANSWER_SECONDS = 10
# Otherwise an agent whose turn has just ended starts another, which no run looks after.
_ONLY_IN_A_TURN = {"steering": {"idleBehavior": "promptRequired"}}
_HEADING = re.compile(r"^Message \d+, sent at [\d:.]+ UTC, arrives while you work\.", re.MULTILINE)
_OUTPUT = ("agent_message_chunk", "agent_thought_chunk", "tool_call")


class Receipt(Enum):
    NOT_SENT = auto()
    UNKNOWN = auto()
    READ = auto()


def heading_of(message: QueuedMessage) -> str:
    """Return the sentence that identifies a message. With the time, no other text can forge it."""
    sent = f"{message.create_time.ToDatetime():%H:%M:%S.%f}"
    return f"Message {message.id}, sent at {sent} UTC, arrives while you work."


class Steering:
    def __init__(self, call: Callable[..., Awaitable[Any]]) -> None:
        self._call = call
        self._replayed: set[str] = set()  # The headings in the conversation's history.
        self._request: asyncio.Task[None] | None = None
        self._injected = False
        self._model_call_ended = False
        self._has_output = False
        self.receipt = Receipt.NOT_SENT  # That of the latest message.

    def in_history(self, message: QueuedMessage) -> bool:
        return heading_of(message) in self._replayed

    def forget_history(self) -> None:
        self._replayed.clear()

    def take(self, update: object) -> None:
        match update:
            case {"sessionUpdate": "user_message_chunk", "content": {"text": str(text)}}:
                self._replayed.update(_HEADING.findall(text))
            case {"sessionUpdate": "usage_update"} if self._injected:
                self._model_call_ended = True
            case {"sessionUpdate": kind} if self._injected and kind in _OUTPUT:
                self._has_output = True
                # Earlier output may be from the call to the model that was already under way.
                if self._model_call_ended:
                    self.receipt = Receipt.READ

    async def send(self, prompt: Sequence[object]) -> bool:
        """Return whether the agent has queued the message. Cancelling this leaves it under way."""
        self.receipt = Receipt.UNKNOWN
        self._request = asyncio.create_task(self._send(prompt))
        await asyncio.wait([self._request])
        return self._injected

    async def finish(self, *, turn_is_whole: bool = False) -> Receipt:
        """Return the latest message's receipt, and forget it."""
        if self._request:
            await self._request
        # An agent does not end its turn by itself while it has a message queued.
        receipt = Receipt.READ if turn_is_whole and self._has_output else self.receipt
        self._request, self.receipt = None, Receipt.NOT_SENT
        self._injected = self._model_call_ended = self._has_output = False
        return receipt

    async def _send(self, prompt: Sequence[object]) -> None:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                answer = await self._call("_session/steering", prompt=prompt, _meta=_ONLY_IN_A_TURN)
        except RequestError:
            self.receipt = Receipt.NOT_SENT
        except (TimeoutError, ConnectionError):
            return
        else:
            match answer:
                case {"outcome": "injected"}:
                    self._injected = True
                case {"outcome": "promptRequired" | "failed"}:
                    self.receipt = Receipt.NOT_SENT
