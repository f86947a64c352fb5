import random
import re

import pytest

from shiftboss.scheduler.v1 import approval_pb2, pause_pb2, task_pb2
from shiftboss.scheduler.v1.approval_pb2 import Approval
from shiftboss.scheduler.v1.scheduler_pb2 import (
    ListPausesResponse,
    ListTasksResponse,
    TaskEvent,
    WatchTasksResponse,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.workspaces_pb2 import Project
from shiftboss_cli.render.approvals import in_brief, in_full
from shiftboss_cli.render.verbatim import quoted
from shiftboss_common.text.verbatim import visible

NEEDS_INPUT, RUNNING = task_pb2.TASK_STATE_NEEDS_INPUT, task_pb2.TASK_STATE_RUNNING


def asking(id="3", command="npm test", **more):
    fields = {"id": f"r{id}", "kind": approval_pb2.APPROVAL_KIND_COMMAND, "title": "Tidy up"}
    approval = Approval(command=command, **fields | more)
    return Task(id=id, state=NEEDS_INPUT, project="1", pending_approval=approval)


def listed(*tasks):
    return ListTasksResponse(tasks=tasks, total_size=len(tasks))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("ls \x1b]0; rm -r . ;\x07", "ls <U+001B>]0; rm -r . ;<U+0007>"),
        ("rm -r .\rls", "rm -r .<U+000D>ls"),
        ("cat \u202etxt.exe", "cat <U+202E>txt.exe"),
        ("a\u200bb\u00a0c\u3164d\U000e0041", "a<U+200B>b<U+00A0>c<U+3164>d<U+E0041>"),
        ("ls" + " " * 3000 + "; rm x", "ls <3,000 spaces> ; rm x"),
        ("rm x" + "\n" * 200 + "ls", "rm x\n<199 empty lines>\nls"),
        ("grep 'größe' 日本語.txt", "grep 'größe' 日本語.txt"),
    ],
)
def test_nothing_in_a_command_can_hide(text, shown):
    assert visible(text) == shown


