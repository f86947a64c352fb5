"""Follows the scheduler, to give each task a conversation with its prompt, notes and requests."""

import asyncio
import itertools
from collections.abc import Sequence, Set
from functools import partial

import grpc

from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.chat.v1.item_pb2 import Item, Text
from shiftboss.internal.chat.v1.ingest_pb2 import ConversationWrite, ItemWrite
from shiftboss.scheduler.v1 import scheduler_pb2, scheduler_pb2_grpc
from shiftboss.scheduler.v1.orchestrator_pb2 import GetOrchestratorRequest
from shiftboss.scheduler.v1.scheduler_pb2 import TaskEvent, WatchTasksResponse
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.workspaces_pb2_grpc import WorkspaceServiceStub
from shiftboss_chat.recording import approvals, redaction
from shiftboss_chat.recording.erasing import Eraser
from shiftboss_chat.recording.recorder import Recorder
from shiftboss_common.contracts.origins import origin_of
from shiftboss_common.loops import in_background, keep_running
from shiftboss_common.rpc.links import Link
from shiftboss_common.rpc.reasons import reason_of

_SILENT_KINDS = (scheduler_pb2.TASK_EVENT_KIND_UNSPECIFIED, scheduler_pb2.TASK_EVENT_KIND_WAITING)
_KINDS = [kind for kind in scheduler_pb2.TaskEventKind.values() if kind not in _SILENT_KINDS]
_PROMPT_KINDS = (scheduler_pb2.TASK_EVENT_KIND_CREATED, scheduler_pb2.TASK_EVENT_KIND_UPDATED)
_MAX_WAITING_MESSAGES = 32
_MAX_COMMIT_BYTES = 4 << 20
_CALL_SECONDS = 30


