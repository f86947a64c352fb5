import time

import pytest

from shiftboss.chat.v1.chat_pb2 import Conversation, ListConversationsResponse
from shiftboss.chat.v1.item_pb2 import (
    APPROVAL_STATE_PENDING,
    APPROVAL_STATE_WITHDRAWN,
    Approval,
    Item,
)
from shiftboss.scheduler.v1 import pause_pb2, task_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import BatchCreateTasksResponse
from shiftboss.scheduler.v1.task_pb2 import Continuation, Task
from shiftboss.scheduler.v1.work_pb2 import (
    CHECKOUT_IN_PLACE,
    CHECKOUT_UNSPECIFIED,
    CHECKOUT_WORKTREE,
)
from shiftboss_cli.render import markdown
from shiftboss_cli.render.transcript import Transcript
from tests.support.batches import tasks_of

RUNNING = Task(id="3", state=task_pb2.TASK_STATE_RUNNING, machine="laptop", queued_message_count=1)
PAUSED = Task(
    id="3",
    state=task_pb2.TASK_STATE_PAUSED,
    pause={"state": pause_pb2.PAUSE_STATE_PAUSED},
    queued_message_count=2,
)
ASKING = Task(id="3", state=task_pb2.TASK_STATE_NEEDS_INPUT, pending_approval={"id": "r"})
ENDED = Task(id="3", state=task_pb2.TASK_STATE_SUCCEEDED)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def imported():
    return Conversation(id="claude-abc")


def continuing(**changes):
    changes["checkout"] = CHECKOUT_IN_PLACE
    continuation = Continuation(conversation_id="claude-abc", agent_conversation_id="abc")
    fields = {"agent": "claude", "pinned_machine": "attic", "directory": "/"}
    return Task(continuation=continuation, **fields | changes)


@pytest.mark.parametrize(
    ("flags", "before", "after", "words"),
    [
        ([], RUNNING, RUNNING, "Queued for the end of task 3's turn."),
        (["--now"], RUNNING, RUNNING, "Task 3 gets the message now."),
        ([], PAUSED, PAUSED, "with 2 messages held"),
        ([], ENDED, RUNNING, "it is queued again, and runs on laptop."),
        ([], ASKING, ASKING, "needs input first"),
        (["--now"], ASKING, RUNNING, "The request of task 3 is withdrawn."),
    ],
)
def test_send_says_what_becomes_of_the_message(terminal, flags, before, after, words):
    terminal.start("send", "3", "-", *flags, input="one\r\ntwo")
    terminal.answer("GetTask", before)

    sent = terminal.answer("SendMessage", after)

    assert (sent.text, sent.now) == ("one\ntwo", bool(flags))
    assert words in terminal.result().stderr


def test_a_queued_message_is_sent_now_once_even_if_the_answer_is_lost(terminal):
    terminal.start("messages", "3", "--now", "12")
    terminal.answer("GetTask", RUNNING)

    first = terminal.fail("SendMessageNow", "UNAVAILABLE", "Socket closed")

    assert (first.task, first.id) == ("3", "12") and first.request_id
    assert terminal.answer("SendMessageNow", RUNNING) == first
    assert "Task 3 gets the message now." in terminal.result().stderr


def test_a_send_whose_answer_was_lost_is_repeated_with_its_key(terminal):
    terminal.start("send", "3", "hello")
    terminal.answer("GetTask", RUNNING)

    first = terminal.fail("SendMessage", "UNAVAILABLE", "Socket closed")

    assert first.request_id
    assert terminal.answer("SendMessage", RUNNING) == first
    assert terminal.result().exit_code == 0


def test_the_agents_flags_reach_their_fields(terminal):
    flags = "-a claude,codex --model opus --plan-only --unattended --until +1h --machine attic"
    terminal.start("run", *flags.split(), "go")

    sent = terminal.answer("CreateTask", Task(id="1")).task

    assert (sent.agent, sent.fallback_agents, sent.model) == ("claude", ["codex"], "opus")
    assert (sent.plan_only, sent.unattended, sent.pinned_machine) == (True, True, "attic")
    assert sent.latest_start_time.seconds == pytest.approx(time.time() + 3600, abs=600)
    assert terminal.result().exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--until", "2020-01-01", "go"], 2, "in the past"),
        (["-a", "claude,", "go"], 2, "empty name"),
        (["--continue", "", "go"], 2, "it is empty"),
        (["--continue", "claude-abc", "--from", "-"], 2, "for one task"),
        (["--from", "-"], 1, "line 2: continue is one task's own"),
    ],
)
def test_what_cannot_be_meant_is_refused_without_a_call(terminal, arguments, status, words):
    result = terminal.run("run", *arguments, input='[defaults]\ncontinue = "claude-abc"\n')

    assert (result.exit_code, words in result.stderr) == (status, True)


def test_continue_takes_all_from_the_conversation_that_an_ids_start_names(terminal):
    terminal.start("run", "--continue", "claude-a", "go")
    terminal.fail("GetConversation", "NOT_FOUND")
    terminal.answer("ListConversations", ListConversationsResponse(conversations=[imported()]))
    assert terminal.answer("GetContinuation", continuing()).id == "claude-abc"

    sent = terminal.answer("CreateTask", Task(id="1")).task

    assert (sent.agent, sent.directory, sent.pinned_machine) == ("claude", "/", "attic")
    assert (sent.continuation, sent.checkout) == (continuing().continuation, CHECKOUT_IN_PLACE)
    assert terminal.result().exit_code == 0


