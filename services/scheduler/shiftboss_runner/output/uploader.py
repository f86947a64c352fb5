"""Uploads the items of all runs from their spools to the chat service."""

import asyncio
import contextlib
import errno
from collections.abc import Iterator
from functools import partial

import grpc

from shiftboss.internal.chat.v1.ingest_pb2 import ConversationWrite, WriteItemsRequest
from shiftboss.internal.chat.v1.ingest_pb2_grpc import IngestServiceStub
from shiftboss_common.logs import log
from shiftboss_common.loops import Signal, keep_running
from shiftboss_common.rpc.links import Link
from shiftboss_common.text.units import MIB
from shiftboss_runner.output.feed import Cursor, Feed

_REQUEST_BYTES = 3 * MIB
# Often enough to look live, and seldom enough that a chatty run costs few commits.
_GAP_SECONDS = 0.1
_CALL_SECONDS = 60
_FLUSH_SECONDS = 30
_REFUSALS = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.PERMISSION_DENIED)
_TRANSIENT_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class Uploader:
    def __init__(self, chat: Link) -> None:
        self._chat = IngestServiceStub(chat.channel)
        # Served round-robin, so that one noisy run delays no other.
        self._waiting: dict[Feed, None] = {}
        self._wake = asyncio.Event()
        self._hurry = asyncio.Event()
        self._progress = Signal()
        self._failing = False

    def notice(self, feed: Feed) -> None:
        self._waiting[feed] = None
        self._wake.set()

    def discard(self, feed: Feed) -> None:
        self._waiting.pop(feed, None)

    async def flush(self, feed: Feed) -> None:
        """Wait until chat has a run's items. Give up if chat is down or very slow."""
        self.notice(feed)
        with contextlib.suppress(TimeoutError, OSError):
            async with asyncio.timeout(_FLUSH_SECONDS):
                while feed in self._waiting and feed.behind and not self._failing:
                    self._hurry.set()
                    await self._progress.next().wait()

    async def finish(self, feed: Feed) -> None:
        """Wait, with no time limit, until chat has all of a run's items."""
        self.notice(feed)
        while feed in self._waiting:
            await self._progress.next().wait()

    async def run(self) -> None:
        await keep_running("delivering items", self._deliver)

    async def _deliver(self) -> None:
        while True:
            self._wake.clear()
            self._hurry.clear()
            try:
                while await self._deliver_batch():
                    pass
            except Exception:
                self._failing = True
                raise
            finally:
                self._progress.fire()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_GAP_SECONDS):
                    await self._hurry.wait()
            await self._wake.wait()

    async def _deliver_batch(self) -> bool:
        """Upload one batch, and return whether it was large enough to send the next at once."""
        batch: list[tuple[Feed, ConversationWrite, Cursor]] = []
        size = 0
        for feed in list(self._waiting):
            if (found := _next_batch(feed)) is None:
                del self._waiting[feed]
                continue
            size += found[0].ByteSize()
            if batch and size > _REQUEST_BYTES:
                break
            batch.append((feed, *found))
        if batch:
            await self._write([write for _, write, _ in batch])
            self._failing = False
        for feed, _, cursor in batch:
            feed.cursor = cursor
            if feed in self._waiting:  # Unless it was discarded during the call.
                self._waiting[feed] = self._waiting.pop(feed)
            self._wake.set()
        self._progress.fire()
        return size > MIB // 4

    async def _write(self, writes: list[ConversationWrite]) -> None:
        try:
            await self._chat.WriteItems(
                WriteItemsRequest(conversations=writes), timeout=_CALL_SECONDS
            )
        except grpc.aio.AioRpcError as error:
            if error.code() not in _REFUSALS:
                raise
            # A retry would be refused too, so send the items singly and drop only the bad ones.
            singles = [single for write in writes for single in _singly(write)]
            if len(singles) == 1:
                [only] = singles
                id = only.writes[0].item.id if only.writes else only.pieces[0].item_id
                log.error("dropped an item", item=id, cause=error.details())
                return
            for single in singles:
                await self._write([single])


def _singly(write: ConversationWrite) -> Iterator[ConversationWrite]:
    part = partial(
        ConversationWrite, conversation=write.conversation, run=write.run, ticket=write.ticket
    )
    yield from (part(pieces=[piece]) for piece in write.pieces)
    yield from (part(writes=[one]) for one in write.writes)


def _next_batch(feed: Feed) -> tuple[ConversationWrite, Cursor] | None:
    try:
        return feed.next_batch()
    except OSError as error:
        if error.errno in _TRANSIENT_ERRORS:
            raise
        # One spool that was deleted or damaged must not hold up the items of every other run.
        log.error("could not read a run's spool", cause=str(error))
        return None
