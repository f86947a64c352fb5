"""Who may answer an agent's questions, with what, and what follows if nobody does."""

import pytest

from shiftboss.scheduler.v1 import approval_pb2, flag_pb2, task_pb2
from shiftboss.scheduler.v1 import scheduler_pb2 as pb
from shiftboss.scheduler.v1.approval_pb2 import QuestionAnswer
from shiftboss.scheduler.v1.review_pb2 import GetReviewRequest
from shiftboss_common.errors import InvalidArgument
from shiftboss_scheduler.decide.flags import flags_of
from shiftboss_scheduler.validate import answers
from tests.scheduler.test_approvals import answer_to, ask, asking
from tests.scheduler.test_brakes import Chief
from tests.support.checks import refused
from tests.support.questions import CLAUDE, CODEX, TOOL, approval_of

FIRST = {"choices": [1]}
SECRET = "hunter2-hunter2"


@pytest.mark.parametrize(
    ("form", "given", "why"),
    [
        (CLAUDE, [FIRST], "2 questions, and got 1 answer"),
        (CLAUDE, [{}, {"text": " "}], "Nothing is answered"),
        (CLAUDE, [{"choices": [1, 2]}, {}], "Question 1 takes only one choice"),
        (CLAUDE, [{}, {"choices": [0]}], "Question 2 has the choices 1 to 3"),
        (CODEX, [{"choices": [3]}], "has the choices 1 to 2"),
        (CODEX, [{"text": "x" * 2001}], "at most 2,000 characters"),
        (TOOL, [FIRST, {}, {}], "Question 2 needs an answer"),
        (TOOL, [{"text": "Mars"}, {"text": "1"}, {}], "only its choices"),
        (TOOL, [FIRST, FIRST, {}], "has no choices"),
        (TOOL, [FIRST, {"text": "1.5"}, {}], "a whole number"),
        (TOOL, [FIRST, {"text": "6"}, {}], "takes from 1 to 5"),
    ],
)
def test_an_answer_that_does_not_fit_is_refused(form, given, why):
    with pytest.raises(InvalidArgument, match=why):
        answers.checked(approval_of(form).questions, [QuestionAnswer(**one) for one in given])


async def test_a_yes_answers_no_question_and_an_answer_grants_no_permission(rig):
    await rig.start()
    await rig.begin(access=task_pb2.ACCESS_FULL, secrets=[SECRET])
    await ask(rig, "1", asking("command"))
    with refused("FAILED_PRECONDITION", "has no question"):
        await rig.approve("1", "command", answers=[FIRST])
    await rig.deny("1", "command")
    question = approval_of(CODEX, "q")
    question.questions[0].choices[0].label = SECRET
    waiting = await ask(rig, "1", question)

    for fields in ({}, {"always": True}):
        with refused("FAILED_PRECONDITION", "a yes does not answer"):
            await rig.approve("1", "q", **fields)
    with refused("INVALID_ARGUMENT", "one request only"):
        await rig.approve("1", "q", always=True, answers=[FIRST])
    await rig.approve("1", "q", answers=[{"text": f"Log in with {SECRET}"}])

    assert SECRET in (await answer_to(rig, "1", "q")).approval.questions[0].answer.text
    assert SECRET not in str([waiting, await rig.events()])


@pytest.mark.parametrize("accepted", [[], [flag_pb2.FLAG_KIND_ASSUMED]])
async def test_work_that_rests_on_an_assumption_is_ready_only_if_that_was_accepted(rig, accepted):
    await rig.in_a_repository()
    await rig.begin(unattended=True, accepted_flags=accepted)
    await rig.runner.report("1", "RUNNING", approval=approval_of(CODEX))
    await rig.runner.report("1", "RUNNING", assumptions=["SQLite will do."])
    await rig.succeed("1", "a", passed=True)
    await rig.until("1", "SUCCEEDED")

    review = await rig.reviews.GetReview(GetReviewRequest(id="1"))

    (flag,) = review.flags
    assert (review.ready, flag.summary) == (bool(accepted), 'had to decide "Which database?"')
    assert [one.text for one in flag.evidence] == [
        "Asked: Which database?",
        "Assumed: SQLite will do.",
    ]
    sent = await rig.api.SendMessage(pb.SendMessageRequest(id="1", text="Use Postgres."))
    assert not sent.HasField("assumptions")


async def test_a_retry_keeps_the_assumptions_since_it_keeps_the_work(rig):
    await rig.start()
    await rig.begin(unattended=True)
    await rig.runner.report("1", "RUNNING", approval=approval_of(CODEX))
    await rig.runner.end("1", "FAILED")
    await rig.until("1", "FAILED")

    assert (await rig.retry("1")).assumptions.questions == ["Which database?"]


def test_many_questions_do_not_crowd_out_what_was_assumed():
    task = task_pb2.Task(state=task_pb2.TASK_STATE_SUCCEEDED)
    task.assumptions.questions.extend(map(str, range(10)))

    (flag,) = (
        one
        for one in flags_of(task, project_has_check=True)
        if one.kind == flag_pb2.FLAG_KIND_ASSUMED
    )

    assert (flag.evidence[-1].text, flag.evidence_count) == ("It did not say what it assumed.", 11)


async def test_a_question_that_a_person_denies_is_left_to_the_agent(rig):
    await rig.start()
    await rig.begin()
    await ask(rig, "1", approval_of(CODEX, "q"))

    task = await rig.deny("1", "q", reason="Keep it simple.")

    answer = await answer_to(rig, "1", "q")
    assert answer.approval.state == approval_pb2.APPROVAL_STATE_DENIED
    assert "Keep it simple." in answer.reason and "Assumed:" in answer.reason
    assert (task.assumptions.questions, task.denials) == (["Which database?"], [])


async def test_an_orchestrator_answers_an_agents_question_and_no_tools_form(rig):
    await (chief := Chief(rig)).start()
    ids = [(await rig.begin(workspace="web")).id for _ in range(2)]
    for id, form in zip(ids, (TOOL, CODEX), strict=True):
        await ask(rig, id, approval_of(form))

    filled_in = [FIRST, {"text": "1"}, {}]
    await chief.is_refused(lambda: chief.approve(ids[0], answers=filled_in), "only a person")
    await chief.approve(ids[1], answers=[FIRST])

    assert (await answer_to(rig, ids[1], "ask-1")).approval.questions[0].answer.choices == [1]
    assert "The orchestrator answered." in [event.note for event in await rig.events()]
    assert await chief.start_count() == 1
