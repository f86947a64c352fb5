"""A forge that fails, and a server that stops, delay a round and repeat no part of it."""

import pytest

from shiftboss_common.contracts.following import describe_forge_status
from tests.following.followers import answering, slow
from tests.support.forges.github import Fault
from tests.support.forges.serving import Reply
from tests.support.repositories import git

pytestmark = slow


@pytest.mark.parametrize("fault", [Fault.DOWN, Fault.LIMITED, Fault.HTML, Fault.WRONG_SHAPE])
async def test_a_failing_forge_is_shown_and_loses_nothing(follower, forge, fault):
    task = await follower.opened()
    with forge.failing(fault, "/reviews"):
        follower.comment(task, "edit code second")
        task = await follower.once(task, lambda now: now.forge_status.problem)
        assert describe_forge_status(task)[1].startswith("delayed: ") and task.run_count == 1

    task = await follower.after_round(task)
    assert (task.run_count, len(follower.answers(task))) == (2, 1)
    await follower.once(task, lambda now: not now.forge_status.problem)


async def test_an_answer_whose_receipt_is_lost_is_not_posted_again(follower, forge):
    task = await follower.opened()
    with forge.failing(Fault.LOST_ANSWER, "^POST .*/replies", times=2):
        follower.comment(task, "edit code second", answering("One.", "Two."))
        task = await follower.after_round(task)

    one, two = follower.answers(task)
    assert "> One." in one and "> Two." in two and task.run_count == 2


async def test_an_answer_that_is_refused_asks_the_user_until_it_goes_through(follower, forge):
    task = await follower.opened()
    refusal = Reply(422, b'{"message": "One pending review"}', {"content-type": "application/json"})
    with forge.intercepting("^POST .*/replies", lambda *_: refusal):
        follower.comment(task, "edit code second")
        task = await follower.held(task, "cannot post its answers")

    task = await follower.after_round(task)
    assert len(follower.answers(task)) == 1 and not task.following.hold


async def test_an_unchanged_pull_request_costs_only_conditional_requests(follower, forge):
    task = await follower.opened()
    follower.comment(task, "edit code second")
    task = await follower.polled(await follower.after_round(task), 12)

    since = len(forge.requests)
    await follower.polled(task, 12)

    assert all("if-none-match" in request.headers for request in forge.requests[since:])


@pytest.mark.parametrize("part", ["scheduler", "runner"])
async def test_a_restart_in_mid_turn_repeats_nothing(stack, follower, tmp_path, part):
    task = await follower.opened()
    follower.comment(task, f"edit code second\nwait {tmp_path / 'go'}")
    await follower.once(task, lambda now: now.following.round_state and now.run_count == 2)
    await stack.running(task)

    await stack.restart(part)
    (tmp_path / "go").touch()
    task = await follower.polled(await follower.after_round(task))

    assert task.following.round_count == len(follower.answers(task)) == 1
    assert git(stack.directory, "show", f"{follower.head(task)}:code") == "second"
