"""Helpers to look up, read and follow a conversation."""

import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Future

import grpc

from shiftboss.chat.v1 import chat_pb2
from shiftboss.chat.v1.item_pb2 import Item
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.actions.tasks import await_ends
from shiftboss_cli.client.client import Client
from shiftboss_cli.client.outages import RETRY_SECONDS, is_outage
from shiftboss_cli.render.approvals import ApprovalReporter
from shiftboss_cli.render.output import remark
from shiftboss_common.contracts.task_states import ENDED
from shiftboss_common.errors import FailedPrecondition, InvalidArgument, Unavailable
from shiftboss_common.text.plain import listing

_OF_A_TASK = re.compile("(?:task-)?([0-9]+)")
# The agent's name, and a prefix of the agent's id that covers any millisecond timestamp in it.
_ENOUGH_OF_AN_ID = re.compile(r"\w+-(?:ses_[0-9a-f]{12}|[0-9a-f-]{13})")
_SHOWN_MATCHES = 3
_MAX_PAGE_ITEMS = 1000
# How long runners take to notice that chat is back, and to upload the output that they buffered.
_DELIVERY_SECONDS = 3.0


def task_id_in(given: str) -> str | None:
    """Return the task id in "12" or "task-12", or None for any other id."""
    found = _OF_A_TASK.fullmatch(given)
    return found[1] if found else None


def conversation_id_in(given: str) -> str:
    task_id = task_id_in(given)
    return f"task-{task_id}" if task_id else given


def shown_ids(ids: Iterable[str]) -> dict[str, str]:
    """Map each id to its printed form: on a terminal, a prefix that commands also accept."""
    starts = {id: found[0] if (found := _ENOUGH_OF_AN_ID.match(id)) else id for id in ids}
    uses, terminal = Counter(starts.values()), sys.stdout.isatty()
    return {id: start if terminal and uses[start] == 1 else id for id, start in starts.items()}


def named_conversation(client: Client, given: str) -> chat_pb2.Conversation:
    """Return the conversation with this id, task id or unique id prefix."""
    request = chat_pb2.GetConversationRequest(id=conversation_id_in(given))
    try:
        return client.chat.GetConversation(request)
    except grpc.RpcError as error:
        # No prefix matching for task ids: "task-1" must never match "task-12".
        if error.code() != grpc.StatusCode.NOT_FOUND or task_id_in(given) or not given:
            raise
        matches = client.chat.ListConversations(
            chat_pb2.ListConversationsRequest(id_prefix=given, page_size=_SHOWN_MATCHES)
        ).conversations
        if not matches:
            raise
    if len(matches) > 1:
        raise InvalidArgument(
            f'Several ids start with "{given}", such as {listing(c.id for c in matches)};'
            " give more of it."
        )
    return matches[0]


def timeline(
    client: Client, conversation_id: str, first: int = 1, last: int = sys.maxsize
) -> Iterator[chat_pb2.ListItemsResponse]:
    """Yield the pages of items from seq `first` to `last`, with truncated items fetched in full."""
    seq, epoch = first - 1, 0
    while True:
        page = client.chat.ListItems(
            chat_pb2.ListItemsRequest(
                conversation_id=conversation_id,
                direction=chat_pb2.DIRECTION_AFTER,
                seq=seq,
                epoch=epoch,
                page_size=min(last - seq, _MAX_PAGE_ITEMS),
            )
        )
        if page.cursor_reset:
            raise FailedPrecondition(
                f"{conversation_id} was imported afresh while it was being read; try again."
            )
        for item in page.items:
            _make_whole(client, conversation_id, item)
        yield page
        if not page.has_newer or page.items[-1].seq >= last:
            return
        seq, epoch = page.items[-1].seq, page.epoch


def end_of(client: Client, task: Task) -> Future[Task]:
    """Return a future for the ended task. Until then, report each of its requests for input."""
    end, calls = Future[Task](), ApprovalReporter()

    def notice(changed: Task) -> None:
        if changed.id == task.id:
            calls.notice(changed)

    def wait() -> None:
        try:
            (ended,) = await_ends(client, [task.id], notice)
            end.set_result(ended)
        except Exception as error:
            end.set_exception(error)

    if task.state in ENDED:
        end.set_result(task)
    else:
        threading.Thread(target=wait, daemon=True).start()
    return end


def changes(
    client: Client, conversation_id: str, revision: int, end: Future[Task]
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
                remark("The chat service is away; waiting for it to come back.")
                away = True
        if away or time.monotonic() < delivered_at:
            time.sleep(RETRY_SECONDS)


def _watch(
    client: Client, conversation_id: str, revision: int, until: Future[Task]
) -> Iterator[chat_pb2.WatchItemsResponse]:
    call = client.chat.WatchItems(
        chat_pb2.WatchItemsRequest(conversation_id=conversation_id, after_revision=revision)
    )
    until.add_done_callback(lambda _: call.cancel())
    try:
        for batch in call:
            for item in batch.items:
                _make_whole(client, conversation_id, item)
            yield batch
    except grpc.RpcError as error:
        if not (until.done() and error.code() == grpc.StatusCode.CANCELLED):
            raise
    finally:
        call.cancel()


def _make_whole(client: Client, conversation_id: str, item: Item) -> None:
    if item.truncated:
        item.CopyFrom(whole_item(client, conversation_id, item.id))


def whole_item(client: Client, conversation_id: str, item_id: str) -> Item:
    item = client.chat.GetItem(chat_pb2.GetItemRequest(conversation_id=conversation_id, id=item_id))
    if not item.truncated:
        return item
    from google.protobuf.json_format import Parse  # Slow to import, and seldom needed.

    request = chat_pb2.ReadItemRequest(conversation_id=conversation_id, id=item_id)
    text = "".join(piece.json for piece in client.chat.ReadItem(request))
    return Parse(text, Item(), ignore_unknown_fields=True)
