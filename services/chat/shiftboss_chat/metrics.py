"""The chat service's metrics."""

from sqlalchemy import func, select

from shiftboss.internal.metrics.v1.metrics_pb2 import Metric
from shiftboss_chat.store.tables import conversations
from shiftboss_common.db.storage import Database
from shiftboss_common.rpc.metrics import gauge

_COUNTS = select(func.count(), func.total(conversations.c.item_count))


async def measure(database: Database) -> list[Metric]:
    count, items = await database.read(lambda db: db.execute(_COUNTS).one())
    return [
        gauge("conversations", "Stored conversations, the imported ones too.", count),
        gauge("items", "The items of all conversations.", items),
    ]
