"""Handovers: the state that an agent's runs pass on to the task's next run."""

import contextlib
from collections.abc import Iterator

from sqlalchemy import Connection, bindparam, insert, select

from shiftboss.internal.runner.v1.runner_pb2 import Handover
from shiftboss_common.db.prepared import Prepared
from shiftboss_scheduler.store.tables import HANDOVERS

_OF_TASK = HANDOVERS.c.task_id == bindparam("task_id")
_GET = Prepared(select(HANDOVERS.c.record).where(_OF_TASK))
_SAVE = Prepared(insert(HANDOVERS).prefix_with("OR REPLACE"))


def get(db: Connection, task_id: str) -> Handover:
    return Handover.FromString(_GET.value(db, {"task_id": int(task_id)}) or b"")


@contextlib.contextmanager
def changing(db: Connection, task_id: str) -> Iterator[Handover]:
    handover = get(db, task_id)
    yield handover
    _SAVE(db, {"task_id": int(task_id), "record": handover.SerializeToString()})
