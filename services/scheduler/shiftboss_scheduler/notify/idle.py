"""Whether the queue is idle: nothing runs, and nothing is about to."""

from sqlalchemy import Connection, func, select

from shiftboss.scheduler.v1 import pause_pb2, task_pb2
from shiftboss_scheduler.store import tasks
from shiftboss_scheduler.store.tables import RUNS, TASKS

# Waits that pass by themselves. With nothing running, any other needs a person, or lasts until a
# time that a person chose: a full slot then means a limit of 0, and `after` a task that is stuck.
_PASSING = (
    task_pb2.WAIT_CODE_UNSPECIFIED,
    task_pb2.WAIT_CODE_NO_MACHINE,
    task_pb2.WAIT_CODE_NO_READING,
    task_pb2.WAIT_CODE_STALE_READING,
    task_pb2.WAIT_CODE_MACHINE_RED,
    task_pb2.WAIT_CODE_SETTLING,
    task_pb2.WAIT_CODE_MACHINE_AMBER,
    task_pb2.WAIT_CODE_NO_MEMORY,
    task_pb2.WAIT_CODE_RESERVED,
    task_pb2.WAIT_CODE_THAW_FIRST,
    task_pb2.WAIT_CODE_START_GAP,
    task_pb2.WAIT_CODE_BACKOFF,
    task_pb2.WAIT_CODE_USAGE_LIMIT,
)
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
    select(_t.id).where(_t.state == task_pb2.TASK_STATE_QUEUED, _t.wait_code.in_(_PASSING)).limit(1)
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
