"""What each account used on each day, and when."""

from datetime import date, datetime, time

from sqlalchemy import Connection, Integer, Subquery, bindparam, cast, func, select
from sqlmodel import Field

from shiftboss.scheduler.v1.agents_pb2 import DailyUsage
from shiftboss.scheduler.v1.task_pb2 import Usage
from shiftboss_common.db.prepared import Prepared
from shiftboss_common.times import to_micros
from shiftboss_scheduler.store.tables import DAILY_USAGE, Base


class UsageReportRow(Base, table=True):
    """One increase of an account's usage. It names no task, so it outlasts a deleted one."""

    __tablename__ = "usage_reports"

    id: int = Field(primary_key=True)
    time: int = Field(index=True)
    date: str
    account: str
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    whole_day: bool  # It is a day's total from 0.1.0, and `time` is the end of that.


_u, _r = DAILY_USAGE.c, Base.metadata.tables["usage_reports"].c
_REPORT = Prepared("""
    INSERT INTO usage_reports VALUES (NULL, :time, :date, :account, :input, :output, :cost, 0)
""")
_ADD = Prepared("""
    INSERT INTO daily_usage VALUES (:date, :account, :input, :output, :cost)
    ON CONFLICT (date, account) DO UPDATE SET
        input_tokens = min(input_tokens + :input, 1 << 62),
        output_tokens = min(output_tokens + :output, 1 << 62),
        cost_usd = coalesce(cost_usd + :cost, cost_usd, :cost)
""")
_COST = Prepared(select(func.total(_u.cost_usd)).where(_u.date == bindparam("date")))


def add(db: Connection, now: datetime, account: str, used: Usage) -> None:
    cost = used.cost_usd if used.HasField("cost_usd") else None
    figures = {"input": used.input_tokens, "output": used.output_tokens, "cost": cost}
    row = {"date": now.astimezone().date().isoformat(), "account": account, **figures}
    _ADD(db, row)
    _REPORT(db, {"time": to_micros(now), **row})


def cost_on(db: Connection, day: date) -> float:
    return float(_COST.value(db, {"date": day.isoformat()}))


def total(db: Connection) -> Usage:
    """Return what all accounts have ever used."""
    sums = func.total(_u.input_tokens), func.total(_u.output_tokens), func.sum(_u.cost_usd)
    *tokens, cost = db.execute(select(*sums)).one()
    sent, written = (min(int(count), 1 << 62) for count in tokens)
    return Usage(input_tokens=sent, output_tokens=written, cost_usd=cost)


def page(
    db: Connection, *, since: datetime | None, past: list[str] | None, size: int
) -> list[DailyUsage]:
    days = select(DAILY_USAGE).subquery() if since is None else _days_since(since)
    query = select(days).order_by(days.c.date.desc(), days.c.account).limit(size)
    if past:
        day, account = past
        query = query.where(
            (days.c.date < day) | ((days.c.date == day) & (days.c.account > account))
        )
    return [DailyUsage(**row._asdict()) for row in db.execute(query)]


def _days_since(since: datetime) -> Subquery:
    local = since.astimezone()
    split_day = "" if local.time() == time() else local.date().isoformat()
    tokens = (
        cast(func.min(func.total(column), 1 << 62), Integer).label(column.name)
        for column in (_r.input_tokens, _r.output_tokens)
    )
    return (
        select(
            _r.date,
            _r.account,
            *tokens,
            func.sum(_r.cost_usd).label("cost_usd"),
            func.max(_r.whole_day & (_r.date == split_day)).label("includes_earlier"),
        )
        .where(_r.time >= to_micros(since))
        .group_by(_r.date, _r.account)
        .subquery()
    )
