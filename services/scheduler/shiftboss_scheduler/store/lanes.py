"""The queue, read as lanes: tasks of one shape, which all get the same answer from a machine.

The cost of reading them grows with the number of groups of lanes, not with the length of the queue.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, text

from shiftboss.scheduler.v1.scheduler_pb2 import TASK_EVENT_KIND_WAITING
from shiftboss_common.db.prepared import Prepared
from shiftboss_common.times import from_micros, to_micros
from shiftboss_scheduler.decide.bands import Band
from shiftboss_scheduler.decide.model import Shape, Waiter

_FETCHED_AT_ONCE = 16

_ROW = "SELECT key, head_time, head_id FROM lanes"
_ALL = Prepared(_ROW)
_GET = Prepared(f"{_ROW} WHERE key = :lane")
# Each step of the recursion seeks the next group in the index; DISTINCT would walk all of it.
_GROUPS = Prepared("""
    WITH RECURSIVE found(name) AS (
        SELECT min(lane_group) FROM lanes
        UNION ALL
        SELECT (SELECT min(lane_group) FROM lanes WHERE lane_group > name)
        FROM found WHERE name IS NOT NULL
    )
    SELECT name, key, head_time, head_id, booking,
        (SELECT max(booking) FROM lanes WHERE lane_group = name),
        (SELECT 1 FROM lanes WHERE lane_group = name LIMIT 1 OFFSET 1)
    FROM found JOIN lanes AS least
        ON least.rowid = (SELECT rowid FROM lanes WHERE lane_group = name ORDER BY booking LIMIT 1)
""")
_AFTER = "lane_group = :group AND (head_time, head_id) > (:time, :id)"
_OLDEST = "ORDER BY head_time, head_id LIMIT 1"
_IN_BAND = f"""
    FROM lanes INDEXED BY lanes_by_booking WHERE {_AFTER} AND booking >= :start AND booking < :stop
"""
_FIRST_IN_GROUP = Prepared(f"{_ROW} INDEXED BY lanes_by_head WHERE {_AFTER} {_OLDEST}")
_FIRST_IN_BAND = Prepared(f"{_ROW} WHERE rowid = (SELECT rowid {_IN_BAND} {_OLDEST})")
_WITHOUT_CODE = Prepared(f"""
    SELECT key {_IN_BAND} AND wait_code != :code AND (head_time, head_id) <= (:last_time, :last_id)
    ORDER BY head_time, head_id
""")
_CODES = Prepared("""
    SELECT (SELECT min(wait_code) FROM tasks WHERE lane = :lane),
        (SELECT max(wait_code) FROM tasks WHERE lane = :lane)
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
_NOTE_CODE = Prepared("UPDATE lanes SET wait_code = :code WHERE key = :lane AND wait_code != :code")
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

    @property
    def shape(self) -> Shape:
        return Shape.from_key(self.key)

    @property
    def wait_codes(self) -> frozenset[int]:
        return frozenset(_CODES.row(self.db, {"lane": self.key}))

    def __iter__(self) -> Iterator[Waiter]:
        rows = [self.head]
        while rows:
            for time, id in rows:
                yield Waiter(id, from_micros(time))
            cursor = {"lane": self.key, "time": time, "id": id, "count": _FETCHED_AT_ONCE}
            rows = [(time, id) for time, id in _BEHIND(self.db, cursor)]


@dataclass(frozen=True)
class StoredGroup:
    """A `Group` that finds its lanes in the database."""

    db: Connection
    key: str
    shape: Shape
    bookings: range

    def first(self, bookings: range, after: Waiter) -> StoredLane | None:
        query = _FIRST_IN_GROUP if bookings == self.bookings else _FIRST_IN_BAND
        row = query.row(self.db, _band_terms(self.key, bookings, after))
        return _lane(self.db, *row) if row else None


@dataclass(frozen=True)
class Queue:
    lanes: Mapping[Shape, StoredLane]  # Those that are alone in their group.
    groups: Sequence[StoredGroup]

    @property
    def shapes(self) -> list[Shape]:
        """One shape of each group."""
        return [*self.lanes, *(group.shape for group in self.groups)]


def queue(db: Connection) -> Queue:
    lanes, groups = {}, []
    for group, key, time, id, least, most, several in _GROUPS(db).fetchall():
        if several:
            groups.append(StoredGroup(db, group, Shape.from_key(key), range(least, most + 1)))
        else:
            lanes[Shape.from_key(key)] = _lane(db, key, time, id)
    return Queue(lanes, groups)


def all_lanes(db: Connection) -> list[StoredLane]:
    return [_lane(db, *row) for row in _ALL(db)]


def find(db: Connection, key: str) -> StoredLane | None:
    row = _GET.row(db, {"lane": key})
    return _lane(db, *row) if row else None


def without_code(db: Connection, band: Band, code: int) -> list[str]:
    """Return the keys of a band's lanes in which a task may have another wait code."""
    last = {"last_time": to_micros(band.through.queue_time), "last_id": band.through.task_id}
    terms = _band_terms(band.group.key, band.bookings, band.after)
    return [key for (key,) in _WITHOUT_CODE(db, {**terms, **last, "code": code})]


def set_wait_code(db: Connection, key: str, code: int, now: datetime) -> None:
    """Give every waiter of a lane this code, with an event for each one that had another."""
    if _NOTE_CODE(db, {"lane": key, "code": code}).rowcount:
        _ANNOUNCE(db, {"lane": key, "code": code, "now": to_micros(now)})
        _SET_CODE(db, {"lane": key, "code": code})


def alike(db: Connection, prefix: str) -> list[tuple[str, str, Shape]]:
    """Group the tasks whose likeness starts with `prefix`, by lane and by their booking's peaks.

    Return for each group the key of those peaks, the likeness of one task, and the lane's shape.
    """
    rows = db.execute(_ALIKE, {"prefix": prefix})
    return [(kin, likeness, Shape.from_key(key)) for kin, likeness, key in rows]


def move(db: Connection, kin: str, old: Shape, new: Shape) -> None:
    db.execute(_MOVE, {"prefix": kin, "old": old.key, "new": new.key})


def _lane(db: Connection, key: str, time: int, id: int) -> StoredLane:
    return StoredLane(db, key, (time, id))


def _band_terms(group: str, bookings: range, after: Waiter) -> dict[str, str | int]:
    amounts = {"start": bookings.start, "stop": bookings.stop}
    return {"group": group, **amounts, "time": to_micros(after.queue_time), "id": after.task_id}
