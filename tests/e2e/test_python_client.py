"""The Python client, against a real server."""

import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from shiftboss.chat.v1.chat_pb2 import SearchItemsRequest
from shiftboss.scheduler.v1.task_pb2 import (
    TASK_STATE_FAILED,
    TASK_STATE_SUCCEEDED,
    Task,
)
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_WORKTREE
from shiftboss_client import Client, ShiftbossError
from shiftboss_client.origins import origin_fields
from tests.support.checks import wait_until
from tests.support.repositories import ISOLATED, git, make_repository

MANUAL = Path(__file__).parents[2] / "docs" / "clients.md"


@pytest.fixture(scope="module")
def server(shared_boss):
    shared_boss.environment |= ISOLATED
    return shared_boss.up()


@pytest.fixture
def client(server, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(server.bin))
    monkeypatch.chdir(tmp_path)
    with Client(server.home) as client:
        yield client


def shell(command, **fields):
    return Task(agent="shell", prompt=command, **fields)


def test_the_manuals_example_runs(server, tmp_path):
    repository = make_repository(tmp_path / "project")
    example = re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]

    done = subprocess.run(
        [sys.executable, "-c", example],
        cwd=repository,
        env=server.environment,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("1 user\n")
    assert int(done.stdout.splitlines()[-1]) >= 1
    assert git(repository, "show", "main:notes.txt") == "done"


def test_a_task_is_followed_to_its_end_and_found(client, tmp_path):
    (tmp_path / "inner").mkdir()
    task = client.queue(shell("printf 'tea for %s' $((1 + 1)); exit 3", directory="inner"))

    last = {item.id: item for item in client.follow(task.id)}

    assert task.directory == str(tmp_path / "inner")
    assert all(item.complete for item in last.values())
    assert "tea for 2" in [item.command_output.text for item in last.values()]
    assert [item.id for item in client.follow(task.id)][: len(last)] == [*last]
    assert client.wait(task.id, timeout=0).state == TASK_STATE_FAILED
    assert client.search("TEA FOR 2").total == 1
    assert len(client.search(SearchItemsRequest(query="tea f.r", regex=True), limit=1).hits) == 1


def test_a_wait_runs_out_of_time_and_the_task_goes_on(client, tmp_path):
    task = client.queue(shell("until [ -e go ]; do sleep 0.05; done"))

    with pytest.raises(TimeoutError, match=f"Task {task.id} has not ended within 0.1 s"):
        client.wait(task.id, timeout=0.1)

    (tmp_path / "go").touch()
    assert client.wait(task.id).state == TASK_STATE_SUCCEEDED


def test_a_follow_that_is_left_early_leaves_no_thread(client, tmp_path):
    task = client.queue(shell("until [ -e go ]; do sleep 0.05; done"))
    following = client.follow(task.id)
    next(following)
    (thread,) = [one for one in threading.enumerate() if one.name == f"end of task {task.id}"]

    following.close()

    wait_until(lambda: not thread.is_alive())
    (tmp_path / "go").touch()


def test_an_absolute_directory_is_sent_as_it_is(client, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)

    assert origin_fields(client, str(tmp_path / "link"))["directory"] == str(tmp_path / "link")


def test_a_refusal_has_its_reason(client, tmp_path):
    directory = str(make_repository(tmp_path / "project"))
    first, second = (
        client.queue(shell(f"echo {n} > same", directory=directory, checkout=CHECKOUT_WORKTREE))
        for n in (1, 2)
    )
    client.wait(second.id)
    client.merge(client.wait(first.id).id, squash=True)

    with pytest.raises(ShiftbossError, match="same") as conflict:
        client.merge(second.id)
    with pytest.raises(ShiftbossError, match="9999") as missing:
        client.wait("9999")

    assert (conflict.value.reason, missing.value.status) == ("MERGE_CONFLICT", "NOT_FOUND")


def test_a_home_without_a_server_says_how_to_start_one(tmp_path):
    with pytest.raises(ShiftbossError, match="shiftboss up -d"):
        Client(tmp_path).search("anything")


@pytest.mark.slow
def test_a_wait_goes_on_through_a_crash_and_ends_when_the_client_closes(boss):
    boss.up()
    first, second = (boss.shell(f"until [ -e {name} ]; do sleep 0.05; done") for name in "ab")
    notices = []
    with ThreadPoolExecutor() as threads:
        with Client(boss.home, notify=notices.append) as client:
            waits = [threads.submit(client.wait, id) for id in (first, second)]
            boss.wait_for(second, state="TASK_STATE_RUNNING")
            boss.crash("server")
            (boss.work / "a").touch()
            assert waits[0].result().state == TASK_STATE_SUCCEEDED

        with pytest.raises(ShiftbossError, match="closed"):
            waits[1].result()
    assert "The scheduler is away; waiting for it to come back." in notices