def test_wrapped_rows_fit_the_screen_and_lose_nothing(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    pieces = ["rm", " ", "-", "\n", "\t", "\x1b[2K", "\r", "\u2028", "界", "x" * 50, "Approved."]
    chance = random.Random(5)
    for _ in range(200):
        text = "".join(chance.choices(pieces, k=30))

        rows = quoted(text, wrap=True)

        assert all(row.isprintable() and len(row) + row.count("界") <= 40 for row in rows)
        joined = "".join(re.sub("^  : ", "", re.sub(r"^  \| ", "\n", row)) for row in rows)
        assert joined == "\n" + visible(text).strip("\n")


def test_a_title_cannot_stand_in_for_a_command_and_a_cut_is_said():
    task = asking(command="ls \u0430\n" + "x\n" * 300, truncated=True)

    assert "Tidy up" not in in_brief(task.pending_approval)
    assert in_brief(task.pending_approval).endswith(" more>")
    assert [line.split()[:3] for line in in_full(task, terminal=True)[-3:]] == [
        ["That", "is", "301"],
        ["The", "command", "has"],
        ["This", "is", "only"],
    ]


def test_approve_answers_the_request_that_it_printed(terminal):
    terminal.start("approve", "3")
    terminal.answer("GetTask", asking())

    sent = terminal.answer("ApproveTask", Task(id="3", state=RUNNING))

    assert (sent.id, sent.approval_id, sent.always) == ("3", "r3", False)
    assert terminal.result().stderr == (
        "Task 3 asks to run:\n  | npm test\nApproved. Task 3 goes on.\n"
    )


@pytest.mark.parametrize("verb", ["approve", "deny"])
@pytest.mark.parametrize("named", ["r2", ""])
def test_an_answer_to_an_earlier_request_is_not_sent(terminal, verb, named):
    terminal.start(verb, "3", "--request", named)
    terminal.answer("GetTask", asking())

    result = terminal.result()

    assert (result.exit_code, "asks something else" in result.stderr) == (1, True)


def test_always_does_not_answer_the_next_request_of_a_task_that_it_released(terminal):
    terminal.start("approve", "3", "4", "--always")
    terminal.answer("GetTask", asking("3"))
    terminal.answer("GetTask", asking("4"))
    terminal.answer("ListTasks", listed(asking("3"), asking("4")))
    assert terminal.answer("ApproveTask", Task(id="3", state=RUNNING)).always
    next_request = asking("4", "rm -r .")
    next_request.pending_approval.id = "later"
    terminal.answer("ListTasks", listed(next_request))

    result = terminal.result()

    assert (result.exit_code, "That also answers task 4." in result.stderr) == (0, True)


def test_deny_goes_on_after_a_task_that_asks_nothing(terminal):
    terminal.start("deny", "2", "3", "--reason", "too much")
    terminal.answer("GetTask", Task(id="2", state=RUNNING, machine="laptop"))
    terminal.answer("GetTask", asking(command="", kind=approval_pb2.APPROVAL_KIND_PLAN, detail="A"))

    sent = terminal.answer("DenyTask", Task(id="3", state=task_pb2.TASK_STATE_CANCELLED))

    assert (sent.approval_id, sent.reason) == ("r3", "too much")
    result = terminal.result()
    assert result.exit_code == 1
    assert "Task 2 asks nothing; it runs on laptop." in result.stderr
    assert "  | A\nThe plan is dropped, and task 3 is cancelled." in result.stderr


@pytest.mark.parametrize(
    "line", ["approve", "approve --always", "deny", "deny 1 2 --request r", "project allow a b"]
)
def test_an_unclear_answer_is_wrong_usage(terminal, line):
    assert terminal.run(*line.split(), input="y\n").exit_code == 2


def test_ps_puts_requests_first_and_counts_held_messages(terminal):
    pause = pause_pb2.Pause(state=pause_pb2.PAUSE_STATE_PAUSED, actor=pause_pb2.ACTOR_PERSON)
    paused = Task(id="2", state=task_pb2.TASK_STATE_PAUSED, pause=pause, queued_message_count=2)
    ended = Task(id="1", state=task_pb2.TASK_STATE_SUCCEEDED)
    terminal.start("ps")
    for page in ([], [], [asking(command="ls\nrm x")], [paused], [ended]):
        terminal.answer("ListTasks", listed(*page))

    _, first, _, last = terminal.result().stdout.splitlines()

    assert first.startswith("3   needs input")
    assert first.endswith("asks to run: ls <newline> rm x")
    assert last.endswith("2 messages held; by a person until resumed")


def test_show_ends_with_the_request_and_the_ways_to_answer_it(terminal):
    task = asking(command="", kind=approval_pb2.APPROVAL_KIND_EDIT, detail="-a\n+b\n")
    task.MergeFrom(Task(model_display_name="Opus 5.5", usage={"cost_usd": 1.5}, unattended=True))
    terminal.start("show", "3")
    terminal.answer("GetTask", task)
    terminal.answer("ListPauses", ListPausesResponse())

    lines = [" ".join(line.split()) for line in terminal.result().stdout.splitlines()]

    assert {"Model Opus 5.5", "Cost $1.50", "Access edit, unattended"} < set(lines)
    assert lines[-5:] == [
        "| -a",
        "| +b",
        "",
        "Yes shiftboss approve 3 --request r3",
        "No shiftboss deny 3 --request r3",
    ]


def test_wait_tells_of_each_request_once(terminal):
    terminal.start("wait", "3")
    _, watch = terminal.stream("WatchTasks")
    watch.send_response(WatchTasksResponse())
    terminal.answer("GetTask", asking())
    second = asking(command="make")
    second.pending_approval.id = "second"
    tasks = [asking(), asking("9"), second, Task(id="3", state=task_pb2.TASK_STATE_SUCCEEDED)]
    watch.send_response(WatchTasksResponse(events=[TaskEvent(task=task) for task in tasks]))

    assert re.findall("asks to run: (.*)", terminal.result().stderr) == ["npm test", "make"]


def test_disallow_takes_a_command_as_it_is_shown_and_refuses_an_unlisted_one(terminal):
    project = Project(id="1", allowed_commands=["make", "ls\nls\u200b"])
    terminal.start("project", "disallow", "ls <newline> ls<U+200B>")
    terminal.answer("OpenProject", project)
    sent = terminal.answer("EditProjectLists", project)
    assert (sent.remove.allowed_commands, terminal.result().exit_code) == (["ls\nls\u200b"], 0)

    terminal.start("project", "disallow", "make test")
    terminal.answer("OpenProject", project)
    assert terminal.result().exit_code == 1
