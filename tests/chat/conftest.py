import contextlib

import pytest
from sqlalchemy import create_engine

from shiftboss_chat.service import MIGRATIONS
from shiftboss_common.db.schema import migrate
from tests.chat.harness import Chat


@pytest.fixture
async def chat(host, home, clock):
    chat = Chat(host, home, clock)
    await chat.start()
    return chat


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("search") / "chat.db"
    migrate(path, MIGRATIONS)
    engine = create_engine(f"sqlite:///{path}")

    @contextlib.contextmanager
    def never_committed():
        with engine.connect() as db:
            yield db

    yield never_committed
    engine.dispose()
