"""Holds an agent's items to the limit on a run's output, by keeping the start and the end."""

from collections import deque

from shiftboss.internal.chat.v1.ingest_pb2 import ItemWrite
from shiftboss_runner.keeper.output import end_share
from shiftboss_runner.runs.run import Run


class CappedLog:
    """An item that began before the limit was reached is kept whole, as each has a limit too."""

    def __init__(self, run: Run) -> None:
        self._run = run
        limit = run.facilities.settings.max_output
        self._end_room = end_share(limit)
        self._start_room = limit - self._end_room
        self._unfinished: dict[str, int] = {}  # The stored size of each, by its id.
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
            return  # Its last write will hold all of it.
        self._end.append(write)
        self._end_room -= write.ByteSize()
        # The latest item stays whole: its last write can be empty, and only mark it complete.
        while self._end_room < 0 and self._end[0].item.id != write.item.id:
            size = self._end.popleft().ByteSize()
            self._end_room += size
            self._omitted += size
