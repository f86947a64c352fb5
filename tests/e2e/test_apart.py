"""The main job, with the services in processes of their own."""

import json
import signal
import subprocess

import pytest

from tests.support import scripted_agent
from tests.support.checks import wait_until
from tests.support.instance import CALM_LOAD, free_ports

PARTS = ("load", "desktops", "scheduler", "chat", "access", "gateway")
ANY_PORTS = "[server]\nport = 0\nhttp_port = 0\n"


def configure(boss, text):
    agent = f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}\n"
    boss.configure(agent + text, load=f'{CALM_LOAD}min_free_disk = 0\nstale_after = "1s"')


def watch(http, path, until, after=None):
    """Return a stream's messages up to the first that `until` accepts, and that one's id."""
    messages = []
    with http.stream("GET", path, headers={"Last-Event-ID": after} if after else {}) as response:
        assert response.status_code == 200
        for line in response.iter_lines():
            field, _, value = line.partition(": ")
            if field == "id":
                after = value
            elif field == "data":
                messages.append(json.loads(value))
                if until(value):
                    return messages, after
    raise AssertionError(f"the stream ended after {messages}")


def journey_at_a_terminal(boss):
    script = "say Look|ing.\nrun printf 'Assertion%s' Error\nedit notes.txt mended"
    id = boss("run", "-a", "scripted", "--access", "full", script).stdout.strip()

    followed = boss("logs", "-f", id).stdout

    assert "Looking." in followed and "AssertionError" in followed
    assert (boss.work / "notes.txt").read_text() == "mended"
    assert boss("ps").stdout.splitlines()[-1].split()[:3] == [id, "succeeded", "scripted"]
    assert [hit["task"] for hit in boss.json("find", "AssertionError")["hits"]] == [id]


def journey_over_http(boss, http):
    command = "printf 'fir%s\\n' st; until [ -e go ]; do sleep 0.05; done; printf 'sec%s\\n' ond"
    sent = {"agent": "shell", "prompt": command, "directory": str(boss.work)}
    start = http.get("/v1/tasks").json()["revision"]
    task = http.post("/v1/tasks", json=sent).json()
    tasks = f"/v1/tasks:watch?ids={task['id']}"
    items = f"/v1/conversations/{task['conversationId']}/items:watch"

    early, task_mark = watch(http, tasks, lambda data: "KIND_STARTED" in data, start)
    _, item_mark = watch(http, items, lambda data: "first" in data)
    (boss.work / "go").touch()
    late, _ = watch(http, tasks, lambda data: "KIND_ENDED" in data, task_mark)
    resumed, _ = watch(http, items, lambda data: "second" in data, item_mark)

    whole, _ = watch(http, tasks, lambda data: "KIND_ENDED" in data, start)
    in_two, in_one = (
        [e["revision"] for m in ms for e in m["events"]] for ms in (early + late, whole)
    )
    assert in_two == in_one
    assert min(int(item["revision"]) for m in resumed for item in m["items"]) > int(item_mark)
    assert http.get(f"/v1/tasks/{task['id']}").json()["state"] == "TASK_STATE_SUCCEEDED"
    hits = http.get("/v1/search", params={"query": "second"}).json()["hits"]
    assert [hit["conversationId"] for hit in hits] == [task["conversationId"]]


def stop_load_midway(boss, number):
    boss.kill("load", number)
    # Until the last reading is stale, tasks still start.
    id = wait_until(
        lambda: (
            (task := boss.json("run", "-a", "shell", "true"))["waitCode"]
            == "WAIT_CODE_STALE_READING"
            and task["id"]
        )
    )
    assert "laptop has not reported its load for" in boss.task(id)["waitReason"]
    assert "The load service does not answer" in boss.refusal("load")

    boss.serve("load")

    boss("wait", id)


def stop_chat_midway(boss, http, number):
    id = boss.shell("seq 1 500; until [ -e on ]; do sleep 0.05; done; seq 501 20000")
    follower = boss.background("logs", "-f", id, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    seen = [*iter(follower.stdout.readline, "500\n"), "500\n"]

    boss.kill("chat", number)
    (boss.work / "on").touch()
    boss("wait", id)
    assert "The chat service does not answer" in boss.refusal("find", "20000")
    assert http.get("/v1/search?query=20000").status_code == 503

    boss.serve("chat")

    seen += follower.stdout
    assert follower.wait() == 0
    for lines in (seen, boss("logs", id).stdout.splitlines()):
        assert [int(line) for line in lines if line.strip().isdigit()] == [*range(1, 20_001)]


@pytest.mark.parametrize(
    ("addressed", "stop_signal"),
    [
        pytest.param(True, signal.SIGKILL, id="addresses in config.toml, parts killed"),
        pytest.param(
            False, signal.SIGTERM, id="endpoints.json alone, parts stopped", marks=pytest.mark.slow
        ),
    ],
)
@pytest.mark.slow
def test_the_journey_with_every_part_apart(boss, addressed, stop_signal):
    lines = (
        f'{part} = "127.0.0.1:{port}"'
        for part, port in zip(PARTS, free_ports(len(PARTS)), strict=True)
    )
    configure(boss, "\n".join(["[services]", *lines]) if addressed else ANY_PORTS)
    boss.serve(*PARTS)

    boss("up", "-d")

    assert set(boss.endpoints["pids"]) == {*PARTS, "runner"}
    with boss.http() as http:
        journey_at_a_terminal(boss)
        journey_over_http(boss, http)
        stop_load_midway(boss, stop_signal)
        stop_chat_midway(boss, http, stop_signal)
    boss("down")
    wait_until(lambda: not boss.processes())
    assert not (boss.home / "endpoints.json").exists()


@pytest.mark.parametrize("part", ["chat", "scheduler"])
@pytest.mark.slow
def test_up_leaves_out_a_part_that_already_runs_and_restarts_it_once_it_has_died(boss, part):
    configure(boss, ANY_PORTS)
    boss.serve(part)
    boss("up", "-d")
    assert set(boss.endpoints["pids"]) == {part, "server", "runner"}
    assert "inside the server" in boss.refusal("serve", "load")

    boss.kill(part)
    boss("up", "-d")

    journey_at_a_terminal(boss)
    with boss.http() as http:
        journey_over_http(boss, http)


@pytest.mark.slow
def test_up_says_how_to_start_a_part_that_is_set_to_run_apart(boss):
    configure(boss, f'{ANY_PORTS}[services]\nchat = "127.0.0.1:{free_ports(1)[0]}"')

    assert "`shiftboss serve chat`" in boss("up", "-d").stderr
    assert "`shiftboss serve chat`" in boss.refusal("find", "anything")
