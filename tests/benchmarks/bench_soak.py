"""Whether an instance is as small and as quick after 20,000 tasks as it was after 2,000."""

import contextlib
import json
import sys
import time
from dataclasses import dataclass
from statistics import median

import psutil

from tests.benchmarks.bench_idle import megabytes
from tests.benchmarks.bench_ps import trial
from tests.benchmarks.report import CannotRun, Row, duration
from tests.benchmarks.timing import PATIENCE_SECONDS, interleaved
from tests.support import scripted_agent
from tests.support.instance import Instance

EARLY, LATE = 2_000, 20_000
ROUND = 100
SINGLES = 10  # Of a round's tasks, these are created one by one, and the rest in a batch.
SLOTS = 8
PS_TRIALS = 25
MOST_GROWTH, MOST_MEMORY = 1.1, 1.03
REST_SECONDS = 15  # For the index to catch up, and for idle keepers, caches and maps to go.
AGENT_SCRIPT = "think hm|m\nrun seq 50\nstream 20 0\nusage 900 100 1000\nsay do|ne"


@dataclass(frozen=True)
class Figures:
    megabytes: dict[str, float]
    open_files: dict[str, int]
    ps_seconds: float
    floor_seconds: float


def task(instance, number):
    """Return one agent in a hundred, a failure in twenty, and otherwise commands that print."""
    common = {"directory": str(instance.work), "title": f"soak {number}"}
    if number % ROUND == 0:
        return common | {"agent": "scripted", "access": "ACCESS_FULL", "prompt": AGENT_SCRIPT}
    status = int(number % 20 == 1)
    return common | {"agent": "shell", "prompt": f"seq -f 'line %g of {number}' 40; exit {status}"}


def answer(response):
    assert response.status_code == 200, response.text
    return response


def events(response):
    lines = answer(response).iter_lines()
    return (json.loads(line[5:]) for line in lines if line.startswith("data:"))


def play_round(instance, first):
    """Queue tasks, watch them end, and read as people do. Each round has its own connections."""
    tasks = [task(instance, number) for number in range(first, first + ROUND)]
    with instance.http() as http, contextlib.ExitStack() as watches:
        http.timeout = PATIENCE_SECONDS
        query = {"kinds": "TASK_EVENT_KIND_ENDED"}
        ends = events(watches.enter_context(http.stream("GET", "/v1/tasks:watch", params=query)))
        made = [
            answer(http.post("/v1/tasks", params={"requestId": f"r{first + n}"}, json=one)).json()
            for n, one in enumerate(tasks[:SINGLES])
        ]
        entries = [{"task": one} for one in tasks[SINGLES:]]
        answer(http.post("/v1/tasks:batchCreate", json={"entries": entries}))
        ended = {}
        while len(ended) < ROUND:
            ended |= {event["task"]["id"]: event["task"] for event in next(ends)["events"]}
        failed = [one for one in ended.values() if one["state"] != "TASK_STATE_SUCCEEDED"]
        assert [one.get("exitCode") for one in failed] == [1] * (ROUND // 20), failed
        for one in made[:3]:
            items = f"/v1/conversations/{one['conversationId']}/items"
            assert answer(http.get(items)).json()["items"]
            next(events(watches.enter_context(http.stream("GET", f"{items}:watch"))))
            answer(http.get(f"/v1/tasks/{one['id']}"))
        assert answer(http.get("/v1/search", params={"query": f"of {first + 2}"})).json()["hits"]
        for path in ("/v1/tasks?newestFirst=true", "/v1/conversations", "/", "/metrics"):
            answer(http.get(path))


def take_figures(instance):
    time.sleep(REST_SECONDS)
    families = {}
    for name, pid in instance.endpoints["pids"].items():
        families[name] = [process := psutil.Process(pid), *process.children(recursive=True)]
    memory = {name: megabytes(family)[0] for name, family in families.items()}
    files = {name: sum(one.num_fds() for one in family) for name, family in families.items()}
    commands = ([instance.program, "ps"], [sys.executable, "-c", "import grpc"])
    sides = [(command, instance.environment) for command in commands]
    return Figures(memory, files, *map(median, interleaved(PS_TRIALS, trial, *sides)))


def growth(work, early, late, unit="", most=MOST_GROWTH):
    def each(figures):
        return ", ".join(f"{name} {figure:.0f}{unit}" for name, figure in sorted(figures.items()))

    return Row(
        work,
        met=all(late[name] <= early[name] * most for name in early),
        figure=each(late),
        target=f"within {most - 1:.0%} of {each(early)}",
    )


def measure(folder, count=LATE):
    if sys.platform != "linux":
        raise CannotRun("only Linux measures PSS")
    instance = Instance(folder)
    instance.configure(
        f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}",
        machine=f"max_running = {SLOTS}",
    )
    figures = []
    try:
        instance.up()
        for first in range(0, count, ROUND):
            play_round(instance, first)
            if first + ROUND in (EARLY, count):
                figures.append(take_figures(instance))
    finally:
        instance.close()
    early, late = figures
    after = f"after {count:,} tasks"
    yield growth(f"Memory (PSS) {after}", early.megabytes, late.megabytes, " MB", MOST_MEMORY)
    yield growth(f"Open files {after}", early.open_files, late.open_files)
    # The two measurements are minutes apart, so an unchanging command measures the drift.
    expected = early.ps_seconds * late.floor_seconds / early.floor_seconds
    yield Row(
        f"`shiftboss ps` {after}",
        met=late.ps_seconds <= expected * MOST_GROWTH,
        figure=duration(late.ps_seconds),
        target=f"within a tenth of {duration(expected)}",
        note=f"After {EARLY:,} it took {duration(early.ps_seconds)}, and `import grpc` went from"
        f" {duration(early.floor_seconds)} to {duration(late.floor_seconds)}.",
    )
