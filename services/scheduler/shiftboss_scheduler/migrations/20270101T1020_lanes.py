"""A row for each lane, and the triggers that keep it in step with the tasks and the projects."""

import json

import sqlalchemy as sa
from alembic import op

from shiftboss.scheduler.v1.workspaces_pb2 import Project

revision = "20270101T1020_lanes"
down_revision = "20270101T0900_turns"


def _group(key: str, project: str) -> str:
    return f"""json_remove({key}, '$.project', '$.booking', '$.memory_limit') || coalesce(
        (SELECT CASE WHEN has_limit THEN id ELSE needs END FROM projects WHERE id = {project}), ''
    )"""


def _row(task: str) -> str:
    return f"""
        {task}.lane, {_group(f"{task}.lane", f"{task}.project")}, {task}.project,
        coalesce(json_extract({task}.lane, '$.booking'), 0), {task}.queue_time, {task}.id, 0
    """


_JOIN = f"""
    INSERT INTO lanes SELECT {_row("new")}
    WHERE new.lane IS NOT NULL AND NOT EXISTS (SELECT 1 FROM lanes WHERE key = new.lane);
    UPDATE lanes SET head_time = new.queue_time, head_id = new.id
    WHERE key = new.lane AND (head_time, head_id) > (new.queue_time, new.id);
    UPDATE lanes SET wait_code = 0 WHERE key = new.lane AND wait_code NOT IN (0, new.wait_code);
"""
_LEAVE = """
    DELETE FROM lanes
    WHERE key = old.lane AND NOT EXISTS (SELECT 1 FROM tasks WHERE lane = old.lane);
    UPDATE lanes SET (head_time, head_id) = (
        SELECT queue_time, id FROM tasks WHERE lane = old.lane ORDER BY queue_time, id LIMIT 1
    ) WHERE key = old.lane AND head_id = old.id;
"""
_REGROUP = f"UPDATE lanes SET lane_group = {_group('key', 'new.id')} WHERE project = new.id;"
_TRIGGERS = {
    "lanes_task_inserted": f"AFTER INSERT ON tasks WHEN new.lane IS NOT NULL BEGIN {_JOIN}",
    "lanes_task_updated": f"""
        AFTER UPDATE OF lane, queue_time ON tasks WHEN coalesce(old.lane, new.lane) IS NOT NULL
        BEGIN {_LEAVE} {_JOIN}
    """,
    "lanes_task_deleted": f"AFTER DELETE ON tasks WHEN old.lane IS NOT NULL BEGIN {_LEAVE}",
    "lanes_project_inserted": f"AFTER INSERT ON projects BEGIN {_REGROUP}",
    "lanes_project_updated": f"AFTER UPDATE ON projects BEGIN {_REGROUP}",
}


def upgrade() -> None:
    _add_project_columns()
    op.create_table(
        "lanes",
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("lane_group", sa.String, nullable=False),
        sa.Column("project", sa.Integer, nullable=False),
        sa.Column("booking", sa.Integer, nullable=False),
        sa.Column("head_time", sa.Integer, nullable=False),
        sa.Column("head_id", sa.Integer, nullable=False),
        sa.Column("wait_code", sa.Integer, nullable=False),
    )
    head = ["head_time", "head_id"]
    op.create_index("lanes_by_head", "lanes", ["lane_group", *head])
    op.create_index("lanes_by_booking", "lanes", ["lane_group", "booking", *head, "wait_code"])
    op.create_index("lanes_by_project", "lanes", ["project"])
    op.execute(f"""
        INSERT INTO lanes SELECT {_row("head")} FROM tasks AS head
        WHERE head.lane IS NOT NULL AND head.id = (
            SELECT id FROM tasks WHERE lane = head.lane ORDER BY queue_time, id LIMIT 1
        )
    """)
    for name, trigger in _TRIGGERS.items():
        op.execute(f"CREATE TRIGGER {name} {trigger} END")


def _add_project_columns() -> None:
    op.add_column(
        "projects", sa.Column("has_limit", sa.Boolean, nullable=False, server_default="0")
    )
    op.add_column("projects", sa.Column("needs", sa.String, nullable=False, server_default="[]"))
    db = op.get_bind()
    fill = sa.text("UPDATE projects SET has_limit = :has_limit, needs = :needs WHERE id = :id")
    for id, record in db.execute(sa.text("SELECT id, record FROM projects")).all():
        project = Project.FromString(record)
        needs = json.dumps(sorted(project.needs or project.file_needs))
        db.execute(fill, {"id": id, "has_limit": project.HasField("max_running"), "needs": needs})
