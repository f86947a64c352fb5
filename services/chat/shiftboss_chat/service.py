"""Puts the chat service together."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from shiftboss.chat.v1 import chat_pb2, chat_pb2_grpc
from shiftboss.internal.chat.v1 import ingest_pb2, ingest_pb2_grpc
from shiftboss_chat.api.authorization import OrchestratorAuthorizer
from shiftboss_chat.api.servicers import ChatServicer, IngestServicer
from shiftboss_chat.importing.imports import Imports
from shiftboss_chat.importing.servicers import import_bindings
from shiftboss_chat.metrics import measure
from shiftboss_chat.recording.erasing import Eraser
from shiftboss_chat.recording.follower import SchedulerFollower
from shiftboss_chat.recording.recorder import Recorder
from shiftboss_chat.search.indexing import Indexer
from shiftboss_chat.search.searcher import Searcher
from shiftboss_chat.settings import ChatSettings
from shiftboss_common.auth.tokens import Signer
from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import open_database
from shiftboss_common.home import Home
from shiftboss_common.rpc.links import Link
from shiftboss_common.rpc.serving import Binding, Service

MIGRATIONS = Path(__file__).with_name("migrations")
_DEFAULTS = ChatSettings()
# Whatever is deleted is overwritten, which not every build of SQLite does by itself.
_PRAGMAS = ("secure_delete = ON",)
# With this page size most texts fit in one page, which speeds up searching and importing.
PAGE_BYTES = 16 << 10


@contextlib.asynccontextmanager
async def open_chat(
    home: Home, clock: Clock, scheduler: Link, settings: ChatSettings = _DEFAULTS
) -> AsyncIterator[Service]:
    async with open_database(home.database("chat"), MIGRATIONS, _PRAGMAS, PAGE_BYTES) as database:
        recorder = Recorder(database, clock)
        indexer = Indexer(database, clock)
        searcher = Searcher(database, MIGRATIONS, clock)
        eraser = Eraser(database, recorder, indexer, clock, settings.keep_for)
        imports = Imports(database, recorder, clock)
        service = Service(
            bindings=[
                Binding(
                    ChatServicer(database, recorder, eraser, searcher),
                    chat_pb2_grpc.add_ChatServiceServicer_to_server,
                    chat_pb2.DESCRIPTOR,
                ),
                Binding(
                    IngestServicer(database, recorder, Signer.of(home)),
                    ingest_pb2_grpc.add_IngestServiceServicer_to_server,
                    ingest_pb2.DESCRIPTOR,
                ),
                *import_bindings(imports, indexer),
            ],
            loops=[
                SchedulerFollower(scheduler, recorder, eraser).run,
                indexer.run,
                eraser.run,
                searcher.run,
                imports.run,
            ],
            authorizer=OrchestratorAuthorizer(database, scheduler).authorize,
            measure=partial(measure, database),
        )
        async with contextlib.aclosing(imports):
            yield service
