"""Commits changes to conversations, and streams them to watchers."""

import weakref
from collections.abc import AsyncIterator, Callable, Sequence, Set
from functools import partial

from sqlalchemy import Connection

from shiftboss.chat.v1.chat_pb2 import Conversation, WatchItemsResponse
from shiftboss.internal.chat.v1.ingest_pb2 import ConversationWrite
from shiftboss_chat.recording import approvals
from shiftboss_chat.recording.live_conversations import record_continued, record_live
from shiftboss_chat.store import deletion, timeline, undoing, writing
from shiftboss_common.clock import Clock
from shiftboss_common.db.storage import Database
from shiftboss_common.loops import Signal, shielded
from shiftboss_common.times import to_micros, to_timestamp


class Recorder:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        # One for each watched conversation, so that a commit wakes only its own watchers.
        self._signals = weakref.WeakValueDictionary[str, Signal]()

    async def record_runs(self, changes: Sequence[ConversationWrite], machine: str) -> None:
        """Store the writes of a machine's runs, in one transaction."""
        for change in changes:
            change.conversation.machine = machine
        await self.commit(partial(self._store, changes=changes, describe=False))

    async def record_tasks(
        self,
        changes: Sequence[ConversationWrite],
        revision: int | None,
        continued: Sequence[tuple[str, str]] = (),
        deleted: Sequence[str] = (),
    ) -> None:
        """Store changes from the scheduler's events, with the revision to resume from, if any.

        `continued` pairs a task's conversation with the agent's id for the conversation that it
        continues. `deleted` lists the conversations of deleted tasks.
        """

        def work(db: Connection) -> set[str]:
            if revision is not None:
                writing.set_scheduler_revision(db, revision)
            changed = self._store(db, changes, describe=True)
            for conversation_id, agent_conversation_id in continued:
                record_continued(db, conversation_id, agent_conversation_id)
            for given in (change.conversation for change in changes):
                if given.agent_conversation_id:
                    changed.update(record_live(db, given.id, given.agent_conversation_id))
            for conversation_id in deleted:
                changed |= deletion.mark_task_deleted(
                    db, conversation_id, to_micros(self._clock.now())
                )
            return changed

        await self.commit(work)

    async def record_caught_up(self, pending_ids: Set[str], revision: int) -> None:
        """Finish a resync from the task list. Close the requests not in `pending_ids`."""
        closing_writes = await self._database.read(
            partial(approvals.closing_writes, pending_ids=pending_ids, version=revision)
        )
        await self.record_tasks(closing_writes, revision)

    async def record_undone(self, conversation: Conversation, spans: undoing.Spans) -> None:
        """Store which times of a task's conversation its rewinds have undone."""

        def work(db: Connection) -> set[str]:
            self._store(db, [ConversationWrite(conversation=conversation)], describe=False)
            return {conversation.id} if undoing.set_spans(db, conversation.id, spans) else set()

        await self.commit(work)

    async def record_attach_session(self, change: ConversationWrite) -> None:
        """Store the items of an attach session."""
        await self.commit(partial(self._store, changes=[change], describe=False))

    async def scheduler_revision(self) -> int:
        return await self._database.read(writing.scheduler_revision)

    async def watch(self, conversation_id: str, revision: int) -> AsyncIterator[WatchItemsResponse]:
        """Yield the changes after a revision, without end.

        Each batch is read from the store when the watcher is ready for it, so a slow watcher blocks
        no writer and needs no buffer.
        """
        signal = self._signals.setdefault(conversation_id, Signal())
        first = True
        while True:
            changed = signal.next()
            batch = await self._database.read(
                partial(timeline.changes_after, conversation_id=conversation_id, revision=revision)
            )
            if batch.items or first:
                yield batch
            revision, first = batch.revision, False
            if batch.caught_up:
                await changed.wait()

    def _store(
        self, db: Connection, changes: Sequence[ConversationWrite], describe: bool
    ) -> set[str]:
        now = to_timestamp(self._clock.now())
        return {
            change.conversation.id
            for change in changes
            if writing.store(db, change, now, describe=describe)
        }

    async def commit(self, work: Callable[[Connection], set[str]]) -> None:
        """Write, and wake the watchers of the conversations whose ids `work` returns."""

        async def commit_and_wake() -> None:
            for conversation_id in await self._database.write(work):
                if signal := self._signals.get(conversation_id):
                    signal.fire()

        # A write completes even if its caller cancels, so its watchers must still be woken.
        await shielded(commit_and_wake())
