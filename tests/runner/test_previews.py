"""Previews: a real dev server in a task's worktree."""

import asyncio
import socket
import sys
import urllib.request
from datetime import timedelta
from pathlib import Path

import pytest

from shiftboss.scheduler.v1 import preview_pb2 as pb
from shiftboss.scheduler.v1 import work_pb2
from shiftboss.scheduler.v1.review_pb2 import StartPreviewRequest, StopPreviewRequest
from shiftboss.scheduler.v1.scheduler_pb2 import DeleteTaskRequest, RetryTaskRequest
from shiftboss_runner.host import ports
from shiftboss_runner.repo_ops import dev_servers
from shiftboss_scheduler.change import previews
from tests.support.checks import eventually, refused
from tests.support.repositories import files_at
from tests.support.searching import files_with

SERVE = f"exec {sys.executable} -m http.server --bind 127.0.0.1 $SHIFTBOSS_PORT"
slow = pytest.mark.slow


def project(stack, command=SERVE):
    return stack.make_repository({".shiftboss.toml": f"preview = '''{command}'''\n"})


async def reaches(reviewer, task, state):
    return (await reviewer.once(task, lambda now: now.preview.state == state)).preview


async def start(reviewer, task, state=pb.PREVIEW_STATE_RUNNING):
    await reviewer.reviews.StartPreview(StartPreviewRequest(id=task.id))
    return await reaches(reviewer, task, state)


async def fetch(preview, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with await asyncio.to_thread(opener.open, preview.url + path) as response:
        return response.read().decode()


def is_closed(preview):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", preview.port)) != 0


async def test_it_serves_the_work_with_the_users_command_and_leaves_no_trace(stack, reviewer):
    repo = project(stack, f"echo $NAME >built; {SERVE}")
    own = "echo page >index; echo 'preview = \"false\"' >.shiftboss.toml"
    task = await reviewer.done(own, env={"NAME": "given"})

    preview = await start(reviewer, task)

    assert [await fetch(preview, name) for name in ("index", "built")] == ["page\n", "given\n"]
    assert (await start(reviewer, task)).id == preview.id
    assert "b/built" not in (await reviewer.diff(task)).patch
    await reviewer.merge_as_shown(task)
    await reviewer.torn_down(task)
    stopped = await reaches(reviewer, task, pb.PREVIEW_STATE_STOPPED)
    assert is_closed(preview) and not stopped.url
    assert "merged" in stopped.reason and "It made built" in stopped.reason
    assert set(files_at(repo, "main")) == {".shiftboss.toml", "index"}
    with refused("FAILED_PRECONDITION", "is merged"):
        await start(reviewer, task)


@pytest.mark.parametrize(
    ("command", "reason", "output"),
    [
        pytest.param("echo no $API_KEY; exit 3", "exited with 3", "no [", id="exits"),
        pytest.param("echo hm; sleep 600", "Nothing answered", "hm", id="silent", marks=slow),
        pytest.param("", "no preview command", "", id="none", marks=slow),
    ],
)
async def test_a_failure_says_why(stack, reviewer, monkeypatch, command, reason, output):
    if "sleep" in command:
        monkeypatch.setattr(dev_servers, "ANSWER_SECONDS", 3)
    project(stack, command)
    task = await reviewer.done("true", env={"API_KEY": "hunter2swordfish"})

    preview = await start(reviewer, task, pb.PREVIEW_STATE_FAILED)

    assert reason in preview.reason and preview.output.startswith(output)
    assert "hunter2" not in preview.output


@slow
async def test_another_program_on_its_port_is_not_taken_for_it(stack, reviewer):
    project(stack)
    task = await reviewer.done("true")
    with socket.create_server(("127.0.0.1", ports.recorded(Path(task.worktree)))):
        assert "Another program" in (await start(reviewer, task, pb.PREVIEW_STATE_FAILED)).reason


@slow
async def test_it_stops_on_request_and_starts_again_on_the_same_port(stack, reviewer):
    project(stack, f"echo more >>a; {SERVE}")
    task = await reviewer.done("echo 1 >a")
    first = await start(reviewer, task)

    stopped = (await reviewer.reviews.StopPreview(StopPreviewRequest(id=task.id))).preview

    assert stopped.state == pb.PREVIEW_STATE_STOPPED and is_closed(first)
    assert "It changed a," in stopped.reason
    assert (await start(reviewer, task)).port == first.port


@slow
async def test_it_has_stopped_before_the_task_runs_again(stack, reviewer):
    project(stack, f"echo >built; {SERVE}")
    connect = "import os, socket; print(socket.socket().connect_ex(('127.0.0.1', int(os.environ['SHIFTBOSS_PORT']))) != 0)"  # noqa: E501
    command = f'{sys.executable} -c "{connect}" >>closed; false'
    task = await stack.run(command, checkout=work_pb2.CHECKOUT_WORKTREE)
    await start(reviewer, task)

    await stack.scheduler.RetryTask(RetryTaskRequest(id=task.id))

    task = await reviewer.once(task, lambda now: now.run_count == 2 and now.HasField("end_time"))
    assert Path(task.worktree, "closed").read_text() == "True\nTrue\n"
    assert task.changes.file_count == 1
    assert "queued again" in (await reaches(reviewer, task, pb.PREVIEW_STATE_STOPPED)).reason


@slow
async def test_it_goes_with_a_deleted_task(stack, reviewer):
    project(stack, f"echo $WORD; {SERVE}")
    task = await reviewer.done("true", env={"WORD": "Zanzibar"})
    preview = await start(reviewer, task)

    await stack.scheduler.DeleteTask(DeleteTaskRequest(id=task.id))

    assert is_closed(preview)
    await eventually(lambda: not files_with(stack.home.path, "Zanzibar"))


@slow
async def test_it_outlasts_the_scheduler_but_not_the_runner(stack, reviewer):
    project(stack)
    task = await reviewer.done("echo page >index")
    preview = await start(reviewer, task)

    await stack.restart("scheduler")
    assert await fetch(preview, "index") == "page\n"
    assert (await stack.get(task)).preview == preview

    await stack.restart("runner")
    assert "runner" in (await reaches(reviewer, task, pb.PREVIEW_STATE_STOPPED)).reason
    await eventually(lambda: is_closed(preview))


@slow
async def test_it_stops_when_its_time_is_over(stack, reviewer, monkeypatch):
    monkeypatch.setattr(previews, "_LIFETIME", timedelta(seconds=1))
    project(stack, "sleep 600")
    task = await reviewer.done("true")

    assert "hour was over" in (await start(reviewer, task, pb.PREVIEW_STATE_STOPPED)).reason


@slow
async def test_it_runs_where_the_worktree_is(stack, reviewer, join):
    project(stack)
    await join("mini")
    task = await reviewer.done("echo page >index", pinned_machine="mini")
    preview = await start(reviewer, task)
    assert (preview.machine, await fetch(preview, "index")) == ("mini", "page\n")

    await reviewer.archive(task)
    await reaches(reviewer, task, pb.PREVIEW_STATE_STOPPED)
    await eventually(lambda: not Path(task.worktree).exists())
    await reviewer.unarchive(task)

    preview = await start(reviewer, task)
    assert (preview.machine, await fetch(preview, "index")) == ("laptop", "page\n")
