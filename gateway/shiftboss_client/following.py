"""Follows a conversation until its task has ended."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError

import grpc

from shiftboss.chat.v1 import chat_pb2
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_client.items import make_whole, timeline
from shiftboss_client.outages import RETRY_SECONDS, is_outage
from shiftboss_client.stubs import Stubs
from shiftboss_client.tasks import await_ends
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.errors import Unavailable

# How long runners take to notice that chat is back, and to upload the output that they buffered.
_DELIVERY_SECONDS = 3.0


def end_of(
    client: Stubs, task: Task, on_change: Callable[[Task], None] = lambda _: None
) -> Future[Task]:
    """Return a future for the ended task. Until it is done or cancelled, a thread waits."""
    end = Future[Task]()

    def notice(changed: Task) -> None:
        if changed.id == task.id:
            on_change(changed)

    def wait() -> None:
        with contextlib.suppress(InvalidStateError):  # It was cancelled.
            try:
                (ended,) = await_ends(client, [task.id], notice, wanted=end)
                end.set_result(ended)
            except Exception as error:
                end.set_exception(error)

    if task.state in ENDED:
        end.set_result(task)
    else:
        threading.Thread(target=wait, name=f"end of task {task.id}", daemon=True).start()
    return end


def items(client: Stubs, conversation_id: str, end: Future[Task]) -> Iterator[Item]:
    """Yield the stored items, and then each new or changed one until `end` is done."""
    # A watch sends items in the order of their last change, so read the history from the pages.
    revision = 0
    try:
        for page in timeline(client, conversation_id):
            # Its items can change while later pages are read, so watch from the first page.
            revision = revision or page.revision
            yield from page.items
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.NOT_FOUND:  # Nothing is stored yet.
            raise
    for batch in changes(client, conversation_id, revision, end):
        yield from sorted(batch.items, key=lambda item: item.seq)


def changes(
    client: Stubs, conversation_id: str, revision: int, end: Future[Task]
) -> Iterator[chat_pb2.WatchItemsResponse]:
    """Yield the changes after a revision until `end` is done. Reconnect if chat restarts."""
    away = False
    delivered_at = 0.0
    while True:
        # Only a watch that started after the task ended is sure to include all of its items.
        ended = end.done()
        final = ended and not away and time.monotonic() >= delivered_at
        try:
            for batch in _watch(client, conversation_id, revision, Future() if ended else end):
                if away:
                    away, delivered_at = False, time.monotonic() + _DELIVERY_SECONDS
                revision = batch.revision
                yield batch
                if ended and batch.caught_up:
                    break
            if final:
                return
        except (grpc.RpcError, Unavailable) as error:
            if not is_outage(error):
                raise
            if isinstance(error, grpc.RpcError) and error.code() == grpc.StatusCode.OUT_OF_RANGE:
                revision = 0
            elif not away:
                client.notify("The chat service is away; waiting for it to come back.")
                away = True
        if away or time.monotonic() < delivered_at:
            time.sleep(RETRY_SECONDS)


def _watch(
    client: Stubs, conversation_id: str, revision: int, until: Future[Task]
) -> Iterator[chat_pb2.WatchItemsResponse]:
    call = client.chat.WatchItems(
        chat_pb2.WatchItemsRequest(conversation_id=conversation_id, after_revision=revision)
    )
    until.add_done_callback(lambda _: call.cancel())
    try:
        for batch in call:
            for item in batch.items:
                make_whole(client, conversation_id, item)
            yield batch
    except grpc.RpcError as error:
        if not (until.done() and error.code() == grpc.StatusCode.CANCELLED):
            raise
    finally:
        call.cancel()
