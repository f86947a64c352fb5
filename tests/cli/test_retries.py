"""How a command retries, and what it prints, when a call gets no response."""

import pytest

from shiftboss.scheduler.v1.scheduler_pb2 import ReleaseQueueResponse
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.main import cli
from shiftboss_client import retries
from tests.cli.conftest import METHODS

DROPPED = ("UNAVAILABLE", "Socket closed")
REFUSED = ("UNAVAILABLE", "failed to connect to all addresses")


@pytest.fixture(autouse=True)
def _three_repeats(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(retries, "RETRY_SECONDS", 1 / 64)
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 3 / 64)


@pytest.mark.parametrize(
    "failures",
    [
        [("DEADLINE_EXCEEDED",)],
        [("CANCELLED",)],
        [DROPPED, REFUSED, ("FAILED_PRECONDITION", "No runner.", "NO_RUNNER")],
        [("UNAVAILABLE", "The runner went away.", "RUNNER_LOST")],
    ],
)
def test_every_attempt_has_the_same_key(terminal, failures):
    terminal.start("run", "go")
    keys = set()
    for failure in failures:
        keys.add(terminal.fail("CreateTask", *failure).request_id)
        keys.add(terminal.metadata["idempotency-key"])

    assert keys == {terminal.answer("CreateTask", Task(id="1")).request_id}
    assert (terminal.result().exit_code, terminal.result().stdout) == (0, "1\n")


@pytest.mark.parametrize(
    "failures",
    [
        [DROPPED, REFUSED, REFUSED, REFUSED],
        [("DEADLINE_EXCEEDED",)] * 2,
        [DROPPED, ("UNAUTHENTICATED", "That token was revoked.", "TOKEN_REVOKED")],
    ],
)
def test_a_command_that_cannot_find_out_says_so_and_how_to_check(terminal, failures):
    terminal.start("run", "go")
    for failure in failures:
        terminal.fail("CreateTask", *failure)

    result = terminal.result()
    assert (result.exit_code, result.stdout) == (3, "")
    assert "may or may not have taken effect" in result.stderr
    assert "`shiftboss ps --all` before you try again" in result.stderr


@pytest.mark.parametrize(
    ("failures", "words"),
    [
        ([REFUSED], "does not answer"),
        ([("UNAVAILABLE", "The disk is busy.", "UNAVAILABLE")], "The disk is busy."),
        ([DROPPED, ("INVALID_ARGUMENT", "No such agent.", "AGENT_UNKNOWN")], "No such agent."),
    ],
)
def test_what_was_certainly_not_done_is_a_plain_failure(terminal, failures, words):
    terminal.start("run", "go")
    for failure in failures:
        terminal.fail("CreateTask", *failure)

    result = terminal.result()
    assert (result.exit_code, words in result.stderr, "may" in result.stderr) == (1, True, False)


def test_a_command_that_has_begun_waits_for_its_later_calls(terminal):
    terminal.start("resume", "--all")
    terminal.answer("ReleaseQueue", ReleaseQueueResponse())
    for _ in range(4):
        terminal.fail("SelectTasks", *REFUSED)

    assert "what it had done by then stands" in terminal.result().stderr


def test_the_way_to_check_any_call_is_a_command_that_exists():
    named = set()
    for name, method in METHODS.items():
        if method.server_streaming:
            continue
        call = retries.Call("", name, method.input_type._concrete_class(), None, print)
        named.update(retries._how_to_check(call).split("`")[1::2])
    assert len(named) > 10
    for words in named:
        command = cli
        for word in words.split()[1:]:
            command = command if word[0] == "-" else command.get_command(None, word)
        assert command, words
