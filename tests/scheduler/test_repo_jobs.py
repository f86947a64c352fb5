"""The queue of repository operations."""

import contextlib
import sqlite3
import tarfile
from pathlib import Path

from shiftboss.internal.runner.v1.repo_ops_pb2 import REPO_OP_KIND_FETCH
from shiftboss.scheduler.v1.task_pb2 import Task
from tests.scheduler.branch_statuses import branch_status

RELEASED_HOME = Path(__file__).parents[1] / "released" / "0.1.0" / "home.tar.gz"


async def test_the_teardowns_and_transfers_that_release_0_1_0_left_pending_are_done(rig, home):
    with tarfile.open(RELEASED_HOME) as archive:
        [member] = [one for one in archive if one.name.endswith("scheduler.db")]
        home.database("scheduler").write_bytes(archive.extractfile(member).read())
    with contextlib.closing(sqlite3.connect(home.database("scheduler"))) as db, db:
        stored = (Task.FromString(record) for (record,) in db.execute("SELECT record FROM tasks"))
        task = next(one for one in stored if one.HasField("archive_time") and one.branch)
        task.teardown.SetInParent()
        row = task.SerializeToString(), task.id
        db.execute("UPDATE tasks SET record = ?, chore_time = 0 WHERE id = ?", row)
        job = task.machine, task.id, REPO_OP_KIND_FETCH
        db.execute("INSERT INTO hauls VALUES (?, ?, ?, 0, 0)", job)

    await rig.start(slots=0)

    await rig.runner.do(task.id, "FETCH")
    await rig.runner.do(task.id, "TEARDOWN")
    await rig.once(task.id, lambda task: not task.HasField("teardown"))


async def test_an_operation_that_got_no_answer_is_sent_again_after_a_restart(rig):
    await rig.in_a_repository()
    await rig.archive(await rig.finish("a"))
    await rig.runner.take_op("1", "TEARDOWN")

    await rig.restart_scheduler()
    await rig.runner.connect()

    await rig.runner.do("1", "TEARDOWN", branch_status=branch_status("1", "a", gone=True))
    await rig.once("1", lambda task: not (task.HasField("teardown") or task.worktree))
