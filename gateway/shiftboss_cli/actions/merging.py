"""Reads the merge queues, and follows tasks through them."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator

from shiftboss.scheduler.v1.review_pb2 import ListMergesRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.render.output import remark
from shiftboss_client import Client
from shiftboss_client.paging import pages
from shiftboss_common.contracts.task_states import in_merge_queue


def queued_merges(client: Client, project: str = "") -> list[Task]:
    """Return the tasks in all the queues, in the order in which they joined."""
    found = pages(client.reviews.ListMerges, ListMergesRequest(project=project))
    return [task for page in found for task in page.tasks]


def places_in_queue(client: Client, tasks: Collection[Task]) -> dict[str, str]:
    """Return "2 of 5" by id for the tasks in a queue, and update what each one waits for."""
    if not (wanted := {task.id: task for task in tasks if in_merge_queue(task)}):
        return {}
    queued = queued_merges(client)
    sizes, counts = Counter(map(queue_of, queued)), Counter[tuple[str, str]]()
    places = {}
    for task in queued:
        counts[queue := queue_of(task)] += 1
        if task.id in wanted:
            wanted[task.id].merge.CopyFrom(task.merge)
            places[task.id] = f"{counts[queue]:,} of {sizes[queue]:,} for {task.base}"
    return places


def queue_of(task: Task) -> tuple[str, str]:
    return task.project, task.base


@contextlib.contextmanager
def leaving_queue_on_interrupt() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        remark(
            "\nThe merge queue goes on. `shiftboss merges` shows it, and"
            " `shiftboss merges --cancel ID` takes a task out."
        )
        raise SystemExit(130) from None
