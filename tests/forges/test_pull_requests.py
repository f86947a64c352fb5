"""Pull requests on a forge whose token the server has. No `gh` is on the PATH."""

import threading

import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE
from shiftboss.internal.runner.v1 import pulls_pb2, pulls_pb2_grpc
from shiftboss.scheduler.v1 import work_pb2
from shiftboss.scheduler.v1.forge_pb2 import LogInToForgeRequest
from shiftboss.scheduler.v1.forge_pb2_grpc import ForgeServiceStub
from shiftboss.scheduler.v1.task_pb2 import Task, Trigger
from shiftboss_runner.repo_ops import descriptions
from shiftboss_runner.repo_ops.pulls import Pulls
from shiftboss_scheduler.api import pulls
from tests.runner.repo_ops import Reviewer
from tests.support.checks import PATIENCE_SECONDS, eventually, refused
from tests.support.forges.github import Fault, GitHubSite
from tests.support.repositories import git
from tests.support.stack import MACHINE

slow = pytest.mark.slow
on_both = pytest.mark.parametrize("kind", ["github", pytest.param("gitea", marks=slow)])


@pytest.fixture
def kind():
    return "github"


@pytest.fixture
def forge(request, kind, tmp_path):
    if kind == "gitea":
        yield request.getfixturevalue("gitea_site")
    else:
        with GitHubSite(tmp_path / "github") as site:
            yield site


@pytest.fixture
def hosted(forge):
    return forge.new_repository()


@pytest.fixture
async def reviewer(stack, host, forge, hosted):
    repo = stack.make_repository()
    git(repo, "remote", "add", "origin", hosted.push_url)
    git(repo, "fetch", "-q", "origin")
    git(repo, "reset", "-q", "--hard", "origin/main")
    request = LogInToForgeRequest(url=forge.address, token=forge.token())
    await ForgeServiceStub(host.link("scheduler").channel).LogInToForge(request)
    return Reviewer(stack, host)


@on_both
async def test_a_stack_is_opened_and_its_merge_archives_the_task(stack, reviewer, hosted):
    lower = await reviewer.done("touch one", title="One", open_pull_request=True)
    lower = await reviewer.once(lower, lambda task: task.pull_request.url)
    upper = await reviewer.pr(await reviewer.done("touch two", after=[lower.id]))
    await reviewer.pr(upper)

    first, second = hosted.pulls()
    assert (first.title, first.target, first.is_draft) == ("One", "main", True)
    assert (second.target, second.head_commit) == (lower.branch, upper.changes.head_commit)
    assert lower.pull_request.url.startswith(hosted.repository.url)

    merge = hosted.merge(first.number, squash=True)
    hosted.close(second.number)
    assert await reviewer.refresh() == []

    assert (await reviewer.torn_down(lower)).changes.merge_commit == merge
    assert (await stack.get(upper)).changes.review_state == work_pb2.REVIEW_STATE_CLOSED


@slow
@on_both
async def test_an_organisations_fork_opens_it_upstream(stack, reviewer, hosted):
    git(stack.directory, "remote", "rename", "origin", "upstream")
    git(stack.directory, "remote", "add", "origin", hosted.fork("acme").push_url)

    task = await reviewer.pr(await reviewer.done("touch own"))

    [pull] = hosted.pulls()
    assert (pull.branch, pull.head_commit) == (task.branch, task.changes.head_commit)
    merge = hosted.merge(pull.number)
    await reviewer.refresh()
    assert (await reviewer.torn_down(task)).changes.merge_commit == merge


@slow
async def test_remotes_on_two_forges_are_not_mixed_up(stack, host, reviewer, hosted):
    git(stack.directory, "remote", "rename", "origin", "upstream")
    git(stack.directory, "remote", "add", "origin", "http://127.0.0.1:1/owner/app.git")
    task = await reviewer.done("touch own")
    with refused("FAILED_PRECONDITION", "origin is on http://127.0.0.1:1", "git remote rename"):
        await reviewer.pr(task)
    request = LogInToForgeRequest(project=task.project, token="for-origin")
    with refused("FAILED_PRECONDITION", "forge login URL"):
        await ForgeServiceStub(host.link("scheduler").channel).LogInToForge(request)


@pytest.mark.parametrize(
    ("upstream", "cause"),
    [("http://127.0.0.1:1/owner/app.git", "git remote rename"), ("../app", "named upstream")],
)
async def test_an_upstream_elsewhere_is_refused_before_the_push(
    stack, reviewer, hosted, upstream, cause
):
    git(stack.directory, "remote", "add", "upstream", upstream)
    task = await reviewer.done("touch own")
    with refused("FAILED_PRECONDITION", cause):
        await reviewer.pr(task)
    assert not hosted.tip(task.branch)


