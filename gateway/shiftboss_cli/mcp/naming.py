"""Looks a task up by id or title."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field

from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.mcp.wording import row
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from shiftboss_common.errors import InvalidArgument, NotFound
from shiftboss_common.text.quoting import as_data

TaskName = Annotated[
    str,
    Field(min_length=1, max_length=200, description="A task's id, or its title or a part of that."),
    BeforeValidator(lambda given: str(given) if type(given) is int else given),
]

_ID = re.compile(r"(?:task[ -]?)?#?([0-9]+)", re.IGNORECASE)
_CANDIDATES_LISTED = 10


def named_task(client: Client, name: str) -> Task:
    """Find a task. Unarchived tasks match before archived ones, and whole titles before parts."""
    if not (name := " ".join(name.split())):
        raise InvalidArgument("The task's name is empty; give its id or its title.")
    if id := _ID.fullmatch(name):
        return get_task(client, id[1])
    for archived in (False, True):
        for request in (ListTasksRequest(title=name), ListTasksRequest(title_contains=name)):
            request.page_size, request.newest_first = _CANDIDATES_LISTED, True
            request.show_archived = archived
            page = client.scheduler.ListTasks(request)
            if page.total_size == 1:
                return get_task(client, page.tasks[0].id)
            if page.total_size:
                which = "They are" if page.total_size == len(page.tasks) else "The newest are"
                raise InvalidArgument(
                    f"{page.total_size:,} tasks fit {as_data(name, 200)}, so nothing was done;"
                    f" call again with the id of one. {which}:\n" + "\n".join(map(row, page.tasks))
                )
    raise NotFound(
        f"No task's title holds {as_data(name, 200)}; list_tasks has the ids and titles."
    )
