"""The runs that have not ended."""

from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, delete, insert, select

from shiftboss.internal.runner.v1 import runner_pb2
from shiftboss_common.db.prepared import Prepared
from shiftboss_common.times import from_micros
from shiftboss_scheduler.decide.model import Occupant, Shape, Waiter
from shiftboss_scheduler.store import state_versions
from shiftboss_scheduler.store.tables import RUNS

_ALL = Prepared(select(RUNS))
_ON_MACHINE = Prepared(select(RUNS).where(RUNS.c.machine == bindparam("machine")))
_GET = Prepared(select(RUNS).where(RUNS.c.id == bindparam("id")))
_OF_TASK = Prepared(select(RUNS).where(RUNS.c.task_id == bindparam("task_id")))
_SAVE = Prepared(insert(RUNS).prefix_with("OR REPLACE"))
_DELETE = Prepared(delete(RUNS).where(RUNS.c.id == bindparam("id")))


@dataclass
class Run:
    """A row of the `runs` table. The fields are its columns, in order."""

    id: str
    task_id: int
    machine: str
    boot_id: str
    is_shell: bool
    shape: str
    queue_time: int
    start_time: int
    started: bool = False
    desired_state: runner_pb2.DesiredState.ValueType = runner_pb2.DESIRED_STATE_UNSPECIFIED
    order_number: int = 0
    frozen: bool = False
    for_memory: bool = False
    handed_message: int = 0  # The id of the message that is on its way to the agent.
    # The parts of the agent's last RunReport that the next one is compared with.
    heard: bytes = b""
    answer: bytes = b""  # The Answer to the agent's latest request.

    def occupant(self) -> Occupant:
        stopping = self.desired_state == runner_pb2.DESIRED_STATE_STOP
        return Occupant(
            Waiter(self.task_id, from_micros(self.queue_time)),
            Shape.from_key(self.shape),
            from_micros(self.start_time),
            is_shell=bool(self.is_shell),
            frozen=bool(self.frozen),
            for_memory=bool(self.for_memory),
            going=stopping
            or (self.desired_state == runner_pb2.DESIRED_STATE_PAUSE_AT_ONCE and not self.frozen),
        )


def all_runs(db: Connection) -> list[Run]:
    return [Run(*row) for row in _ALL(db)]


def on_machine(db: Connection, machine: str) -> list[Run]:
    return [Run(*row) for row in _ON_MACHINE(db, {"machine": machine})]


def get(db: Connection, id: str) -> Run | None:
    row = _GET.row(db, {"id": id})
    return Run(*row) if row else None


def of_task(db: Connection, task_id: str | int) -> Run | None:
    row = _OF_TASK.row(db, {"task_id": int(task_id)})
    return Run(*row) if row else None


def save(db: Connection, run: Run) -> None:
    _SAVE(db, {**vars(run), "wish": run.desired_state})
    state_versions.renew(db, run.machine)


def remove(db: Connection, run: Run) -> None:
    _DELETE(db, {"id": run.id})
    state_versions.renew(db, run.machine)
