"""Claude Code's `queue-operation` records, which can be the only copy of a message.

A message that is typed in mid-turn leaves the queue with the reason `absorbed_mid_turn`. Claude
Code usually also writes it as a `queued_command` attachment, just before or after that record.
"""

from shiftboss_chat.histories.formats import claude_content as content
from shiftboss_chat.histories.formats.thread import Thread, item_id
from shiftboss_chat.histories.formats.values import instant, string
from shiftboss_chat.histories.readers import Record


class Queue:
    def __init__(self, state: Record) -> None:
        # The time and text of each message whose attachment may yet follow.
        self._absorbed: list[tuple[int, str]] = [(t, text) for t, text in state.get("absorbed", ())]
        # Whether there has been an attachment since the model's last reply.
        self.has_attachment: bool = state.get("has_attachment", False)

    def state(self) -> Record:
        return {"absorbed": list(self._absorbed), "has_attachment": self.has_attachment}

    def read(self, record: Record) -> None:
        if record.get("reason") == "absorbed_mid_turn" and not self.has_attachment:
            self._absorbed.append((instant(record.get("timestamp")), string(record.get("content"))))

    def note_attachment(self) -> None:
        self._absorbed, self.has_attachment = [], True

    def put_earlier(self, thread: Thread) -> None:
        """Add the messages that the conversation has gone past without an attachment.

        The queue's records are written at once, and can overtake the conversation's own.
        """
        if self._absorbed and self._absorbed[-1][0] <= thread.time:
            self.put_all(thread)

    def put_all(self, thread: Thread) -> None:
        for index, (time, text) in enumerate(self._absorbed):
            content.put_text(thread, f"queued.{time}.{index}.{item_id(text)}", text)
        self._absorbed = []