@pytest.mark.parametrize(
    ("flags", "defaults", "checkout"),
    [
        ("", "", CHECKOUT_IN_PLACE),
        ("--worktree", "", CHECKOUT_WORKTREE),
        ("--base dev", "", CHECKOUT_UNSPECIFIED),
        ("", "pr = true", CHECKOUT_UNSPECIFIED),
    ],
)
def test_a_conversation_goes_on_in_place_unless_a_branch_is_asked_for(
    terminal, flags, defaults, checkout
):
    text = f'[defaults]\n{defaults}\n[[task]]\nprompt = "go"\ncontinue = "claude-abc"\n'
    terminal.start("run", "--from", "-", *flags.split(), input=text)
    terminal.answer("GetConversation", imported())
    terminal.answer("GetContinuation", continuing())

    [sent] = tasks_of(terminal.answer("BatchCreateTasks", BatchCreateTasksResponse()))

    assert (sent.checkout, terminal.result().exit_code) == (checkout, 0)


def test_a_conversation_of_another_machine_is_carried_on_in_its_directory_there(terminal):
    terminal.start("run", "--continue", "claude-abc", "go")
    terminal.answer("GetConversation", imported())
    terminal.answer("GetContinuation", continuing(directory="/only/there"))

    sent = terminal.answer("CreateTask", Task(id="1")).task

    assert (sent.directory, sent.pinned_machine) == ("/only/there", "attic")
    assert terminal.result().exit_code == 0


def test_a_conversation_whose_directory_is_gone_gets_the_way_out(terminal):
    terminal.start("run", "--continue", "claude-abc", "go")
    terminal.answer("GetConversation", imported())
    terminal.answer("GetContinuation", continuing(directory="/no/such/place", pinned_machine=""))

    result = terminal.result()

    assert (result.exit_code, "with -C" in result.stderr) == (1, True)


def test_continue_has_the_server_check_the_conversation_and_the_agents(terminal):
    terminal.start("run", "--continue", "7", "-a", "claude,codex", "go")

    asked = terminal.fail("GetContinuation", "FAILED_PRECONDITION", "Use send.", "A_REASON")

    assert (asked.id, asked.agents) == ("task-7", ["claude", "codex"])
    result = terminal.result()
    assert (result.exit_code, result.stderr) == (1, "Error: Use send.\n")


def test_edit_names_all_that_a_conversation_changes(terminal):
    terminal.start("edit", "3", "--continue", "claude-abc", "--prompt", "on")
    terminal.answer("GetConversation", imported())
    terminal.answer("GetContinuation", continuing())
    terminal.answer("GetTask", Task(id="3", agent="claude", directory="/"))
    terminal.answer("UpdateTask", continuing(id="3"))

    changed = "Changed --machine, --continue, --in-place and --prompt of task 3."
    assert changed in terminal.result().stderr


def test_a_files_task_has_its_own_agents_and_conversation(terminal, tmp_path):
    text = """
        [defaults]
        agent = ["gemini", "codex"]
        prompt = "go"
        until = 07:00:00
        [[task]]
        [[task]]
        agent = "codex"
        [[task]]
        continue = "claude-abc"
        directory = "."
    """
    terminal.start("run", "--from", "-", input=text)
    terminal.answer("GetConversation", imported())
    asked = terminal.answer("GetContinuation", continuing(directory=str(tmp_path)))
    assert (asked.agents, asked.directory) == ([], str(tmp_path))

    sent = tasks_of(terminal.answer("BatchCreateTasks", BatchCreateTasksResponse()))

    assert [[t.agent, *t.fallback_agents] for t in sent] == [
        ["gemini", "codex"],
        ["codex"],
        ["claude"],
    ]
    assert all(task.HasField("latest_start_time") for task in sent)
    assert sent[2].directory == str(tmp_path)
    assert terminal.result().exit_code == 0


def test_edit_replaces_all_the_agents_and_clears_until(terminal):
    before = Task(id="3", agent="a", fallback_agents=["b"], latest_start_time={"seconds": 1})
    terminal.start("edit", "3", "-a", "c", "--until", "none")
    terminal.answer("GetTask", before)

    sent = terminal.answer("UpdateTask", Task(id="3", agent="c"))

    assert sent.task == Task(id="3", agent="c")
    assert sent.update_mask.paths == ["agent", "fallback_agents", "latest_start_time"]
    assert "Changed --agent and --until of task 3." in terminal.result().stderr


def test_a_withdrawn_request_and_a_continued_conversation_are_shown(capsys):
    item = Item(id="a", complete=True, approval=Approval(title="rm *"))
    transcript = Transcript(shell=False)

    for state in (APPROVAL_STATE_PENDING, APPROVAL_STATE_WITHDRAWN):
        item.approval.state = state
        transcript.show(item)

    assert capsys.readouterr().out == "asks: rm *\nwithdrawn: rm *\n"
    assert markdown.section(item).endswith("Withdrawn with no answer: rm \\*")


def test_a_denied_request_is_named():
    item = Item(id="a", approval={"title": "rm -r build", "state": "APPROVAL_STATE_DENIED"})
    assert markdown.section(item).endswith("Denied: rm -r build")
    assert "- Continues: c-1" in markdown.heading(Conversation(continued_conversation_id="c-1"))
