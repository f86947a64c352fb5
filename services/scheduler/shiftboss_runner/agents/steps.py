"""A short record of what an agent said and did, for another agent that takes its task."""

from collections.abc import Iterable

from shiftboss.chat.v1 import item_pb2
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss.internal.chat.v1.ingest_pb2 import ItemWrite
from shiftboss_common.text.plain import one_line

_KEPT = 60
_SAID_CHARACTERS = 1500
_CALL_CHARACTERS = 200
_OUTCOMES = {item_pb2.TOOL_STATUS_COMPLETED: "Did", item_pb2.TOOL_STATUS_FAILED: "Failed at"}


class Steps:
    def __init__(self) -> None:
        self._by_item: dict[str, str] = {}

    @property
    def latest(self) -> list[str]:
        return list(self._by_item.values())

    def take(self, writes: Iterable[ItemWrite]) -> None:
        """Take writes whose text is masked already, since a cut could split a secret."""
        for item in (write.item for write in writes):
            if step := self._describe(item):
                self._by_item[item.id] = step
        for id in list(self._by_item)[:-_KEPT]:
            del self._by_item[id]

    def _describe(self, item: Item) -> str:
        if item.assistant.text:  # A message is written in pieces.
            return (self._by_item.get(item.id, "Said: ") + item.assistant.text)[:_SAID_CHARACTERS]
        if item.HasField("tool"):
            what = one_line(item.tool.command or item.tool.title, _CALL_CHARACTERS)
            return f"{_OUTCOMES.get(item.tool.status, 'Began')}: {what}"
        if item.plan.text:
            return f"Planned: {item.plan.text}"[:_SAID_CHARACTERS]
        todos = item.todos.entries
        if left := [todo.text for todo in todos if todo.status != item_pb2.TODO_STATUS_COMPLETED]:
            return one_line(f"Left to do: {'; '.join(left)}", _SAID_CHARACTERS)
        return "Finished its to-do list." if todos else ""
