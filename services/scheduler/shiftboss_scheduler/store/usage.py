"""What each account used on each day."""

from datetime import date

from sqlalchemy import Connection, bindparam, func, select

from shiftboss.scheduler.v1.agents_pb2 import DailyUsage
from shiftboss.scheduler.v1.task_pb2 import Usage
from shiftboss_common.db.prepared import Prepared
from shiftboss_scheduler.store.tables import DAILY_USAGE

_u = DAILY_USAGE.c
_ADD = Prepared("""
    INSERT INTO daily_usage VALUES (:date, :account, :input, :output, :cost)
    ON CONFLICT (date, account) DO UPDATE SET
        input_tokens = min(input_tokens + :input, 1 << 62),
        output_tokens = min(output_tokens + :output, 1 << 62),
        cost_usd = coalesce(cost_usd + :cost, cost_usd, :cost)
""")
_COST = Prepared(select(func.total(_u.cost_usd)).where(_u.date == bindparam("date")))


def add(db: Connection, day: date, account: str, used: Usage) -> None:
    cost = used.cost_usd if used.HasField("cost_usd") else None
    figures = {"input": used.input_tokens, "output": used.output_tokens, "cost": cost}
    _ADD(db, {"date": day.isoformat(), "account": account, **figures})


def cost_on(db: Connection, day: date) -> float:
    return float(_COST.value(db, {"date": day.isoformat()}))


def total(db: Connection) -> Usage:
    """Return what all accounts have ever used."""
    sums = func.total(_u.input_tokens), func.total(_u.output_tokens), func.sum(_u.cost_usd)
    *tokens, cost = db.execute(select(*sums)).one()
    sent, written = (min(int(count), 1 << 62) for count in tokens)
    return Usage(input_tokens=sent, output_tokens=written, cost_usd=cost)


def page(db: Connection, *, past: list[str] | None, size: int) -> list[DailyUsage]:
    query = select(DAILY_USAGE).order_by(_u.date.desc(), _u.account).limit(size)
    if past:
        day, account = past
        query = query.where((_u.date < day) | ((_u.date == day) & (_u.account > account)))
    return [DailyUsage(**row._asdict()) for row in db.execute(query)]
