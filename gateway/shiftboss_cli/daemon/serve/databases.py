"""Checks and migrates the services' databases before the services open them."""

import importlib
import json
import subprocess
import sys
from collections.abc import Iterable

from shiftboss_common.db import schema
from shiftboss_common.home import Home

# The module that defines each service's MIGRATIONS, and its PAGE_BYTES unless it has the default.
_MODULES = {
    "load": "shiftboss_load.service",
    "desktops": "shiftboss_desktops.service",
    "scheduler": "shiftboss_scheduler.service",
    "chat": "shiftboss_chat.service",
    "access": "shiftboss_access.store",
}


def pending_migrations(home: Home, services: Iterable[str]) -> list[tuple[str, str, int]]:
    """Return the path, migrations and page size of each database that is new or out of date.

    Raises if a database has a newer schema or obvious damage.
    """
    pending = []
    for service in services:
        path, module = home.database(service), importlib.import_module(_MODULES[service])
        if not schema.is_current(path, module.MIGRATIONS):
            page_bytes = getattr(module, "PAGE_BYTES", schema.DEFAULT_PAGE_BYTES)
            pending.append((str(path), str(module.MIGRATIONS), page_bytes))
    return pending


def migrate_in_child(home: Home, services: Iterable[str]) -> None:
    """Migrate in a child process, since Alembic would take 11 MB of this one until it exits.

    A failure is not reported here: the service meets it again when it opens its database.
    """
    if pending := pending_migrations(home, services):
        command = [sys.executable, "-P", "-m", schema.__name__]
        subprocess.run(command, input=json.dumps(pending), text=True, capture_output=True)
