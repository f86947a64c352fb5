"""Tokens for forges: where they come from, and where they do not go."""

import asyncio
import tarfile
from datetime import timedelta
from types import SimpleNamespace

import pytest

from shiftboss.internal.runner.v1.repo_ops_pb2 import RepoOpResult
from shiftboss.scheduler.v1 import forge_pb2
from shiftboss.scheduler.v1.workspaces_pb2 import Project
from shiftboss_common.clock import SystemClock
from shiftboss_common.git import gh_tokens
from shiftboss_scheduler import service
from shiftboss_scheduler.fleet.registry import Fleet
from shiftboss_scheduler.forges.contract import ForgeError
from shiftboss_scheduler.forges.registry import Forges, ForgeSetup
from shiftboss_scheduler.forges.settings import ForgeSettings
from tests.support.checks import require_program
from tests.support.forges.github import Fault, GitHubSite
from tests.support.forges.site import OWNER, WRITER
from tests.support.instance import free_ports
from tests.support.repositories import git, make_repository

slow = pytest.mark.slow


@pytest.fixture
def github(tmp_path):
    with GitHubSite(tmp_path / "github") as site:
        yield site


@pytest.fixture
async def open_forges(home):
    opened = []

    def make(**setup):
        clock = SystemClock()
        opened.append(Forges(home, Fleet([], clock), clock, ForgeSetup(**setup)))
        return opened[-1]

    yield make
    for forges in opened:
        await forges.aclose()


async def test_a_token_is_checked_stored_and_removed(open_forges, github, home):
    forges, url = open_forges(), github.new_repository().repository.url
    with pytest.raises(ForgeError, match="rejected the token"):
        await forges.log_in("wrong", github.address)
    with pytest.raises(ForgeError, match=f"forge login {github.address}"):
        await forges.of_url(url)

    login = await forges.log_in(github.token(), f"{github.address}/")

    assert (login.url, login.user) == (github.address, OWNER)
    assert login.kind == forge_pb2.FORGE_KIND_GITHUB
    assert home.forge_tokens.stat().st_mode & 0o777 == 0o600
    assert await (await open_forges().of_url(url)).own_login() == OWNER
    await forges.log_in(github.token(WRITER), github.address)
    assert await (await forges.of_url(url)).own_login() == WRITER
    await forges.log_out(github.address)
    with pytest.raises(ForgeError, match="has no token"):
        await forges.of_url(url)


async def test_trouble_is_told_while_it_lasts(open_forges, github):
    forges, url = open_forges(), github.new_repository().repository.url
    await forges.log_in(github.token(), github.address)
    with github.failing(Fault.DOWN, "^GET"):
        [listed] = await forges.listed(check=True)
    assert "not available" in listed.problem and forges.trouble(url) == listed.problem
    [listed] = await forges.listed(check=True)
    assert listed.problem == forges.trouble(url) == ""


async def test_a_token_file_is_read_again_and_its_faults_are_named(open_forges, github, home):
    table = ForgeSettings(url=github.address, token_file="work.token")
    forges, url = open_forges(tables={"work": table}), github.new_repository().repository.url
    assert "cannot be read" in (await forges.listed(check=True))[0].problem
    for user in (OWNER, WRITER):
        (home.path / "work.token").write_text(f"{github.token(user)}\n")
        assert await (await forges.of_url(url)).own_login() == user
    assert forges.trouble(url) == ""


async def test_the_gh_of_the_projects_machine_is_asked_again_after_a_rejection(
    unstarted, github, monkeypatch
):
    made, stack, hosted = [], unstarted, github.new_repository()
    monkeypatch.setattr(service, "Forges", lambda *args: made.append(Forges(*args)) or made[0])
    git(stack.make_repository(), "remote", "add", "origin", hosted.push_url)
    await stack.start()
    project, host = Project(directory=str(stack.directory)), github.address.removeprefix("http://")

    async def user_with(token):
        asked = f'[ "$*" = "auth token --hostname={host}" ]'
        (stack.bin / "gh").write_text(f"#!/bin/sh\n{asked} && echo {token}\n")
        (stack.bin / "gh").chmod(0o755)
        return await (await made[0].of_project(project)).own_login()

    with pytest.raises(ForgeError, match="rejected the token"):
        await user_with("expired")
    assert await user_with(github.token()) == OWNER
    assert not stack.home.forge_tokens.exists()
    await stack.stop("runner")
    assert await (await made[0].of_url(hosted.repository.url, project)).own_login() == OWNER


