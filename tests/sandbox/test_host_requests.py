"""A connection to a host that is not allowed is a request like any other."""

from datetime import timedelta

import pytest

from shiftboss.scheduler.v1 import approval_pb2, task_pb2
from shiftboss_runner.agents import dialogue
from tests.sandbox.servers import provide, web_server
from tests.support.checks import eventually

SUCCEEDED = task_pb2.TASK_STATE_SUCCEEDED


@pytest.fixture
async def web(unstarted):
    provide(unstarted, "curl")
    async with web_server() as web:
        web.host = f"localhost:{web.port}"
        web.get = f"curl -sS --noproxy '' {web.host}"
        # This ends the client once the test has seen its request.
        web.give_up = f"{web.get} & until [ -e seen ]; do sleep 0.05; done; kill $!; wait $!"
        yield web


def submit(stack, *script, **fields):
    return stack.submit("\n".join(script), "scripted", access=task_pb2.ACCESS_EDIT, **fields)


async def told(stack, task):
    """Return what the agent said, which repeats what Shiftboss told it."""
    return "\n".join(await stack.texts(task, "assistant"))


async def test_one_approval_serves_every_connection_of_the_agent_and_its_check(stack, web):
    task = await submit(
        stack, f"run for n in 1 2 3; do {web.get}/$n & done; wait", check=f"{web.get}/check"
    )

    asked = (await stack.asking(task)).pending_approval
    assert (asked.kind, asked.host) == (approval_pb2.APPROVAL_KIND_HOST, web.host)
    assert not web.requests
    await stack.approve(task)

    ended = await stack.ended(task)
    assert (ended.state, list(ended.blocked), await told(stack, task)) == (SUCCEEDED, [], "")
    assert sorted(request.target for request in web.requests) == [b"/1", b"/2", b"/3", b"/check"]


async def test_an_unattended_agent_is_denied_once_and_told(stack, web):
    task = await submit(stack, f"run {web.get} > first; {web.get} > second", unattended=True)

    ended = await stack.ended(task)

    assert (ended.state, [one.target for one in ended.blocked]) == (SUCCEEDED, [web.host])
    assert f"{web.host} is not an allowed host" in (stack.directory / "second").read_text()
    assert (await told(stack, task)).count(f"This request was denied: Connect to {web.host}") == 1
    assert f"project allow --host {web.host}" in "".join(await stack.texts(task, "note"))
    assert not web.requests


@pytest.mark.slow
async def test_an_agent_whose_client_gave_up_hears_of_the_approval(stack, web):
    task = await submit(
        stack, f"run {web.give_up}; echo > left", "say done", f"later run {web.get}/again"
    )
    await stack.asking(task)
    (stack.directory / "seen").touch()
    await stack.written("left")
    await eventually(lambda: stack.texts(task, "assistant"))

    await stack.approve(task, always=True)

    assert (await stack.ended(task)).state == SUCCEEDED
    assert f"may connect to {web.host} from here on" in await told(stack, task)
    following = await submit(stack, f"run curl -sS {web.host}/next", unattended=True)
    await stack.ended(following)
    assert [request.target for request in web.requests] == [b"/again", b"/next"]


@pytest.mark.slow
async def test_a_check_that_gave_up_runs_again_once_its_host_is_allowed(stack, web):
    check = f"if [ -e seen ]; then {web.get}/again; else {web.give_up}; echo > left; false; fi"
    task = await submit(stack, "say done", check=check, max_check_retries=0)
    await stack.asking(task)
    (stack.directory / "seen").touch()
    await stack.written("left")

    await stack.approve(task)

    ended = await stack.ended(task)
    assert (ended.state, ended.check_result.attempt_count) == (SUCCEEDED, 1)
    assert [request.target for request in web.requests] == [b"/again"]


@pytest.mark.slow
async def test_an_urgent_message_withdraws_the_request(stack, web):
    task = await submit(stack, f"run {web.get}")
    await stack.asking(task)

    await stack.send(task, "say heard", now=True)

    assert (await stack.ended(task)).state == SUCCEEDED
    assert (await told(stack, task)).endswith("heard")
    assert not web.requests


@pytest.mark.slow
async def test_an_answer_that_comes_after_the_run_has_ended_reaches_the_next(unstarted, web):
    stack = unstarted
    stack.settings["approval_timeout"] = timedelta(seconds=1)
    await stack.start()
    task = await submit(stack, f"always run {web.get}/page")
    await stack.asking(task)
    await eventually(lambda: not stack.spools)

    await stack.approve(task)

    assert (await stack.ended(task)).state == SUCCEEDED
    assert [request.target for request in web.requests] == [b"/page"]


def starting_with(stack, command):
    agent = stack.agents["scripted"]
    agent["command"] = ["sh", "-c", f'{command} > /dev/null && exec "$@"', "sh", *agent["command"]]


async def test_a_host_that_an_agent_needs_to_start_is_asked_for(unstarted, web):
    stack = unstarted
    starting_with(stack, f"{web.get}/package")
    await stack.start()
    task = await submit(stack, "say done")

    assert (await stack.asking(task)).pending_approval.host == web.host
    await stack.approve(task)

    ended = await stack.ended(task)
    assert (ended.state, list(ended.blocked), await told(stack, task)) == (SUCCEEDED, [], "done")
    assert [request.target for request in web.requests] == [b"/package"]


@pytest.mark.slow
async def test_the_time_to_start_does_not_run_while_a_person_is_asked(unstarted, web, monkeypatch):
    stack = unstarted
    monkeypatch.setattr(dialogue, "OPEN_SECONDS", 5)
    stack.settings["approval_timeout"] = timedelta(seconds=6)
    starting_with(stack, f"{web.get}/package")
    await stack.start()
    task = await submit(stack, "say done")
    await stack.asking(task)
    await eventually(lambda: not stack.spools)

    await stack.approve(task)

    assert (await stack.ended(task)).state == SUCCEEDED
    assert await told(stack, task) == "done"