class SchedulerFollower:
    def __init__(self, scheduler: Link, recorder: Recorder, eraser: Eraser) -> None:
        self._scheduler = scheduler_pb2_grpc.SchedulerServiceStub(scheduler.channel)
        self._workspaces = WorkspaceServiceStub(scheduler.channel)
        self._recorder = recorder
        self._eraser = eraser

    async def run(self) -> None:
        await keep_running("following the scheduler", self._follow)

    async def _follow(self) -> None:
        try:
            await self._watch()
        except grpc.aio.AioRpcError as error:
            if error.code() != grpc.StatusCode.OUT_OF_RANGE:
                raise
            await self._resync_from_task_list()

    async def _watch(self) -> None:
        # Messages that arrive during one commit share the next.
        waiting = asyncio.Queue[WatchTasksResponse](_MAX_WAITING_MESSAGES)

        async def record_batches() -> None:
            while True:
                messages = [await waiting.get()]
                messages += (waiting.get_nowait() for _ in range(waiting.qsize()))
                await self._record_events(
                    [event for message in messages for event in message.events]
                )

        revision = await self._recorder.scheduler_revision()
        stream = self._scheduler.WatchTasks(
            scheduler_pb2.WatchTasksRequest(after_revision=revision, kinds=_KINDS)
        )
        try:
            async with in_background(record_batches):
                async for message in stream:
                    await waiting.put(message)
        finally:
            stream.cancel()

    async def _resync_from_task_list(self) -> None:
        """Catch up from the list of tasks, when the events that were missed are no longer kept."""
        request = scheduler_pb2.ListTasksRequest(
            page_size=1000, show_archived=True, show_orchestrators=True
        )
        page = await self._scheduler.ListTasks(request, timeout=_CALL_SECONDS)
        # Use the first page's revision: its tasks can change while later pages are fetched.
        revision = page.revision
        pending_ids: set[str] = set()
        listed: set[int] = set()
        orchestrators: list[str] = []
        while True:
            listed.update(int(task.id) for task in page.tasks)
            orchestrators += (task.conversation_id for task in page.tasks if task.orchestrator)
            events = [_event_for(task, revision) for task in page.tasks]
            pending_ids.update(approvals.item_for(event.approval).id for event in events)
            await self._record_events(events, bookmark=False)
            if not page.next_page_token:
                break
            request.page_token = page.next_page_token
            page = await self._scheduler.ListTasks(request, timeout=_CALL_SECONDS)
        deletions = await self._missed_deletions(listed)
        for deletion, orchestrator in itertools.product(deletions, orchestrators):
            await self._redact(orchestrator, deletion.task)
        await self._record_events(deletions, bookmark=False)
        await self._recorder.record_caught_up(pending_ids, revision)

    async def _missed_deletions(self, listed: Set[int]) -> list[TaskEvent]:
        """Return an event for each deleted task.

        Only a deletion leaves a gap in the ids. Each gap is confirmed with the scheduler.
        """
        events, last = [], max(listed, default=0)
        for id in itertools.filterfalse(listed.__contains__, itertools.count(1)):
            if await self._was_deleted(str(id)):
                task = Task(id=str(id), conversation_id=f"task-{id}")
                events.append(TaskEvent(kind=scheduler_pb2.TASK_EVENT_KIND_DELETED, task=task))
            elif id > last:
                break
        return events

    async def _was_deleted(self, id: str) -> bool:
        try:
            await self._scheduler.GetTask(
                scheduler_pb2.GetTaskRequest(id=id), timeout=_CALL_SECONDS
            )
        except grpc.aio.AioRpcError as error:
            if error.code() != grpc.StatusCode.NOT_FOUND:
                raise
            return reason_of(error) == "TASK_DELETED"
        return False

    async def _record_events(self, events: Sequence[TaskEvent], *, bookmark: bool = True) -> None:
        changes: list[ConversationWrite] = []
        continued: list[tuple[str, str]] = []
        deleted: list[str] = []
        size = 0
        for event in events:
            changes.append(await self._change_for(event))
            task = event.task
            # Until the task starts, the person can still continue the original conversation, so
            # imports must keep updating it.
            if task.HasField("continuation") and (task.run_count or task.agent_conversation_id):
                continued.append((task.conversation_id, task.continuation.agent_conversation_id))
            if task.HasField("rewind"):
                await self._recorder.record_undone(changes[-1].conversation, _undone_spans(task))
            if event.kind == scheduler_pb2.TASK_EVENT_KIND_DELETED:
                await self._remove_copies(task)
                deleted.append(task.conversation_id)
            size += changes[-1].ByteSize()
            # With their prompts fetched whole, a thousand small events can be a gigabyte.
            if size >= _MAX_COMMIT_BYTES or event is events[-1]:
                revision = event.revision if bookmark else None
                await self._recorder.record_tasks(changes, revision, continued, deleted)
                if deleted:
                    self._eraser.wake()
                changes, continued, deleted, size = [], [], [], 0

    async def _remove_copies(self, deleted: Task) -> None:
        """Remove a task's text from upgrade backups and its orchestrator's conversation.

        This runs before the event is committed, so it is repeated after a crash.
        """
        await self._eraser.remove_upgrade_copies(deleted.conversation_id)
        if not deleted.workspace:
            return
        try:
            request = GetOrchestratorRequest(id=deleted.workspace)
            orchestrator = await self._workspaces.GetOrchestrator(request, timeout=_CALL_SECONDS)
        except grpc.aio.AioRpcError as error:
            if error.code() != grpc.StatusCode.NOT_FOUND:
                raise
        else:
            await self._redact(f"task-{orchestrator.task}", deleted)

    async def _redact(self, conversation_id: str, deleted: Task) -> None:
        await self._recorder.commit(
            partial(redaction.redact_task, conversation_id=conversation_id, task_id=deleted.id)
        )

    async def _change_for(self, event: TaskEvent) -> ConversationWrite:
        change = ConversationWrite(conversation=_conversation_of(event.task))
        if event.kind in _PROMPT_KINDS:
            task = await self._with_whole_prompt(event.task)
            # Version 0 stores a truncated prompt only if no prompt is stored yet.
            version = 0 if task.prompt_truncated else event.revision
            change.writes.append(ItemWrite(item=_prompt_of(task), version=version))
        if event.HasField("approval"):
            item = approvals.item_for(event.approval)
            change.writes.append(ItemWrite(item=item, version=event.revision))
        if event.note:
            change.writes.append(ItemWrite(item=_note_of(event)))
        return change

    async def _with_whole_prompt(self, task: Task) -> Task:
        if not task.prompt_truncated:
            return task
        try:
            request = scheduler_pb2.GetTaskRequest(id=task.id)
            return await self._scheduler.GetTask(request, timeout=_CALL_SECONDS)
        except grpc.aio.AioRpcError as error:
            if error.code() != grpc.StatusCode.NOT_FOUND:
                raise
            return task


def _event_for(task: Task, revision: int) -> TaskEvent:
    return TaskEvent(
        revision=revision,
        kind=scheduler_pb2.TASK_EVENT_KIND_UPDATED,
        task=task,
        approval=task.pending_approval if task.HasField("pending_approval") else None,
    )


def _conversation_of(task: Task) -> Conversation:
    return Conversation(
        id=task.conversation_id,
        title=task.title,
        task=task.id,
        agent=task.agent,
        machine=task.machine,
        directory=task.directory,
        workspace=task.workspace,
        has_secrets=task.has_secrets,
        agent_conversation_id=task.agent_conversation_id,
        continued_conversation_id=task.continuation.conversation_id,
        create_time=task.create_time if task.HasField("create_time") else None,
    )


def _undone_spans(task: Task) -> list[tuple[int, int]]:
    spans = task.rewind.undone_spans
    return [(span.start_time.ToMicroseconds(), span.end_time.ToMicroseconds()) for span in spans]


def _prompt_of(task: Task) -> Item:
    """Return the item for a task's prompt.

    The runner writes an item with the same id, so the prompt is the first item whichever write
    arrives first.
    """
    return Item(
        id="prompt",
        user=Text(text=task.prompt),
        origin=origin_of(task.creator),
        complete=True,
        create_time=task.create_time if task.HasField("create_time") else None,
    )


def _note_of(event: TaskEvent) -> Item:
    return Item(
        id=f"event-{event.revision}",
        note=Text(text=event.note),
        complete=True,
        create_time=event.create_time if event.HasField("create_time") else None,
    )