@pytest.fixture
async def with_machines(home, clock):
    """Forges, and the token that each machine's `gh` has."""
    tokens = {}

    async def answer(op):
        return RepoOpResult(gh_token=tokens[op.machine])

    fleet = SimpleNamespace(connection_to=lambda name: SimpleNamespace(run_operation=answer))
    forges = Forges(home, fleet, clock, ForgeSetup())
    yield forges, tokens
    await forges.aclose()


async def user_on(forges, url, machine):
    return await (await forges.of_url(url, Project(machine=machine))).own_login()


async def test_a_cancel_that_comes_with_the_runners_answer_is_not_lost(home, clock, github):
    async def answer(op):
        asyncio.get_running_loop().call_soon(asking.cancel)
        return RepoOpResult(gh_token="dummy")

    async def ask_and_go_on():
        await forges.of_url(github.new_repository().repository.url, Project(machine="laptop"))
        await asyncio.sleep(0)

    fleet = SimpleNamespace(connection_to=lambda name: SimpleNamespace(run_operation=answer))
    forges = Forges(home, fleet, clock, ForgeSetup())
    asking = asyncio.create_task(ask_and_go_on())
    with pytest.raises(asyncio.CancelledError):
        await asking
    await forges.aclose()


async def test_a_machines_gh_serves_only_its_own_projects(with_machines, github):
    (forges, tokens), url = with_machines, github.new_repository().repository.url
    tokens |= {"laptop": github.token(), "work": github.token(WRITER), "bare": ""}
    users = [await user_on(forges, url, name) for name in ("laptop", "work", "laptop")]
    assert users == [OWNER, WRITER, OWNER]
    with pytest.raises(ForgeError, match="has no token"):
        await user_on(forges, url, "bare")
    [listed] = await forges.listed(check=True)
    assert (listed.user, listed.problem) == (OWNER, "")


async def test_ghs_token_can_be_taken_back(with_machines, github, clock):
    (forges, tokens), url = with_machines, github.new_repository().repository.url
    tokens["laptop"] = github.token()
    assert await user_on(forges, url, "laptop") == OWNER
    tokens["laptop"] = github.token(WRITER)
    await forges.log_out(github.address)
    assert await user_on(forges, url, "laptop") == WRITER

    tokens["laptop"] = ""
    clock.advance(timedelta(minutes=5))
    with pytest.raises(ForgeError, match="has no token"):
        await user_on(forges, url, "laptop")
    assert await forges.listed(check=False) == []


@slow
async def test_a_token_in_ghs_variables_is_given_only_for_its_own_host(tmp_path):
    (tmp_path / "gh").symlink_to(require_program("gh"))
    env = {"HOME": str(tmp_path), "PATH": str(tmp_path), "GH_TELEMETRY": "0"}
    env |= {"GH_TOKEN": "public", "GH_ENTERPRISE_TOKEN": "enterprise", "GH_HOST": "ghe.example"}
    hosts = ("github.com", "ghe.example", "other.example")
    assert [await gh_tokens.token_for(host, env) for host in hosts] == ["public", "enterprise", ""]


@slow
def test_one_command_sets_gitea_up_and_the_token_stays_in_its_file(boss, gitea_site, tmp_path):
    hosted, address = gitea_site.new_repository(), gitea_site.address
    token = gitea_site.token("bot")
    git(make_repository(boss.work), "remote", "add", "origin", hosted.push_url)
    boss.up()
    unscoped = gitea_site.token("bot", "read:issue")
    for arguments, given, cause in [
        ((), "", "A token is 1 to"),
        ((), "wrong", "rejected the token"),
        ((), unscoped, "read:user"),
        (("--token-variable", "UNSET"), "", "variable is not set"),
        (("ftp://example",), token, "not the address of a forge"),
        ((hosted.repository.url,), token, "not that of a repository"),
        ((f"http://127.0.0.1:{free_ports(1)[0]}",), token, "Connection refused"),
    ]:
        assert cause in boss("forge", "login", *arguments, input=given, status=1).stderr
    assert boss.json("forge", "list") == {"forges": []}

    assert f"{address} as bot" in boss("forge", "login", input=f"{token}\n").stderr

    assert boss("forge", "list").stdout.split()[5:] == [address, "gitea", "bot", "stored", "ok"]
    boss("wait", boss.shell("env"))
    boss("backup", backup := tmp_path / "backup.tar.gz")
    with tarfile.open(backup) as archive:
        assert not [name for name in archive.getnames() if "forge" in name]
    files = [path for path in boss.home.rglob("*") if path.is_file()]
    assert [p.name for p in files if token.encode() in p.read_bytes()] == ["forge-tokens.json"]

    gitea_site.revoke("bot")
    assert "rejected the token" in boss("doctor", status=1).stdout
    boss("forge", "logout", address)
    assert token not in (boss.home / "forge-tokens.json").read_text()
