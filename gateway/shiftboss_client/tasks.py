"""Fetches tasks, and waits for them to end."""

import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError, Future

import grpc

from shiftboss.scheduler.v1 import scheduler_pb2
from shiftboss.scheduler.v1.merge_pb2 import MERGE_STATE_LANDED
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_client.outages import through_outages
from shiftboss_client.paging import pages
from shiftboss_client.stubs import Stubs
from shiftboss_common.contracts.task_states import ENDED, awaits_verdict, in_merge_queue

_EVENTS = (
    scheduler_pb2.TASK_EVENT_KIND_ENDED,
    scheduler_pb2.TASK_EVENT_KIND_DELETED,
    scheduler_pb2.TASK_EVENT_KIND_WAITING,
    scheduler_pb2.TASK_EVENT_KIND_UPDATED,  # An edit, a card's move, or a step of a merge.
    scheduler_pb2.TASK_EVENT_KIND_MERGE_REFUSED,
    scheduler_pb2.TASK_EVENT_KIND_REVIEWED,
    scheduler_pb2.TASK_EVENT_KIND_PAUSED,
    scheduler_pb2.TASK_EVENT_KIND_REQUEUED,
    scheduler_pb2.TASK_EVENT_KIND_ASKED,
    scheduler_pb2.TASK_EVENT_KIND_TURNED_AWAY,
)
_SHORTEST_WATCH_SECONDS = 0.5  # Long enough to learn that a task has ended already.


def get_task(client: Stubs, id: str) -> Task:
    return client.scheduler.GetTask(scheduler_pb2.GetTaskRequest(id=id))


def list_tasks(client: Stubs, request: scheduler_pb2.ListTasksRequest) -> Iterator[Task]:
    """Yield the tasks of every page."""
    for page in pages(client.scheduler.ListTasks, request):
        yield from page.tasks


def is_settled(task: Task) -> bool:
    """Return whether a task has ended, awaits no reviewer and is in no merge queue."""
    return task.state in ENDED and not (awaits_verdict(task) or in_merge_queue(task))


def await_ends(
    client: Stubs,
    ids: Collection[str],
    on_wait: Callable[[Task], None] = lambda _: None,
    is_done: Callable[[Task], bool] = lambda task: task.state in ENDED,
    timeout: float | None = None,
    wanted: Future[Task] | None = None,
) -> Iterator[Task]:
    """Yield each of these tasks once it `is_done`. Reconnect if the scheduler restarts.

    `on_wait` is called with each unfinished one of them at the start, and later with any task,
    awaited or not, that is updated or whose wait reason changes. Once `wanted` is cancelled, this
    raises CancelledError.
    """
    left = dict.fromkeys(ids)
    deadline = time.monotonic() + max(timeout or 0, _SHORTEST_WATCH_SECONDS)

    def check_wanted() -> None:
        client.check_open()
        if wanted and wanted.cancelled():
            raise CancelledError

    def changes() -> Iterator[list[Task]]:
        nonlocal left
        check_wanted()
        seconds = None if timeout is None else deadline - time.monotonic()
        if seconds is not None and seconds <= 0:
            raise TimeoutError(f"Task {next(iter(left))} has not ended within {timeout:g} s.")
        # Watch before fetching, so that a task that ends in between is seen twice, not missed.
        request = scheduler_pb2.WatchTasksRequest(kinds=_EVENTS)
        watch = client.scheduler.WatchTasks(request, timeout=seconds)
        if wanted:
            wanted.add_done_callback(lambda _: watch.cancel())
        try:
            next(watch)
            yield []  # Tells `through_outages` that the scheduler was reached.
            tasks = [get_task(client, id) for id in left]
            left = dict.fromkeys(task.id for task in tasks)
            yield tasks
            for batch in watch:
                yield [event.task for event in batch.events]
        except grpc.RpcError as error:
            check_wanted()
            if seconds is None or error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
                raise  # Otherwise the next attempt finds that the time is up.
        finally:
            watch.cancel()

    for tasks in through_outages(changes, client.notify) if left else ():
        for task in tasks:
            if task.id in left and is_done(task):
                del left[task.id]
                # The event of a landing comes before those that mark a task merged and archive it.
                yield get_task(client, task.id) if task.merge.state == MERGE_STATE_LANDED else task
            else:
                on_wait(task)
        if not left:
            return
