"""A number for each machine that changes whenever its runs or marks do."""

import json

from sqlalchemy import Connection

from shiftboss_common.db.prepared import Prepared

# Random and not counted, since a count that was rolled back would come again for other rows.
_RENEW = Prepared("""
    INSERT INTO editions VALUES (:machine, random()) ON CONFLICT DO UPDATE SET number = random()
""")
# As one row, since the driver gives up the interpreter's lock for each.
_ALL = Prepared("SELECT json_group_object(machine, number) FROM editions")


def renew(db: Connection, machine: str) -> None:
    _RENEW(db, {"machine": machine})


def all_editions(db: Connection) -> dict[str, int]:
    editions: dict[str, int] = json.loads(_ALL.value(db))
    return editions
