"""What most programs need: queue, wait, follow, search and merge.

Each method imports the messages that it uses, since they are most of a short program's start-up.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from shiftboss_client.stubs import Stubs

if TYPE_CHECKING:
    from shiftboss.chat.v1.chat_pb2 import SearchItemsRequest, SearchItemsResponse
    from shiftboss.chat.v1.item_pb2 import Item
    from shiftboss.scheduler.v1.task_pb2 import Task

_MAX_PAGE_HITS = 200


class Client(Stubs):
    """Calls Shiftboss. The methods here raise ShiftbossError; the stubs also grpc.RpcError."""

    def queue(self, task: Task) -> Task:
        """Queue a task, and return it with its id. It works in this directory unless it says."""
        from shiftboss.scheduler.v1.scheduler_pb2 import CreateTaskRequest
        from shiftboss_client.origins import origin_fields

        origin = origin_fields(self, task.directory)
        request = CreateTaskRequest(task=type(task)(**origin))
        request.task.MergeFrom(task)
        request.task.directory = origin["directory"]
        with self._explained():
            return self.scheduler.CreateTask(request)

    def wait(self, id: str, *, timeout: float | None = None) -> Task:
        """Return a task once it has ended, awaits no reviewer and is in no merge queue.

        It may have failed, so look at its `state`. After `timeout` seconds, raise TimeoutError.
        """
        from shiftboss_client.tasks import await_ends, is_settled

        with self._explained():
            (task,) = await_ends(self, [id], is_done=is_settled, timeout=timeout)
        return task

    def follow(self, id: str) -> Iterator[Item]:
        """Yield what a task has said and run, and what it adds, until it has ended.

        An item comes again, with the same `id`, whenever it changes, until it is `complete`.
        """
        from shiftboss_client.following import end_of, items
        from shiftboss_client.tasks import get_task

        with self._explained():
            task = get_task(self, id)
            end = end_of(self, task)
            try:
                yield from items(self, task.conversation_id, end)
                end.result()  # Raises the error if it was the wait that failed.
            finally:
                end.cancel()

    def search(self, query: str | SearchItemsRequest, *, limit: int = 50) -> SearchItemsResponse:
        """Return the newest `limit` hits for a text, or for a request with filters, as one page."""
        from shiftboss.chat.v1.chat_pb2 import Hit, SearchItemsRequest

        request = SearchItemsRequest()
        request.MergeFrom(SearchItemsRequest(query=query) if isinstance(query, str) else query)
        hits: list[Hit] = []
        while True:
            request.page_size = min(limit - len(hits), _MAX_PAGE_HITS)
            with self._explained():
                page = self.chat.SearchItems(request)
            hits += page.hits
            token = request.page_token = page.next_page_token
            if not token or len(hits) >= limit or page.stopped_early:
                page.ClearField("hits")
                page.hits.extend(hits)
                return page

    def merge(
        self, id: str, *, commit: str = "", squash: bool = False, send_back: bool = False
    ) -> Task:
        """Land a finished task through the merge queue, and return it once it has landed.

        With `commit`, only that work lands. With `send_back`, its agent mends a conflict or a
        failed check. If it is refused, the error's `reason` says why, such as MERGE_CONFLICT.
        """
        from shiftboss.scheduler.v1.merge_pb2 import MERGE_STYLE_SQUASH, MergeOptions
        from shiftboss.scheduler.v1.review_pb2 import MergeTaskRequest

        options = MergeOptions(send_back=send_back)
        if squash:
            options.style = MERGE_STYLE_SQUASH
        request = MergeTaskRequest(id=id, commit=commit, options=options)
        with self._explained():
            return self.reviews.MergeTask(request, timeout=None)  # A check may take hours.
