"""Assertions that many tests share."""

import asyncio
import contextlib
import inspect
import os
import shutil
import time

import grpc
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from shiftboss_common.db.schema import migrate

# Generous, since it only bounds how long a failing test takes.
PATIENCE_SECONDS = 60


async def eventually(probe):
    """Return the first true result of `probe`, which may be async."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        result = probe()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.01)


def wait_until(probe):
    """Return the first true result of `probe`, for tests with no event loop."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := probe()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def refused(status, *words):
    """Expect an RPC to fail with this status name, and a message that contains these words."""
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == status, caught.value.details()
    for word in words:
        assert word in caught.value.details()


def require(present, what):
    """Skip the test because `what` is missing. In CI nothing may be skipped, so there it fails."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def require_program(name):
    path = shutil.which(name)
    require(path, f"the program {name}")
    return path


def assert_migrations_match(metadata, migrations, tmp_path):
    """Check that a service's migrations build the tables that its models declare."""
    path = tmp_path / "migrated.db"
    migrate(path, migrations)
    engine = create_engine(f"sqlite:///{path}")
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
    engine.dispose()
