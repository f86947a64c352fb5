"""Each increase of usage with its time, beside the days' totals."""

from datetime import UTC, date, datetime, time, timedelta

import sqlalchemy as sa
from alembic import op

revision = "20270101T0846_usage_reports"
down_revision = "20270101T0841_attached_files"


def upgrade() -> None:
    reports = op.create_table(
        "usage_reports",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("time", sa.Integer, nullable=False, index=True),
        sa.Column("date", sa.String, nullable=False),
        sa.Column("account", sa.String, nullable=False),
        sa.Column("input_tokens", sa.Integer, nullable=False),
        sa.Column("output_tokens", sa.Integer, nullable=False),
        sa.Column("cost_usd", sa.Float),
        sa.Column("whole_day", sa.Boolean, nullable=False),
    )
    days = op.get_bind().execute(sa.text("SELECT * FROM daily_usage")).mappings().all()
    if days:
        op.bulk_insert(
            reports, [{**d, "time": _end_of(d["date"]), "whole_day": True} for d in days]
        )


def _end_of(day: str) -> int:
    """Return the last microsecond at which a day's total can have grown."""
    midnight = datetime.combine(date.fromisoformat(day) + timedelta(days=1), time()).astimezone()
    return int(min(midnight, datetime.now(UTC)).timestamp() * 1_000_000) - 1
