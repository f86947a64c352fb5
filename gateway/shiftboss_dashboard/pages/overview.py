"""The home page: tasks that need attention, running and queued tasks, and the machines."""

import asyncio
from collections.abc import Iterable

from starlette.responses import Response

from shiftboss.load.v1.load_pb2 import ListReadingHistoryRequest, ListReadingsRequest, Reading
from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.agents_pb2 import ListAccountsRequest
from shiftboss.scheduler.v1.machines_pb2 import ListMachinesRequest
from shiftboss.scheduler.v1.review_pb2 import ListMergesRequest, ListReviewsRequest
from shiftboss.scheduler.v1.scheduler_pb2 import ListTasksRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.workspaces_pb2 import ListProjectsRequest
from shiftboss_common.contracts.task_states import awaits_review
from shiftboss_common.times import to_timestamp
from shiftboss_dashboard import regions
from shiftboss_dashboard.page_request import Context, PageRequest
from shiftboss_dashboard.pages import agents, orchestrators, remedies
from shiftboss_dashboard.pages.tasks import FILTERS
from shiftboss_dashboard.regions import Region, live_page
from shiftboss_dashboard.rendering import chart, merging
from shiftboss_dashboard.services import list_all

# However long the queue, the page reads and shows only the head of each list.
_ROWS = 12
_RUNNING_ROWS = 40
_REQUESTS_READ = 40
_MERGES = 50
_LEFT_ROWS = 5
_CHARTS = 12
_STARTS_MARKED = 100


async def show(page_request: PageRequest) -> Response:
    return await live_page(page_request, "overview", _REGIONS)


async def _fleet(page_request: PageRequest) -> Context:
    services = page_request.services

    def needing_person(*states: task_pb2.TaskState.ValueType) -> ListTasksRequest:
        return ListTasksRequest(states=states, needs_person=True, page_size=_ROWS)

    requests = {
        "asking": needing_person(*FILTERS["asking"]),
        "stuck": needing_person(*FILTERS["stuck"]),
        # A failed task with work to review is shown and counted once, as a failure.
        "failed": needing_person(*FILTERS["failed"]),
        "unreviewed": needing_person(*FILTERS["succeeded"], *FILTERS["cancelled"]),
        "running": ListTasksRequest(states=FILTERS["running"], page_size=_RUNNING_ROWS),
        "queued": ListTasksRequest(by_rank=True, page_size=_ROWS),
        "paused": ListTasksRequest(states=FILTERS["paused"], page_size=_ROWS),
        # Twice as many, since some are shown as reviews instead.
        "succeeded": ListTasksRequest(states=FILTERS["succeeded"], page_size=2 * _ROWS),
    }
    requests["asking"].page_size = _REQUESTS_READ
    requests["failed"].newest_first = requests["succeeded"].newest_first = True
    lists = await asyncio.gather(*map(services.scheduler.ListTasks, requests.values()))
    accounts = await services.agents.ListAccounts(ListAccountsRequest())
    found = dict(zip(requests, lists, strict=True))
    # The oldest request comes first, so that a new one never takes the place of another.
    found["asking"].tasks.sort(key=lambda task: task.pending_approval.create_time.ToNanoseconds())
    del found["asking"].tasks[_ROWS:]
    merges = await services.reviews.ListMerges(ListMergesRequest(page_size=_MERGES))
    left = await services.reviews.ListMerges(ListMergesRequest(page_size=_MERGES, ended=True))
    # Reviews are also listed for tasks in the merge queue, and for failed ones.
    others = len(merges.tasks) + min(found["failed"].total_size, _MERGES)
    reviews = await services.reviews.ListReviews(ListReviewsRequest(page_size=_ROWS + others))
    to_review = _to_review(found["unreviewed"].tasks, left.tasks)
    cards = [*found["asking"].tasks, *found["stuck"].tasks, *found["failed"].tasks, *to_review]
    shown = {task.id for task in (*cards, *merges.tasks)}
    finished = [task for task in found["succeeded"].tasks if task.id not in shown]
    waiting = [*found["stuck"].tasks, *found["queued"].tasks]
    outages = [
        (account, outage)
        for account in accounts.accounts
        for outage in (account.usage_limit, *account.failed_log_ins)
        if outage.reason
    ]
    return {
        **found,
        "to_review": to_review,
        "reviews": {review.task.id: review for review in reviews.reviews},
        "shown": shown,
        "remedies": await remedies.load(page_request, waiting),
        "merges": merges,
        "left_queue": [task for task in left.tasks if task.id not in shown][:_LEFT_ROWS],
        "finished": finished[:_ROWS],
        "outages": outages,
        "accounts": [account for account in accounts.accounts if account.windows],
    }


def _to_review(unreviewed: Iterable[Task], left_queue: Iterable[Task]) -> list[Task]:
    """Return the tasks to review. Refused merges come first, even from beyond the first page."""
    refused = [task for task in left_queue if merging.is_refused(task) and awaits_review(task)]
    tasks = {task.id: task for task in (*refused, *unreviewed)}
    return [task for task in tasks.values() if task.state != task_pb2.TASK_STATE_FAILED]


async def _machines(page_request: PageRequest) -> Context:
    services, now = page_request.services, page_request.dependencies.clock.now()
    machines = await list_all(services.machines.ListMachines, ListMachinesRequest(), "machines")
    readings = await list_all(services.load.ListReadings, ListReadingsRequest(), "readings")
    begun = set(task_pb2.TaskState.values()) - {0, task_pb2.TASK_STATE_QUEUED}
    request = ListTasksRequest(newest_first=True, show_archived=True, page_size=_STARTS_MARKED)
    request.states.extend(begun)
    started = (await services.scheduler.ListTasks(request)).tasks

    async def chart_of(name: str) -> chart.Chart:
        since = to_timestamp(now - chart.LONGEST_SPAN)
        asked = ListReadingHistoryRequest(machine=name, start_time=since)
        history: list[Reading] = await list_all(services.load.ListReadingHistory, asked, "readings")
        return chart.draw(history, (task for task in started if task.machine == name), now)

    return {
        "machines": machines,
        "readings": {reading.machine: reading for reading in readings},
        "charts": {r.machine: await chart_of(r.machine) for r in readings[:_CHARTS]},
        "chart": chart,
    }


async def _choices(page_request: PageRequest) -> Context:
    services = page_request.services
    machines = await list_all(services.machines.ListMachines, ListMachinesRequest(), "machines")
    projects = await list_all(services.workspaces.ListProjects, ListProjectsRequest(), "projects")
    names = [*agents.installed_on(machines), "shell"]
    return {"agents": names, "projects": projects[::-1], "machines": machines}


_REGIONS = (
    Region(("summary", "fleet", "accounts"), _fleet, (regions.tasks, regions.readings)),
    orchestrators.REGION,
    Region(("machines",), _machines, (regions.tasks, regions.readings), min_interval_seconds=3),
    Region(("new-task",), _choices, (regions.tasks,), min_interval_seconds=3),
)
