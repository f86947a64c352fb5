"""The tasks that changed a file, indexed in the order of their ids."""

from alembic import op

revision = "20270101T1021_paths_in_order"
down_revision = "20270101T1020_lanes"


def upgrade() -> None:
    op.drop_index("ix_changed_paths_path", "changed_paths")
    op.create_index("changed_paths_by_path", "changed_paths", ["path", "task_id"])
