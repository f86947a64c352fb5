import pytest

from shiftboss.scheduler.v1.forge_pb2 import LogInToForgeRequest
from shiftboss.scheduler.v1.forge_pb2_grpc import ForgeServiceStub
from shiftboss_scheduler.decide.model import Policy
from shiftboss_scheduler.settings import SchedulerSettings
from tests.following.followers import Follower
from tests.runner.elsewhere import Elsewhere
from tests.runner.reviewers import OBJECT, add_reviewer, until_mended
from tests.support.forges.github import GitHubSite
from tests.support.repositories import git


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
async def stack(forge, hosted, unstarted, host):
    settings = SchedulerSettings(forge_poll_interval="0.2s", retry_backoff="0.1s")
    unstarted.policy = Policy(settings, gated=False)
    add_reviewer(unstarted, "strict", OBJECT)
    add_reviewer(unstarted, "fair", *until_mended("1"))
    repo = unstarted.make_repository()
    git(repo, "remote", "add", "origin", hosted.push_url)
    git(repo, "fetch", "-q", "origin")
    git(repo, "reset", "-q", "--hard", "origin/main")
    await unstarted.start()
    request = LogInToForgeRequest(url=forge.address, token=forge.token())
    await ForgeServiceStub(host.link("scheduler").channel).LogInToForge(request)
    return unstarted


@pytest.fixture
def follower(stack, host, forge, hosted):
    return Follower(stack, host, forge, hosted)


@pytest.fixture
async def other_machine(stack, host, tmp_path):
    machine = Elsewhere(stack, host, "attic", tmp_path / "attic")
    await machine.start()
    await machine.connected()
    yield machine
    await machine.close()
