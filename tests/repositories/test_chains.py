"""Work flows through every link of a chain, with real processes and a real repository."""

from pathlib import Path

import grpc
import pytest

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.scheduler_pb2 import (
    BatchCreateTasksRequest,
    DeleteTaskRequest,
    RetryTaskRequest,
    SendMessageRequest,
    UpdateTaskRequest,
)
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE, CHECKOUT_WORKTREE
from tests.e2e.test_review import Fleet, _with_the_homes_token  # noqa: F401 - A fixture.
from tests.support.fake_gh import FakeGh
from tests.support.repositories import add_origin, files_at, git, make_repository

LATER = {"earliest_start_time": {"seconds": 4_000_000_000}}


@pytest.fixture(scope="module")
def fleet(shared_boss):
    return Fleet(shared_boss)


@pytest.fixture
def repository(fleet, tmp_path):
    files = {".gitignore": "dist\nready\n", ".shiftboss.toml": 'set_up = "touch ready"'}
    return fleet.enter(tmp_path / "app", files)


def command(fleet, line, *after, **fields):
    return fleet.queue(line, agent="shell", after=after, **fields)


def edit(fleet, id, **fields):
    request = UpdateTaskRequest(task={"id": id, **fields}, update_mask={"paths": list(fields)})
    fleet.scheduler.UpdateTask(request)


@pytest.mark.slow
def test_work_passes_commands_in_place_links_and_other_projects(fleet, repository, tmp_path):
    first = fleet.queue("edit one.txt 1")
    builds = command(fleet, "cat ready one.txt > dist", first)
    in_place = command(fleet, "test ! -e one.txt", builds, checkout=CHECKOUT_IN_PLACE)
    elsewhere = command(fleet, "true", in_place, directory=str(make_repository(tmp_path / "lib")))
    last = fleet.queue("run cat one.txt > two.txt", after=[elsewhere])

    fleet.succeeded(last)

    assert fleet.task(elsewhere).checkout == CHECKOUT_IN_PLACE
    reviews = fleet.boss.json("review", "--project", ".")["reviews"]
    assert [review["task"]["id"] for review in reviews] == [first, last]
    assert reviews[1]["predecessors"]["tasks"] == [first]
    fleet.boss("merge", last)
    assert {"one.txt", "two.txt"} <= files_at(repository, "main")
    fleet.torn_down(first)
    assert Path(fleet.task(builds).worktree, "dist").read_text() == "1"


def test_a_commands_checkout_follows_its_chain_in_a_batch_and_through_edits(fleet, repository):
    def entry(name, agent, *after, **fields):
        return {"name": name, "task": {"prompt": name, "agent": agent, "after": after, **fields}}

    entries = [
        entry("publish", "shell", "test"),
        entry("test", "shell", "fix"),
        entry("fix", "scripted", base="next"),
        entry("here", "shell", "fix", checkout=CHECKOUT_IN_PLACE),
    ]
    git(repository, "branch", "next")
    defaults = {"directory": str(repository), **LATER}
    request = BatchCreateTasksRequest(entries=entries, defaults=defaults)
    outcomes = fleet.scheduler.BatchCreateTasks(request).outcomes
    publish, test, fix, here = (outcome.id for outcome in outcomes)

    def checkouts():
        return [(t.checkout, t.base) for t in map(fleet.task, (publish, test, here))]

    with_work, without = (CHECKOUT_WORKTREE, "next"), (CHECKOUT_IN_PLACE, "")
    assert checkouts() == [with_work, with_work, without]
    edit(fleet, test, after=[])
    assert checkouts() == [without, without, without]
    edit(fleet, test, after=[fix])
    edit(fleet, test, max_retries=1)
    edit(fleet, here, after=[test])
    assert checkouts() == [with_work, with_work, without]
    edit(fleet, test, checkout=CHECKOUT_IN_PLACE)
    assert checkouts() == [with_work, without, without]


def test_a_command_in_an_ignored_folder_is_refused_the_worktree_that_would_lack_it(
    fleet, repository
):
    (repository / "dist").mkdir()
    there = {"directory": str(repository / "dist"), **LATER}
    command(fleet, "true", command(fleet, "true", **LATER), **there)

    with pytest.raises(grpc.RpcError, match="use --in-place"):
        command(fleet, "true", fleet.queue("say Hello", **LATER), **there)


@pytest.mark.slow
def test_a_retried_command_runs_on_the_mended_work(fleet, repository):
    first = fleet.queue("edit one.txt false")
    test = command(fleet, "sh one.txt", first)
    fleet.until(test, lambda task: task.state == task_pb2.TASK_STATE_FAILED)
    fleet.scheduler.SendMessage(SendMessageRequest(id=first, text="edit one.txt true"))
    fleet.succeeded(first)

    fleet.scheduler.RetryTask(RetryTaskRequest(id=test))

    assert fleet.succeeded(test).changes.file_count == 0


@pytest.mark.slow
def test_a_retried_command_is_set_up_for_the_mended_work(fleet, tmp_path):
    settings = 'set_up = "cat wanted > installed"'
    files = {".gitignore": "installed\n", "wanted": "true", ".shiftboss.toml": settings}
    fleet.enter(tmp_path / "app", files)
    first = fleet.queue("edit wanted false")
    test = command(fleet, "sh installed", first)
    fleet.until(test, lambda task: task.state == task_pb2.TASK_STATE_FAILED)
    fleet.scheduler.SendMessage(SendMessageRequest(id=first, text="edit wanted exit 0"))
    fleet.succeeded(first)

    fleet.scheduler.RetryTask(RetryTaskRequest(id=test))

    assert Path(fleet.succeeded(test).worktree, "installed").read_text().strip() == "exit 0"


@pytest.mark.slow
def test_a_pull_request_is_stacked_across_links_even_once_one_is_deleted(fleet, repository):
    gh = FakeGh(fleet.boss.bin, add_origin(repository, repository.with_name("origin.git")))
    first = fleet.queue("edit one.txt 1")
    link = command(fleet, "true", first, checkout=CHECKOUT_IN_PLACE)
    last = fleet.queue("edit two.txt 2", after=[command(fleet, "true", link)])
    fleet.succeeded(last)

    with pytest.raises(grpc.RpcError, match=f"is needed by task {last}"):
        fleet.scheduler.DeleteTask(DeleteTaskRequest(id=first))
    fleet.scheduler.DeleteTask(DeleteTaskRequest(id=link))
    fleet.boss("pr", first, last)

    assert [pull["baseRefName"] for pull in gh.pull_requests] == ["main", fleet.task(first).branch]
