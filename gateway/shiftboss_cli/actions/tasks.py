"""Fetches tasks, and waits for them to end."""

from collections.abc import Callable, Collection, Iterator

from shiftboss.scheduler.v1 import scheduler_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.client.client import Client, pages
from shiftboss_cli.client.outages import through_outages
from shiftboss_common.contracts.task_states import ENDED

_WAIT_EVENTS = (
    scheduler_pb2.TASK_EVENT_KIND_WAITING,
    scheduler_pb2.TASK_EVENT_KIND_UPDATED,  # An edit, a card's move, or a step of a merge.
    scheduler_pb2.TASK_EVENT_KIND_MERGE_REFUSED,
    scheduler_pb2.TASK_EVENT_KIND_REVIEWED,
    scheduler_pb2.TASK_EVENT_KIND_PAUSED,
    scheduler_pb2.TASK_EVENT_KIND_REQUEUED,
    scheduler_pb2.TASK_EVENT_KIND_ASKED,
    scheduler_pb2.TASK_EVENT_KIND_TURNED_AWAY,
)


def get_task(client: Client, id: str) -> Task:
    return client.scheduler.GetTask(scheduler_pb2.GetTaskRequest(id=id))


def list_tasks(client: Client, request: scheduler_pb2.ListTasksRequest) -> Iterator[Task]:
    """Yield the tasks of every page."""
    for page in pages(client.scheduler.ListTasks, request):
        yield from page.tasks


def await_ends(
    client: Client,
    ids: Collection[str],
    on_wait: Callable[[Task], None] | None = None,
    is_done: Callable[[Task], bool] = lambda task: task.state in ENDED,
) -> Iterator[Task]:
    """Yield each of these tasks once it `is_done`. Reconnect if the scheduler restarts.

    `on_wait` is called with each unfinished one of them at the start, and later with any task,
    awaited or not, that is updated or whose wait reason changes.
    """
    ends = (scheduler_pb2.TASK_EVENT_KIND_ENDED, scheduler_pb2.TASK_EVENT_KIND_DELETED)
    kinds = [*ends, *(_WAIT_EVENTS if on_wait else ())]
    left = dict.fromkeys(ids)

    def changes() -> Iterator[list[Task]]:
        nonlocal left
        # Watch before fetching, so that a task that ends in between is seen twice, not missed.
        watch = client.scheduler.WatchTasks(scheduler_pb2.WatchTasksRequest(kinds=kinds))
        try:
            next(watch)
            yield []  # Tells `through_outages` that the scheduler was reached.
            tasks = [get_task(client, id) for id in left]
            left = dict.fromkeys(task.id for task in tasks)
            yield tasks
            for batch in watch:
                yield [event.task for event in batch.events]
        finally:
            watch.cancel()

    for tasks in through_outages(changes) if left else ():
        for task in tasks:
            if task.id in left and is_done(task):
                del left[task.id]
                yield task
            elif on_wait:
                on_wait(task)
        if not left:
            return
