"""What the server spends on 200 open overviews, beside 20, while tasks change."""

import asyncio
import contextlib
import itertools
import sys
import time
from statistics import median

import httpx2
import psutil

from tests.benchmarks.bench_idle import cpu_seconds, megabytes
from tests.benchmarks.report import CannotRun, Row
from tests.benchmarks.timing import PATIENCE_SECONDS, interleaved
from tests.dashboard.crew import Crew
from tests.support.instance import Instance

FEW, MANY = 20, 200
ROUNDS = 3
QUEUED, FINISHED = 100, 30
CHANGES, CHANGE_SECONDS = 30, 0.2
TIMES = 3
MOST_MEGABYTES = 250
_titles = (f"Title {number}." for number in itertools.count())


class Overview:
    """Makes the requests of a browser that shows the overview."""

    def __init__(self, http, token):
        self._http = http
        self._headers = {"authorization": f"Bearer {token}"}
        self._heard = asyncio.Condition()
        self._fleet = ""

    async def run(self):
        (await self._http.get("/", headers=self._headers)).raise_for_status()
        headers = {**self._headers, "accept": "text/event-stream"}
        async with self._http.stream("GET", "/", headers=headers) as stream:
            async for line in stream.raise_for_status().aiter_lines():
                if '"fleet":' in line:
                    async with self._heard:
                        self._fleet = line
                        self._heard.notify_all()

    async def until_shown(self, text):
        async with self._heard:
            await self._heard.wait_for(lambda: text in self._fleet)


async def trial(boss, tokens):
    """Return the server's CPU time for the changes, and its most memory in megabytes."""
    server = [psutil.Process(boss.running("server").pid)]
    owner = {"authorization": f"Bearer {boss.token}"}
    limits = httpx2.Limits(max_connections=None)
    client = httpx2.AsyncClient(
        base_url=boss.endpoints["http"], limits=limits, timeout=None, trust_env=False
    )
    memory = []

    async def sample():
        while True:
            memory.append((await asyncio.to_thread(megabytes, server))[0])
            await asyncio.sleep(0.5)

    async with asyncio.timeout(PATIENCE_SECONDS), client as http, asyncio.TaskGroup() as group:
        overviews = [Overview(http, token) for token in tokens]
        running = [group.create_task(run()) for run in (sample, *(o.run for o in overviews))]
        await asyncio.gather(*(overview.until_shown("row-") for overview in overviews))
        used, began = cpu_seconds(server), time.monotonic()
        for number, title in enumerate(itertools.islice(_titles, CHANGES)):
            await asyncio.sleep(began + number * CHANGE_SECONDS - time.monotonic())
            path = f"/v1/tasks/{FINISHED + 1}?updateMask=title"
            (await http.patch(path, json={"title": title}, headers=owner)).raise_for_status()
        await asyncio.gather(*(overview.until_shown(title) for overview in overviews))
        used = cpu_seconds(server) - used
        for task in running:
            task.cancel()
    return used, max(memory)


def fill(crew):
    entry = {"task": {"agent": "shell", "prompt": "true", "directory": str(crew.boss.work)}}
    crew.call("POST", "/v1/tasks:batchCreate", entries=[entry] * FINISHED)
    for id in range(1, FINISHED + 1):
        crew.until(id, "SUCCEEDED")
    crew.call("PATCH", "/v1/workspaces/default?updateMask=maxRunning", maxRunning=0)
    crew.call("POST", "/v1/tasks:batchCreate", entries=[entry] * QUEUED)


def measure(folder):
    if sys.platform != "linux":
        raise CannotRun("only Linux measures PSS")
    with contextlib.closing(Instance(folder)) as boss:
        fill(Crew(boss).up())
        roles = itertools.islice(itertools.cycle(("ROLE_OWNER", "ROLE_VIEWER")), MANY)
        with boss.http() as http:
            tokens = [http.post("/v1/tokens", json={"role": r}).json()["secret"] for r in roles]
        sides = interleaved(ROUNDS, lambda n: asyncio.run(trial(boss, tokens[:n])), FEW, MANY)
    few, many = (median(used for used, _ in side) for side in sides)
    memory = max(most for _, most in sides[1])
    yield Row(
        f"Server's CPU, {MANY} open overviews",
        met=many <= TIMES * few,
        figure=f"{many:.2f} s, {many / few:.2f} times",
        target=f"{TIMES} times the {few:.2f} s with {FEW}",
    )
    yield Row(
        f"Server's memory (PSS), {MANY} open overviews",
        met=memory < MOST_MEGABYTES,
        figure=f"{memory:.0f} MB",
        target=f"under {MOST_MEGABYTES} MB",
    )
