"""Archiving a task whose agent is slow to die, beside creating one."""

import json
import statistics
import time

from shiftboss.scheduler.v1.scheduler_pb2 import ArchiveTaskRequest, CreateTaskRequest
from shiftboss.scheduler.v1.task_pb2 import ACCESS_FULL
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from tests.benchmarks.report import CannotRun, Row, duration
from tests.benchmarks.timing import pause_at_random
from tests.support import scripted_agent
from tests.support.checks import wait_until
from tests.support.instance import Instance
from tests.support.repositories import ISOLATED, make_repository

TRIALS = 11
DYING_SECONDS = 5
TIMES_AS_LONG = 2
# It ignores SIGTERM, and lingers once its input has been closed.
SLOW_TO_DIE = ["sh", "-c", f'trap "" TERM; "$@"; sleep {DYING_SECONDS}', "sh"]


def timed(call, request):
    pause_at_random()
    began = time.perf_counter()
    task = call(request)
    return time.perf_counter() - began, task.id


def measure(folder):
    def create(number):
        mark = folder / f"working-{number}"
        prompt = f"edit work.txt {number}\nrun touch '{mark}'\nwait never"
        task = {"prompt": prompt, "agent": "slow", "access": ACCESS_FULL, "memory_bytes": 1 << 20}
        request = CreateTaskRequest(task=task | {"directory": str(instance.work)})
        result = timed(client.scheduler.CreateTask, request)
        wait_until(mark.exists)
        return result

    def torn_down(id):
        return wait_until(lambda: not (task := get_task(client, id)).HasField("teardown") and task)

    instance = Instance(folder)
    client = Client(instance.home)
    instance.environment |= ISOLATED
    instance.configure(
        f"[agents.slow]\ncommand = {json.dumps([*SLOW_TO_DIE, *scripted_agent.command()])}",
        machine=f"max_running = {TRIALS + 1}",
    )
    make_repository(instance.work)
    try:
        instance.up()
        created = [create(number) for number in range(TRIALS + 1)]
        archive = client.scheduler.ArchiveTask
        archived = [timed(archive, ArchiveTaskRequest(id=id)) for _, id in created]
        tasks = [torn_down(id) for _, id in created]
    finally:
        instance.close()
    dying = min(t.end_time.ToNanoseconds() - t.archive_time.ToNanoseconds() for t in tasks) / 1e9
    if dying < DYING_SECONDS:
        raise CannotRun(f"an agent died after only {duration(dying)}")
    # The first of each warms up.
    creating, archiving = (statistics.median(s for s, _ in t[1:]) for t in (created, archived))
    yield Row(
        f"Archiving, with an agent that takes {DYING_SECONDS} s to die",
        met=archiving <= TIMES_AS_LONG * creating,
        figure=f"{duration(archiving)}, {archiving / creating:.2f} times",
        target=f"{TIMES_AS_LONG} times the {duration(creating)} of creating one",
        note=f"The quickest agent was gone {duration(dying)} after its archiving.",
    )
