"""Whether the queue is idle: nothing runs, and nothing is about to."""

from sqlalchemy import Connection, func, select

from shiftboss.scheduler.v1 import pause_pb2, task_pb2
from shiftboss_common.contracts.task_states import TRANSIENT_WAITS
from shiftboss_scheduler.store import tasks
from shiftboss_scheduler.store.tables import RUNS, TASKS

_PARKED = (pause_pb2.PAUSE_CAUSE_MEMORY, pause_pb2.PAUSE_CAUSE_USAGE_LIMIT)
_LEFT = {
    "needsInput": task_pb2.TASK_STATE_NEEDS_INPUT,
    "paused": task_pb2.TASK_STATE_PAUSED,
    "waiting": task_pb2.TASK_STATE_QUEUED,
}

_t = TASKS.c
# An agent that has just asked for approval still has its run, so a quick answer causes no "queue
# empty".
_A_RUN = select(RUNS.c.id).where(~RUNS.c.frozen).limit(1)
_A_STARTER = (
    select(_t.id)
    .where(_t.state == task_pb2.TASK_STATE_QUEUED, _t.wait_code.in_(TRANSIENT_WAITS))
    .limit(1)
)


def is_idle(db: Connection) -> bool:
    if db.execute(_A_RUN).first() or db.execute(_A_STARTER).first():
        return False
    paused = tasks.in_states(db, [task_pb2.TASK_STATE_PAUSED])
    return not any(task.pause.cause in _PARKED for task in paused)


def left_over(db: Connection) -> dict[str, int]:
    count = select(func.count()).select_from(TASKS)
    return {
        name: db.execute(count.where(_t.state == state, ~_t.hidden)).scalar_one()
        for name, state in _LEFT.items()
    }
