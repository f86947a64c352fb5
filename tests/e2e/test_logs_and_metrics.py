"""What an operator sees of a whole Shiftboss."""

import json
import re
import signal
import subprocess

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from shiftboss_cli.daemon.serve.log_files import MAX_BYTES
from shiftboss_common.processes import signals
from tests.support import repositories, scripted_agent
from tests.support.checks import require_program, wait_until

SERVICES = ("access", "chat", "desktops", "load", "scheduler")
AGENT = f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}\n"


@pytest.fixture(scope="module")
def live(shared_boss):
    shared_boss.configure('[log]\nlevel = "debug"')
    return shared_boss.up()


def scrape(http):
    """Return each metric's values, by the values of its labels."""
    response = http.get("/metrics")
    assert response.status_code == 200, response.text
    found = {}
    for family in text_string_to_metric_families(response.text):
        for sample in family.samples:
            key = " ".join(value for _, value in sorted(sample.labels.items()))
            found.setdefault(sample.name.removeprefix("shiftboss_"), {})[key] = sample.value
    return found


def events_with(boss, word):
    """Return what `grep -w` finds in the logs, in the order of time."""
    lines = sorted(line for line in boss.logs().splitlines() if word in line.split())
    return [re.match(r"\S+ \w+ +([a-z ]+) \w+=", line)[1] for line in lines]


def test_grep_follows_a_request_and_its_task_and_finds_no_secret(live):
    task = {"agent": "shell", "directory": str(live.work), "env": {"KEY": "SECRET value"}}
    task |= {"prompt": "printf 'SECRET output'", "title": "SECRET title"}
    with live.http() as http:
        id = http.post("/v1/tasks", json=task, headers={"X-Request-Id": "mine"}).json()["id"]
        assert http.post("/v1/tasks", json=task | {"agent": "SECRET"}).status_code >= 400
        assert http.get("/v1/search?query=SECRET").status_code == 200
        assert http.get("/v1/tasks", headers={"Authorization": "Bearer SECRET"}).status_code == 401
    live("wait", id)

    assert events_with(live, "request_id=mine") == [
        "task created",
        "task placed",
        "call",
        "request",
    ]
    steps = {"task created", "task placed", "run began", "run ended", "task ended"}
    assert steps <= set(events_with(live, f"task={id}"))
    assert "SECRET" not in live.logs() and live.token not in live.logs()


def test_a_scrape_is_for_owners_and_viewers(live):
    live("wait", live.shell("printf hello"))
    viewer = live("token", "create", "--role", "viewer").stdout.strip()
    with live.http() as http:
        states = [task["state"] for task in http.get("/v1/tasks").json()["tasks"]]
        for header in ("", "Bearer junk"):
            refusal = http.get("/metrics", headers={"Authorization": header})
            assert refusal.json()["error"]["status"] == "UNAUTHENTICATED"
        http.headers["Authorization"] = f"Bearer {viewer}"
        found = scrape(http)

    assert found["service_up"] == dict.fromkeys(SERVICES, 1)
    assert found["tasks"]["succeeded"] == states.count("TASK_STATE_SUCCEEDED") > 0
    assert found["items"][""] > found["conversations"][""] == len(states)
    assert found["desktops"]["running"] == 0
    assert found["rpc_calls_total"]["OK CreateToken access"] == 1
    assert found["process_open_fds"].keys() == {"server", "runner"}
    assert found["database_size_bytes"].keys() == set(SERVICES)


def test_a_log_is_rotated_while_its_process_runs(live):
    log = live.home / "logs" / "server.log"
    with log.open("a") as file:
        file.write("stray\n" * (MAX_BYTES // 6 + 1))

    id = live.shell("true")

    assert f"task created task={id} " in log.read_text() and "stray" not in log.read_text()
    assert log.with_name("server.log.1").stat().st_size > MAX_BYTES


@pytest.mark.slow
def test_promtool_finds_no_fault(live):
    promtool = require_program("promtool")
    live("wait", live.shell("true"))
    with live.http() as http:
        subprocess.run(
            [promtool, "check", "metrics"], input=http.get("/metrics").content, check=True
        )


@pytest.mark.slow
def test_one_id_is_in_the_log_of_every_process_that_a_request_reaches(boss):
    boss.configure(f'{AGENT}[log]\nformat = "json"\n[server]\nport = 0\nhttp_port = 0')
    repositories.make_repository(boss.work)
    boss.serve("gateway")
    boss("up", "-d")
    id = boss("run", "-a", "scripted", "--access", "full", "edit notes.txt mended").stdout.strip()
    boss("wait", id)

    with boss.http() as http:
        merged = http.post(f"/v1/tasks/{id}:merge")

    assert merged.status_code == 200, merged.text
    for name, event in {
        "gateway": "request",
        "server": "call",
        "runner": "repository operation done",
    }.items():
        lines = map(json.loads, (boss.home / "logs" / f"{name}.log").read_text().splitlines())
        request_id = merged.headers["x-request-id"]
        assert event in [line["event"] for line in lines if line.get("request_id") == request_id]


@pytest.mark.slow
def test_a_service_that_is_frozen_or_dead_hides_no_other(boss):
    boss.configure("[server]\nport = 0\nhttp_port = 0")
    boss.serve("chat", "gateway")
    boss("up", "-d")
    boss("wait", boss.shell("true"))
    chat = psutil.Process(boss.endpoints["pids"]["chat"])
    with boss.http() as http:
        whole = scrape(http)
        signals.send(chat, signal.SIGSTOP)
        try:
            frozen = scrape(http)
        finally:
            signals.send(chat, signal.SIGCONT)
        wait_until(lambda: scrape(http)["service_up"]["chat"])
        boss.kill("chat")
        dead = scrape(http)
        boss.kill("server", signal.SIGTERM)
        unchecked = http.get("/metrics")

    assert whole["conversations"] == {"": 1}
    assert whole["process_open_fds"].keys() == {"chat", "gateway", "server", "runner"}
    for found in (frozen, dead):
        assert found["service_up"] == {name: name != "chat" for name in SERVICES}
        assert found["tasks"]["succeeded"] == 1 and "conversations" not in found
    assert "chat" not in dead["process_open_fds"]
    assert unchecked.status_code == 503 and "shiftboss_" not in unchecked.text
