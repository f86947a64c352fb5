"""Enforces the run's output limit on an agent's items, by keeping the start and the end."""

from collections import deque

from shiftboss.internal.chat.v1.ingest_pb2 import ItemWrite
from shiftboss_runner.keeper.output import end_share
from shiftboss_runner.runs.run import Run


class CappedLog:
    """Passes items to the run's log until the limit, and then buffers only the latest ones.

    An item that began before the limit was reached is kept whole, since each item has a size limit
    of its own.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        limit = run.context.settings.max_output
        self._end_room = end_share(limit)
        self._start_room = limit - self._end_room
        self._unfinished: dict[str, int] = {}  # Bytes stored so far, by item id.
        self._end: deque[ItemWrite] = deque()
        self._omitted = 0

    def add(self, writes: list[ItemWrite]) -> None:
        start = []
        for write in writes:
            if self._start_room > 0 or write.item.id in self._unfinished:
                self._count(write)
                start.append(write)
            else:
                self._hold_back(write)
        if start:
            self._run.log(start)

    def close(self) -> None:
        note = [self._run.omission_note(self._omitted)] if self._omitted else []
        if self._end:
            self._run.log([*note, *self._end])

    def _count(self, write: ItemWrite) -> None:
        before = self._unfinished.pop(write.item.id, 0)
        size = write.ByteSize() + (before if write.append else 0)
        self._start_room -= size - before
        if not write.item.complete:
            self._unfinished[write.item.id] = size

    def _hold_back(self, write: ItemWrite) -> None:
        if not (write.append or write.item.complete):
            return  # The item's final write will contain all of it.
        self._end.append(write)
        self._end_room -= write.ByteSize()
        # The latest item stays whole: its last write can be empty, and only mark it complete.
        while self._end_room < 0 and self._end[0].item.id != write.item.id:
            size = self._end.popleft().ByteSize()
            self._end_room += size
            self._omitted += size
