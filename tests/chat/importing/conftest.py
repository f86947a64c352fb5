import asyncio

import grpc
import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_OWNER
from shiftboss.internal.chat.v1.history_pb2_grpc import HistoryServiceStub
from shiftboss_chat.histories import outbox
from shiftboss_chat.histories.importer import Importer
from shiftboss_common.contracts.item_text import readable_text
from shiftboss_common.rpc.links import CHANNEL_OPTIONS
from tests.chat.importing.histories import SESSION


class Server:
    """The stub of the real service, with a token on each call."""

    def __init__(self, channel, token):
        self._stub = HistoryServiceStub(channel)
        self._metadata = [("authorization", f"Bearer {token}")]

    def __getattr__(self, name):
        method = getattr(self._stub, name)
        return lambda request, **options: method(request, metadata=self._metadata, **options)


class Imports:
    def __init__(self, host, chat, folder):
        self._host, self._chat, self.folder = host, chat, folder
        self._address = host.link("chat")

    def write(self, content, name="s1.jsonl", mode="wb"):
        with (self.folder / name).open(mode) as file:
            file.write(content)
        return self.folder / name

    def append(self, content, name="s1.jsonl"):
        return self.write(content, name, "ab")

    def blocking(self, *paths, role=ROLE_OWNER, machine="laptop", commit=None):
        """Run an import. `commit` intercepts each call of CommitBatch."""
        with grpc.insecure_channel(self._address.address, CHANNEL_OPTIONS) as channel:
            server = Server(channel, self._host.token(role, "attic"))
            if commit:
                real = server.CommitBatch
                server.CommitBatch = lambda pieces, **options: commit(lambda: real(pieces))
            importer = Importer(server, machine)
            importer.run(paths or [self.folder])
        return importer.tally.report()

    async def run(self, *paths, **options):
        return await asyncio.to_thread(self.blocking, *paths, **options)

    async def counts(self, *paths, **options):
        report = await self.run(*paths, **options)
        assert not report.skipped
        return report.conversations, report.items

    async def texts(self, id=SESSION):
        """Return each item's text, with a "~" before one that is undone."""
        return ["~" * item.undone + readable_text(item) for item in await self._chat.items(id)]


@pytest.fixture
def imports(host, chat, tmp_path):
    (tmp_path / "histories").mkdir()
    return Imports(host, chat, tmp_path / "histories")


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(outbox, "BATCH_ENTRIES", 2)
