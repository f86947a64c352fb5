"""Copies of newly migrated databases, which spare each test the cost of migrating its own."""

import atexit
import functools
import shutil
import tempfile
from pathlib import Path

from shiftboss_cli.daemon.serve.databases import pending_migrations
from shiftboss_common.db.schema import migrate
from shiftboss_common.home import Home

SERVICES = ("load", "desktops", "scheduler", "chat", "access")


def provide(home, *services):
    """Give a home the database of each of these services, unless it has one."""
    for service in set(services) & set(SERVICES):
        if not home.database(service).exists():
            shutil.copy(_migrated(service), home.database(service))


@functools.cache
def _migrated(service):
    home = Home(Path(tempfile.mkdtemp(prefix="databases-")))
    atexit.register(shutil.rmtree, home.path)
    [(path, migrations, page_bytes)] = pending_migrations(home, [service])
    migrate(Path(path), Path(migrations), page_bytes)
    return path
