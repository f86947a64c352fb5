"""Writes finished tasks straight into a scheduler's database, since running each takes long."""

import contextlib

from sqlalchemy import NullPool, create_engine

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import REVIEW_STATE_NO_CHANGES, REVIEW_STATE_UNREVIEWED
from shiftboss_scheduler.store import dependencies, reviews, tasks


@contextlib.contextmanager
def editing(home):
    engine = create_engine(f"sqlite:///{home.database('scheduler')}", poolclass=NullPool)
    with engine.begin() as db:
        yield db


def add_copy(db, original, paths, **fields):
    """Store a copy of a finished task that changed these files, with `fields` merged in."""
    task = Task.FromString(original.SerializeToString())
    task.id = str(tasks.last_id(db) + 1)
    task.branch, task.changes.file_count = f"shiftboss/{task.id}", len(paths)
    task.changes.head_commit = task.changes.run_head_commit = task.id.zfill(40)
    task.changes.review_state = REVIEW_STATE_UNREVIEWED if paths else REVIEW_STATE_NO_CHANGES
    task.MergeFrom(Task(**fields))
    tasks.save(db, task, tasks.Place(), new=True)
    tasks.save_inputs(db, task.id, Task(prompt=task.prompt))
    dependencies.save(db, task)
    reviews.save_paths(db, task.id, paths)
    return task