@slow
@pytest.mark.parametrize("merged", [False, True])
async def test_one_that_ended_before_it_was_recorded_is_not_opened_again(
    reviewer, forge, hosted, merged
):
    task = await reviewer.done("touch own")
    with (
        forge.failing(Fault.LOST_ANSWER, "^POST .*/pulls"),
        refused("FAILED_PRECONDITION", "not available"),
    ):
        await reviewer.pr(task)
    [pull] = hosted.pulls()
    merge = hosted.merge(pull.number, squash=True) if merged else hosted.close(pull.number)

    task = await reviewer.pr(task)

    assert len(hosted.pulls()) == 1 and task.pull_request.url.endswith(f"/{pull.number}")
    if merged:
        assert task.changes.merge_commit == merge
    else:
        assert task.changes.review_state == work_pb2.REVIEW_STATE_CLOSED
        await reviewer.pr(task)  # Asked for with the closed one in view.
        assert len(hosted.pulls()) == 2


@slow
async def test_a_joined_machine_gets_one_pull_request_a_push_in_one_repository(
    stack, reviewer, forge, hosted, monkeypatch
):
    monkeypatch.setattr(pulls, "own_name", lambda machines: "another", raising=False)
    create = Pulls.create_draft

    async def twice(*arguments, **fields):
        hosted.close(int((await create(*arguments, **fields)).url.rpartition("/")[2]))
        return await create(*arguments, **fields)

    task, other = await reviewer.done("touch own"), forge.new_repository()
    with monkeypatch.context() as patch, refused("FAILED_PRECONDITION", "not waiting"):
        patch.setattr(Pulls, "create_draft", twice)
        await reviewer.pr(task)
    assert len(hosted.pulls()) == 1

    git(stack.directory, "remote", "set-url", "origin", other.push_url)
    await stack.restart("scheduler")
    task = await reviewer.done("touch more")
    with refused("FAILED_PRECONDITION", hosted.repository.url, "forge-repositories.json"):
        await reviewer.pr(task)
    assert other.pulls() == []


async def test_a_lost_answer_makes_no_second_one(reviewer, forge, hosted):
    task = await reviewer.done("touch own")
    with (
        forge.failing(Fault.LOST_ANSWER, "^POST .*/pulls"),
        refused("FAILED_PRECONDITION", "not available"),
    ):
        await reviewer.pr(task)
    assert (await reviewer.pr(task)).pull_request.url and len(hosted.pulls()) == 1


@slow
@pytest.mark.parametrize("part", ["scheduler", "runner"])
async def test_a_crash_once_it_is_open_makes_no_second_one(stack, reviewer, forge, hosted, part):
    opened, crashed = threading.Event(), threading.Event()

    def stall(_request, carry_out):
        reply = carry_out()
        opened.set()
        crashed.wait(PATIENCE_SECONDS)
        return reply

    with forge.intercepting("^POST .*/pulls", stall):
        task = await reviewer.done("touch own", open_pull_request=True)
        await eventually(opened.is_set)
        await stack.stop(part)
        crashed.set()
    await stack.start(part)

    await reviewer.once(task, lambda now: now.pull_request.url)
    assert len(hosted.pulls()) == 1


@slow
async def test_a_machine_uses_the_token_only_for_the_push_that_it_was_given(
    host, reviewer, forge, hosted
):
    link = host.link("scheduler", ROLE_MACHINE, MACHINE)
    request = pulls_pb2.CreatePullRequest(op="1", remotes={"origin": [hosted.repository.url]})
    with refused("PERMISSION_DENIED", "not waiting"):
        await pulls_pb2_grpc.PullServiceStub(link.channel).CreatePull(request)
    assert hosted.pulls() == []


@on_both
def test_only_the_tasks_own_issue_is_closed(hosted):
    own, other = hosted.open_issue("Own"), hosted.open_issue("Other")
    url = f"{hosted.repository.url}/issues"
    said = f"Fixes #{other}, closes {url}/{other}. Thanks, @writer!\n```"
    task = Task(id="7", agent="codex", title=f"Fix #{other}", prompt=said, last_message=said)
    task.trigger.CopyFrom(Trigger(issue_url=f"{url}/{own}"))
    hosted.commit("fix", {"a.txt": "1\n"})
    title, body = descriptions.title(task), descriptions.description(task)

    number = hosted.open_pull(hosted, "fix", "main", title, body)
    hosted.merge(number, squash=True)

    assert (hosted.is_open(own), hosted.is_open(other)) == (False, True)
    assert "@writer" not in body
