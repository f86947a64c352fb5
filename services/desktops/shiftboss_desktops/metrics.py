"""The desktops service's metrics."""

from sqlalchemy import func, select

from shiftboss.desktops.v1.desktops_pb2 import DesktopState
from shiftboss.internal.metrics.v1.metrics_pb2 import Metric
from shiftboss_common.db.storage import Database
from shiftboss_common.rpc.metrics import by_enum, gauge
from shiftboss_desktops.store.tables import DESKTOPS

_BY_STATE = select(DESKTOPS.c.state, func.count()).group_by(DESKTOPS.c.state)


async def measure(database: Database) -> list[Metric]:
    counts = await database.read(lambda db: dict(db.execute(_BY_STATE).all()))
    return [gauge("desktops", "Desktops.", by_enum(DesktopState, counts), "state")]
