"""Keeps the latest batches' receipts, so that a retried batch gets its original answer."""

from sqlalchemy import Connection, delete, insert, select

from shiftboss.internal.chat.v1.history_pb2 import Receipt
from shiftboss_chat.store.import_tables import import_receipts

_KEPT = 200


def find(db: Connection, key: str) -> Receipt | None:
    stored = db.scalar(select(import_receipts.c.receipt).where(import_receipts.c.key == key))
    return None if stored is None else Receipt.FromString(stored)


def add(db: Connection, key: str, receipt: Receipt) -> None:
    row = {"key": key, "receipt": receipt.SerializeToString()}
    seq = db.execute(insert(import_receipts), row).lastrowid
    db.execute(delete(import_receipts).where(import_receipts.c.seq <= seq - _KEPT))
