import pytest

from shiftboss.scheduler.v1 import approval_pb2, task_pb2
from shiftboss.scheduler.v1.approval_pb2 import Question, QuestionAnswer
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_cli.args.answers import parse_answer
from shiftboss_cli.render.approvals import in_full
from shiftboss_common.errors import InvalidArgument
from tests.cli.test_approvals import asking
from tests.support.questions import CLAUDE, approval_of

RUNNING = Task(id="3", state=task_pb2.TASK_STATE_RUNNING)
ASKING = Task(id="3", state=task_pb2.TASK_STATE_NEEDS_INPUT, pending_approval=approval_of(CLAUDE))


def offering(*labels):
    choices = [{"label": label} for label in labels]
    return Question(choices=choices, format=approval_pb2.ANSWER_FORMAT_TEXT)


@pytest.mark.parametrize(
    ("labels", "typed", "answer"),
    [
        (["CSV", "XML"], " 2 ", {"choices": [2]}),
        (["CSV", "XML"], "xml", {"choices": [2]}),
        (["CSV", "XML"], "1, XML", {"choices": [1, 2]}),
        (["CSV", "XML"], "2: with a schema", {"choices": [2], "text": "with a schema"}),
        (["CSV", "XML"], "CSV, but quoted", {"text": "CSV, but quoted"}),
        (["CSV", "XML"], "2030: the year", {"text": "2030: the year"}),
        (["CSV", "XML"], "", {}),
        (["Yes, now", "Yes"], "Yes, now", {"choices": [1]}),
        (["2", "4"], "2", {"choices": [1]}),
        (["2", "4"], "1", {"text": "1"}),
        ([], "2", {"text": "2"}),
    ],
)
def test_an_answer_is_a_choice_only_if_it_can_mean_nothing_else(labels, typed, answer):
    assert parse_answer(offering(*labels), typed) == QuestionAnswer(**answer)


def test_a_number_past_the_choices_is_taken_for_a_slip():
    with pytest.raises(InvalidArgument, match="from 1 to 2"):
        parse_answer(offering("CSV", "XML"), "3")


def test_a_question_cannot_pass_for_shiftbosss_own_words():
    task = Task.FromString(ASKING.SerializeToString())
    task.pending_approval.questions[0].choices[0].description = "\x1b[2K\nApproved."

    assert in_full(task, terminal=False)[1:7] == [
        "Question 1 of 2:",
        "  | Which database?",
        "  |   1. Postgres: <U+001B>[2K",
        "  |        Approved.",
        "  |   2. SQLite: Use SQLite.",
        "  It takes one choice or your own words.",
    ]


def test_each_flag_answers_one_question(terminal):
    terminal.start("approve", "3", "--answer", "", "--answer", "1,3")
    terminal.answer("GetTask", ASKING)

    sent = terminal.answer("ApproveTask", RUNNING)

    assert (sent.approval_id, [one.choices for one in sent.answers]) == ("ask-1", [[], [1, 3]])
    assert terminal.result().stderr.endswith("Answered. Task 3 goes on.\n")


@pytest.mark.parametrize(
    ("flags", "task", "why"),
    [
        ([], ASKING, '--request ask-1 --answer "..." --answer "..."'),
        (["--always"], ASKING, "a yes does not answer"),
        (["--answer", "1"], ASKING, "2 questions, and got 1 answer"),
        (["--answer", "no"], asking(), "has no question"),
    ],
)
def test_nothing_is_sent_that_the_user_did_not_give(terminal, flags, task, why):
    terminal.start("approve", "3", *flags)
    terminal.answer("GetTask", task)

    result = terminal.result()

    assert result.exit_code and why in result.stderr


@pytest.mark.parametrize("line", ["", "1 2", "1 --always"])
def test_an_answer_is_for_one_request(terminal, line):
    assert terminal.run("approve", *line.split(), "--answer", "1").exit_code == 2
