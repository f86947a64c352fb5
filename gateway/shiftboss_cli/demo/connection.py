"""A minimal agent side of the Agent Client Protocol, for the stand-in agent.

The protocol's library takes a second to import, and the demo starts ten agents at once.
"""

import json
import os
import queue
import sys
import threading
import uuid
from collections.abc import Iterator
from typing import Any

Message = dict[str, Any]

_OPTIONS = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "reject", "name": "Reject", "kind": "reject_once"},
]


class Cancelled(Exception):
    """The client cancelled the turn."""


class AcpConnection:
    def __init__(self) -> None:
        self.session = ""
        self._cancelled = threading.Event()
        self._requests: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[Message] = queue.SimpleQueue()

    def requests(self) -> Iterator[Message]:
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            yield self._requests.get()

    def send(self, **message: object) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)

    def update(self, name: str, /, **fields: object) -> None:
        update = {"sessionUpdate": name, **fields}
        self.send(method="session/update", params={"sessionId": self.session, "update": update})

    def permitted(self, call: Message) -> bool:
        params = {"sessionId": self.session, "toolCall": call, "options": _OPTIONS}
        self.send(id=str(uuid.uuid4()), method="session/request_permission", params=params)
        outcome = self._answers.get().get("result", {}).get("outcome", {})
        if outcome.get("outcome") != "selected":
            raise Cancelled
        return bool(outcome.get("optionId") == "allow")

    def pause(self, seconds: float) -> None:
        if self._cancelled.wait(seconds):
            raise Cancelled

    def _listen(self) -> None:
        for line in sys.stdin.buffer:
            message = json.loads(line)
            if message.get("method") == "session/cancel":
                self._cancelled.set()
            elif "method" not in message:
                self._answers.put(message)
            elif "id" in message:
                if message["method"] == "session/prompt":
                    # Clear on receipt, so that a cancel that follows at once is not lost.
                    self._cancelled.clear()
                self._requests.put(message)
        os._exit(0)
