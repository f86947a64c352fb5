import json

import grpc

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import (
    ListTasksResponse,
    TaskEvent,
    WatchTasksResponse,
)
from shiftboss.scheduler.v1.task_pb2 import Task

QUEUED, RUNNING = task_pb2.TASK_STATE_QUEUED, task_pb2.TASK_STATE_RUNNING
SUCCEEDED, FAILED = task_pb2.TASK_STATE_SUCCEEDED, task_pb2.TASK_STATE_FAILED


def test_run_sends_the_task_and_prints_only_its_id(terminal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "/my/bin")
    monkeypatch.setenv("FROM_HERE", "yes")
    terminal.start("run", "-a", "codex", "--access", "full", "-e", "A=b=c", "-e", "FROM_HERE", "go")

    sent = terminal.answer(
        "CreateTask", Task(id="7", state=QUEUED, wait_reason="laptop is red")
    ).task

    assert sent == Task(
        prompt="go",
        agent="codex",
        access=task_pb2.ACCESS_FULL,
        directory=str(tmp_path),
        env={"A": "b=c", "FROM_HERE": "yes"},
        secrets=["yes"],
        submitter_path="/my/bin",
    )
    assert terminal.metadata["authorization"] == "Bearer owner-token"
    result = terminal.result()
    assert (result.exit_code, result.stdout) == (0, "7\n")
    assert "laptop is red" in result.stderr


def test_run_reads_a_prompt_saved_on_windows(terminal):
    terminal.start("run", "-", input="\ufeffone\r\ntwo\r\n".encode())
    assert terminal.answer("CreateTask", Task(id="1")).task.prompt == "one\ntwo\n"
    assert terminal.result().exit_code == 0


def test_run_refuses_an_endless_prompt_without_calling(terminal):
    result = terminal.run("run", "-", input=b"x" * (2 << 20))
    assert (result.exit_code, "1 MiB" in result.stderr) == (1, True)


def test_a_refusal_is_printed_as_its_sentence(terminal):
    terminal.start("run", "-a", "codx", "go")
    terminal.fail("CreateTask", "INVALID_ARGUMENT", "There is no agent \x1b[2Jcodx.")
    result = terminal.result()
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr == "Error: There is no agent codx.\n"


def test_a_server_that_does_not_answer_gets_the_way_out(terminal):
    terminal.start("show", "1")
    terminal.fail("GetTask", "UNAVAILABLE", "failed to connect to all addresses")
    assert "shiftboss up -d" in terminal.result().stderr


def test_no_server_gets_the_way_out(terminal, home):
    home.endpoints.unlink()
    result = terminal.run("ps")
    assert (result.exit_code, "shiftboss up -d" in result.stderr) == (1, True)


def test_wrong_usage_exits_with_two(terminal):
    assert terminal.run("run").exit_code == 2
    assert terminal.run("run", "caf\udce9").exit_code == 2


def test_ps_says_why_tasks_wait_and_how_many_it_left_out(terminal):
    waiting = Task(id="10", state=QUEUED, title="a\x1b]0;x\x07b", wait_reason="laptop is red")
    terminal.start("ps")
    terminal.answer("ListTasks", ListTasksResponse(tasks=[waiting], total_size=61))
    running = Task(id="9", state=RUNNING, machine="laptop")
    terminal.answer("ListTasks", ListTasksResponse(tasks=[running], total_size=1))
    for _ in range(3):
        terminal.answer("ListTasks", ListTasksResponse())

    result = terminal.result()

    _, first, second = result.stdout.splitlines()
    assert first.split() == ["9", "running", "on", "laptop"]
    assert second.startswith("10  queued")
    assert second.endswith("ab     laptop is red")
    assert "60 more" in result.stderr


def test_json_holds_every_page_and_no_control_character(terminal):
    terminal.start("ps", "--json")
    first = ListTasksResponse(tasks=[Task(id="1", title="\x9b2J")], next_page_token="more")
    terminal.answer("ListTasks", first)
    request = terminal.answer("ListTasks", ListTasksResponse(tasks=[Task(id="2")]))

    printed = terminal.result().stdout

    assert request.page_token == "more"
    assert "\x9b" not in printed
    assert [task["title"] for task in json.loads(printed)["tasks"]] == ["\x9b2J", ""]


def test_wait_fails_if_any_task_did_and_outlasts_a_restart(terminal):
    terminal.start("wait", "1", "2")
    _, watch = terminal.stream("WatchTasks")
    watch.send_response(WatchTasksResponse())
    terminal.answer("GetTask", Task(id="1", state=SUCCEEDED))
    terminal.answer("GetTask", Task(id="2", state=RUNNING))
    watch.terminate((), grpc.StatusCode.UNAVAILABLE, "")

    _, watch = terminal.stream("WatchTasks")
    watch.send_response(WatchTasksResponse())
    terminal.answer("GetTask", Task(id="2", state=RUNNING))
    ended = Task(id="2", state=FAILED, end_reason="The command exited with 3.")
    watch.send_response(WatchTasksResponse(events=[TaskEvent(task=ended)]))

    result = terminal.result()
    assert result.exit_code == 1
    assert result.stderr.count("Task 1 succeeded.") == 1
    assert "Task 2 failed: The command exited with 3." in result.stderr
