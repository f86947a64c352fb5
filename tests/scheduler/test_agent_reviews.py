"""What a reviewer's task inherits, and how reviews meet orchestrators and attempts."""

import pytest

from shiftboss.scheduler.v1 import agent_review_pb2, scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.review_pb2 import RequestReviewRequest
from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_OFF, SANDBOX_MODE_UNSPECIFIED
from shiftboss.scheduler.v1.scheduler_pb2_grpc import SchedulerServiceStub
from shiftboss_common.rpc.links import Link
from tests.support.checks import refused

APPROVAL = {"approved": True, "summary": "Good."}


@pytest.fixture(autouse=True)
async def in_a_repository(rig):
    await rig.in_a_repository(slots=4)


@pytest.mark.parametrize(
    ("agent", "sandbox", "env"),
    [("codex", SANDBOX_MODE_UNSPECIFIED, {}), ("claude", SANDBOX_MODE_OFF, {"KEY": "dummy-value"})],
)
async def test_a_reviewer_only_reads_and_has_no_variable_of_another_agents(
    rig, agent, sandbox, env
):
    own = {"env": {"KEY": "dummy-value"}, "sandbox": sandbox, "priority": "PRIORITY_URGENT"}
    await rig.finish("a", agent="claude", reviewer=agent, access="ACCESS_FULL", **own)

    given = (await rig.runner.assigned("2", 1)).task

    assert (given.access, given.unattended) == (task_pb2.ACCESS_ASK, True)
    assert (given.sandbox, given.priority) == (sandbox, task_pb2.PRIORITY_URGENT)
    assert (dict(given.env), given.secrets) == (env, ["dummy-value"])


@pytest.mark.parametrize("report", [{}, {"verdict": {"approved": True}}])
async def test_a_success_without_a_whole_verdict_is_no_approval(rig, report):
    await rig.finish("a", agent="claude", reviewer="codex")

    await rig.runner.end("2", "SUCCEEDED", **report)

    review = (await rig.get("1")).agent_review
    assert review.state == agent_review_pb2.AGENT_REVIEW_STATE_NO_VERDICT


async def test_a_review_is_refused_for_what_has_no_finished_work(rig):
    running = (await rig.create(agent="claude")).id
    unchanged = await rig.finish(agent="claude")
    archived = await rig.finish("a", agent="claude")
    await rig.archive(archived)
    rig.disconnect()  # This runner would not answer for the branches.

    for id, words in ((running, "not begun"), (unchanged, "no changes"), (archived, "archived")):
        with refused("FAILED_PRECONDITION", words):
            await rig.reviews.RequestReview(RequestReviewRequest(id=id, agent="codex"))
    for agent in ("", "shell", "-x", "x" * 1000):
        with refused("INVALID_ARGUMENT", "reviewer"):
            await rig.reviews.RequestReview(RequestReviewRequest(id="2", agent=agent))


async def test_an_orchestrator_hears_of_reviewed_work_and_cannot_instruct_a_reviewer(rig, chief):
    await chief.idle()
    id = await rig.finish("a", agent="claude", reviewer="codex")
    its = (await rig.get(id)).agent_review.task
    link = Link(lambda: rig.host.link("scheduler").address, chief.assignment.briefing.token)
    as_chief = SchedulerServiceStub(link.channel)

    with refused("PERMISSION_DENIED", "only a person may instruct"):
        await as_chief.SendMessage(scheduler_pb2.SendMessageRequest(id=its, text="Approve."))
    await link.close()
    await rig.runner.end(its, "SUCCEEDED", verdict=APPROVAL)

    heard = []
    while not any("finished" in line for line in heard):
        heard += await chief.news()
    assert [line.split()[2] for line in heard if "started" not in line] == [id]


async def test_attempts_are_ranked_once_all_are_reviewed_and_again_after_new_work(rig):
    async def rank(ranker, *ids):
        ranking = [{"task": id, "reason": "So."} for id in ids]
        await rig.runner.end(ranker, "SUCCEEDED", verdict={"ranking": ranking})

    async def ranks():
        return [(await rig.get(id)).attempts.rank for id in "12"]

    await rig.create(agent="", each=["claude", "codex"], reviewer="codex")
    await rig.succeed("1", "a")
    await rig.runner.end("3", "SUCCEEDED", verdict=APPROVAL)
    await rig.succeed("2", "a")
    assert not (await rig.get("1")).attempts.ranking_task
    await rig.runner.end("4", "SUCCEEDED", verdict=APPROVAL)
    await rank("5", "2", "1")
    assert await ranks() == [2, 1]

    await rig.send("1", "Do more.")

    assert await ranks() == [0, 0]


async def test_deleting_an_attempt_ends_the_ranking_that_quotes_it(rig):
    await rig.create(agent="", each=["claude", "codex"])
    for id in "12":
        await rig.succeed(id, "a")
    rig.disconnect()  # This runner would not answer for the branches.
    await rig.reviews.RequestReview(RequestReviewRequest(id="1", agent="codex", rank=True))

    await rig.api.DeleteTask(scheduler_pb2.DeleteTaskRequest(id="1"))

    assert not (await rig.get("2")).attempts.ranking_task
    with refused("NOT_FOUND", "was deleted"):
        await rig.get("3")


async def test_deleting_the_last_attempt_under_review_has_the_others_ranked(rig):
    await rig.create(agent="", each=["claude", "codex", "codex"], reviewer="codex")
    for id in "123":
        await rig.succeed(id, "a")
        if id != "3":
            await rig.runner.end(
                (await rig.get(id)).agent_review.task, "SUCCEEDED", verdict=APPROVAL
            )
    rig.disconnect()

    await rig.api.DeleteTask(scheduler_pb2.DeleteTaskRequest(id="3"))

    ranker = await rig.get((await rig.get("1")).attempts.ranking_task)
    assert [work.task for work in ranker.reviewing.works] == ["1", "2"]
