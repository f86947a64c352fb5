"""A version token for each machine, which changes whenever its runs or marks do."""

import json

from sqlalchemy import Connection

from shiftboss_common.db.prepared import Prepared

# Random and not a counter, since a rolled-back count would be reused for different rows.
_RENEW = Prepared("""
    INSERT INTO editions VALUES (:machine, random()) ON CONFLICT DO UPDATE SET number = random()
""")
# Fetched as one row, since the driver releases the GIL for each row.
_ALL = Prepared("SELECT json_group_object(machine, number) FROM editions")


def renew(db: Connection, machine: str) -> None:
    _RENEW(db, {"machine": machine})


def all_versions(db: Connection) -> dict[str, int]:
    versions: dict[str, int] = json.loads(_ALL.value(db))
    return versions
