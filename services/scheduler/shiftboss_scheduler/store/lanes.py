"""The queue, read as lanes: tasks of one shape, which all get the same answer from a machine.

The cost of reading them grows with the number of lanes, not with the length of the queue.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, text

from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_WAITING
from shiftboss_common.db.prepared import Prepared
from shiftboss_common.times import from_micros, to_micros
from shiftboss_scheduler.decide.model import Shape, Waiter

_FETCHED_AT_ONCE = 16

# Each step of the recursion seeks the next lane in the index; DISTINCT would walk all of it.
_LANES = Prepared("""
    WITH RECURSIVE lanes(key) AS (
        SELECT min(lane) FROM tasks WHERE lane IS NOT NULL
        UNION ALL
        SELECT (SELECT min(lane) FROM tasks WHERE lane > key) FROM lanes WHERE key IS NOT NULL
    )
    SELECT key, head.queue_time, head.id,
        (SELECT min(wait_code) FROM tasks WHERE lane = key),
        (SELECT max(wait_code) FROM tasks WHERE lane = key)
    FROM lanes JOIN tasks AS head
        ON head.id = (SELECT id FROM tasks WHERE lane = key ORDER BY queue_time, id LIMIT 1)
""")
_BEHIND = Prepared("""
    SELECT queue_time, id FROM tasks WHERE lane = :lane AND (queue_time, id) > (:time, :id)
    ORDER BY queue_time, id LIMIT :count
""")
# Two ranges, since SQLite would answer `wait_code != :code` by reading the whole lane.
_DIFFERING = """
    SELECT id FROM tasks WHERE lane = :lane AND wait_code < :code
    UNION ALL SELECT id FROM tasks WHERE lane = :lane AND wait_code > :code
"""
_ANNOUNCE = Prepared(f"""
    INSERT INTO events (task_id, kind, create_time, note, wait_code, record)
    SELECT id, {TASK_EVENT_KIND_WAITING}, :now, '', :code, record FROM tasks
    WHERE id IN ({_DIFFERING}) ORDER BY id
""")
_SET_CODE = Prepared(f"UPDATE tasks SET wait_code = :code WHERE id IN ({_DIFFERING})")
_STARTING_SO = "likeness >= :prefix AND likeness < :prefix || char(1114111) AND lane IS NOT NULL"
# The key of the peaks that a task's booking comes from: its own if there are any, or else its
# family's, which lacks the last digest.
_KIN = """coalesce(
    (SELECT likeness FROM peaks WHERE peaks.likeness = tasks.likeness),
    rtrim(likeness, '0123456789abcdef')
)"""
_ALIKE = text(f"""
    SELECT {_KIN} AS kin, min(likeness), lane FROM tasks WHERE {_STARTING_SO} GROUP BY kin, +lane
""")
# The plus keeps SQLite from reading the whole lane to find a few tasks.
_MOVE = text(f"""
    UPDATE tasks SET lane = :new WHERE {_STARTING_SO} AND +lane = :old AND {_KIN} = :prefix
""")


@dataclass(frozen=True)
class StoredLane:
    """A lane that yields its tasks oldest first, and reads them from the database lazily."""

    db: Connection
    key: str
    head: tuple[int, int]
    wait_codes: frozenset[int]

    @property
    def shape(self) -> Shape:
        return Shape.from_key(self.key)

    def __iter__(self) -> Iterator[Waiter]:
        rows = [self.head]
        while rows:
            for time, id in rows:
                yield Waiter(id, from_micros(time))
            cursor = {"lane": self.key, "time": time, "id": id, "count": _FETCHED_AT_ONCE}
            rows = [(time, id) for time, id in _BEHIND(self.db, cursor)]

    def set_wait_code(self, code: int, now: datetime) -> None:
        """Give every waiter this code, with an event for each one that had another."""
        if self.wait_codes != {code}:
            _ANNOUNCE(self.db, {"lane": self.key, "code": code, "now": to_micros(now)})
            _SET_CODE(self.db, {"lane": self.key, "code": code})


def all_lanes(db: Connection) -> list[StoredLane]:
    return [
        StoredLane(db, key, (time, id), frozenset(codes)) for key, time, id, *codes in _LANES(db)
    ]


def alike(db: Connection, prefix: str) -> list[tuple[str, str, Shape]]:
    """Group the tasks whose likeness starts with `prefix`, by lane and by their booking's peaks.

    Return for each group the key of those peaks, the likeness of one task, and the lane's shape.
    """
    rows = db.execute(_ALIKE, {"prefix": prefix})
    return [(kin, likeness, Shape.from_key(key)) for kin, likeness, key in rows]


def move(db: Connection, kin: str, old: Shape, new: Shape) -> None:
    db.execute(_MOVE, {"prefix": kin, "old": old.key, "new": new.key})
