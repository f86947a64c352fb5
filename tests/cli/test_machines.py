import pytest

from shiftboss.scheduler.v1.machines_pb2 import ListMachinesResponse, Machine
from shiftboss.scheduler.v1.scheduler_pb2 import BatchCreateTasksResponse
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_QUEUED, TASK_STATE_RUNNING, Task
from shiftboss.scheduler.v1.workspaces_pb2 import Project
from shiftboss_common.rpc.remote import Remote


@pytest.fixture
def joined(terminal, home):
    Remote("attic:7422", token="runner-token", machine="air").write(home.membership)
    Remote("attic:7422", token="login-token").write(home.login)
    return terminal


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({"connected": True, "sleeps": True}, "connected"),
        ({"connected": True, "drained": True}, "drained"),
        ({}, "away"),
        ({"sleeps": True, "drained": True}, "asleep, drained"),
        ({"lost": True}, "lost"),
    ],
)
def test_machines_says_how_each_stands(terminal, fields, state):
    terminal.start("machines")
    machine = Machine(name="mini", version="0.3.0", max_running=4, **fields)
    terminal.answer("ListMachines", ListMachinesResponse(machines=[machine]))

    row = " ".join(terminal.result().stdout.splitlines()[1].split())
    assert row == f"mini {state} 0 of 4 0.3.0"


def test_a_drain_tells_what_still_runs(terminal):
    terminal.start("drain", "mini", "--move")
    request = terminal.answer("DrainMachine", Machine(name="mini", running_count=2))

    assert (request.name, request.move) == ("mini", True)
    assert "still runs 2 tasks. Agents move" in terminal.result().stderr


@pytest.mark.parametrize(
    ("task", "words"),
    [
        (
            Task(state=TASK_STATE_RUNNING, relocation={"from_machine": "a", "to_machine": "mini"}),
            "is moving from a to mini",
        ),
        (Task(state=TASK_STATE_QUEUED, wait_reason="mini is full"), "pinned to mini, and waits"),
    ],
)
def test_a_move_says_what_became_of_the_task(terminal, task, words):
    terminal.start("move", "12", "mini", "--after-turn")
    request = terminal.answer("MoveTask", task)

    assert (request.id, request.machine, request.after_turn) == ("12", "mini", True)
    assert words in terminal.result().stderr


def test_a_joined_machine_says_whose_directories_it_names(joined, tmp_path):
    joined.start("run", "--from", "-", "--json", input="one\ntwo\n")
    batch = joined.answer("BatchCreateTasks", BatchCreateTasksResponse())
    joined.result()
    joined.start("project", "show", str(tmp_path), "--json")
    opening = joined.answer("OpenProject", Project())
    joined.result()

    assert batch.defaults.origin_machine == opening.machine == "air"
    assert joined.metadata["authorization"] == "Bearer login-token"


@pytest.mark.parametrize("content", ["", "[]", '{"address": 7}', '{"address": "a b"}'])
def test_a_damaged_credential_is_named(joined, home, content):
    home.login.write_text(content)

    assert f"{home.login} is damaged" in joined.run("ps").stderr
