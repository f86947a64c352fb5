"""Offline changes to a service's database, made while the service is stopped."""

import asyncio

from shiftboss_access.passkeys import forget_all
from shiftboss_access.store import MIGRATIONS
from shiftboss_cli.daemon.processes import claim
from shiftboss_common.db.storage import open_database
from shiftboss_common.home import Home


def forget_passkeys(home: Home) -> int:
    """Delete all passkeys, and return how many there were."""

    async def forget() -> int:
        async with open_database(home.database("access"), MIGRATIONS) as database:
            return await database.write(forget_all)

    with claim(home, "access"):
        return asyncio.run(forget())
