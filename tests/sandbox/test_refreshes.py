"""The runner refreshes a sandboxed agent's log-in outside, and never damages the user's file."""

import asyncio
import contextlib
import errno
import json
import os
import socket
import ssl
import threading
import time
from dataclasses import dataclass, replace
from http.server import ThreadingHTTPServer
from pathlib import Path

import httpx2
import pytest

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_runner.host.profiles import Profile
from shiftboss_runner.sandbox.agents import codex, refreshes, state
from shiftboss_runner.sandbox.agents.log_ins import PLACEHOLDER
from shiftboss_runner.sandbox.network.proxy import Proxy
from shiftboss_runner.sandbox.network.streams import Listener
from shiftboss_runner.sandbox.spec import Request
from tests.sandbox import vendors
from tests.sandbox.test_agents import OURS, write
from tests.support.checks import eventually

URLS = {
    "claude": "https://platform.claude.com/v1/oauth/token",
    "codex": "http://auth.openai.com/oauth/token",
    "gemini": "https://oauth2.googleapis.com/token",
    "opencode": "https://auth.openai.com/oauth/token",
}
ASKED = {"refresh_token": PLACEHOLDER, "client_id": "inside", "client_secret": "s", "scope": "more"}


@dataclass
class Inside:
    folder: Path
    client: httpx2.AsyncClient
    url: str

    async def refresh(self):
        """Return the name of the access token that the sandbox gets, or else the status."""
        answer = await self.client.post(self.url, data=ASKED)
        assert "refresh-" not in answer.text
        if answer.status_code != 200:
            return answer.status_code
        return answer.json()["access_token"].rpartition(".")[2]


@pytest.fixture
def agent():
    return "claude"


@pytest.fixture
def problems():
    return []


@pytest.fixture
def users(tmp_path, agent):
    expired = vendors.log_in(agent, time.time() - 60)
    return write(tmp_path / "user" / vendors.FILES[agent], json.dumps(expired))


@pytest.fixture
def vendor(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), vendors.Handler) as server:
        server.trusted = vendors.set_up(server, tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def sandbox(tmp_path, home, agent, users, vendor, problems):
    """Lends the agent's state, and yields a client of the sandbox's proxy."""

    @contextlib.asynccontextmanager
    async def sandbox(name="first"):
        variables = {"HOME": str(tmp_path / "user"), "NODE_EXTRA_CA_CERTS": str(vendor.trusted)}
        variables["HTTPS_PROXY"] = f"http://127.0.0.1:{vendor.server_port}"
        work, own = tmp_path / "work", state.inside(tmp_path / name)
        request = Request(Task(), tmp_path / name, work, work, tmp_path / "private", variables, "")
        async with state.lend(
            request,
            Profile("mine", ["robot"], like=agent),
            ["robot"],
            str(work),
            home=home,
            conversation_id="" if agent == "opencode" else OURS,
            on_problem=problems.append,
        ) as grant:
            proxy = Proxy(replace(request, needs=grant), {})
            listening = socket.create_server(("127.0.0.1", 0))
            url = f"http://127.0.0.1:{listening.getsockname()[1]}"
            trusted = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            trusted.load_verify_locations(own / Path(grant.variables["NODE_EXTRA_CA_CERTS"]).name)
            with contextlib.closing(proxy), contextlib.closing(Listener(listening, proxy.handle)):
                async with httpx2.AsyncClient(proxy=url, verify=trusted, timeout=60) as client:
                    yield Inside(own, client, URLS[agent])

    return sandbox


@pytest.mark.parametrize(
    ("agent", "kind", "fields"),
    [
        (
            "claude",
            "json",
            {
                "client_id": "9d1c250a-e61b-44d9-88ed-5944d1962f5e",
                "scope": "user:inference user:profile",
            },
        ),
        ("codex", "json", {"client_id": codex.CLIENT_ID}),
        ("gemini", "x-www-form-urlencoded", {"client_id": "inside", "client_secret": "s"}),
        ("opencode", "x-www-form-urlencoded", {"client_id": codex.CLIENT_ID}),
    ],
)
async def test_new_tokens_reach_the_users_file_and_the_refresh_token_stays_outside(
    sandbox, users, vendor, problems, agent, kind, fields
):
    async with sandbox() as inside:
        assert await inside.refresh() == "access-1"
        files = b"".join(path.read_bytes() for path in inside.folder.rglob("*") if path.is_file())

    assert b"access-0" in files and b"refresh-" not in files and b"PRIVATE KEY" not in files
    sent = fields | {"grant_type": "refresh_token", "refresh_token": "refresh-0"}
    assert vendor.refreshes == [(URLS[agent].partition("//")[2], f"application/{kind}", sent)]
    stored = users.read_text()
    assert "access-1" in stored and "refresh-1" in stored and '-0"' not in stored
    assert users.stat().st_mode & 0o777 == 0o600 and not problems
    assert not [*users.parent.glob(".shiftboss-*"), *users.parent.glob(refreshes.LOCK)]


async def test_runs_that_ask_together_and_often_share_one_refresh(sandbox, vendor):
    async with sandbox("first") as first, sandbox("second") as second:
        asking = (one.refresh() for one in (first, second) * 10)
        assert await asyncio.gather(*asking) == ["access-1"] * 20

    assert len(vendor.refreshes) == 1


async def test_a_refresh_outside_is_waited_for_and_its_token_passed_in(sandbox, users, vendor):
    (lock := users.with_name(refreshes.LOCK)).mkdir()
    async with sandbox() as inside:
        asking = asyncio.create_task(inside.refresh())
        assert not (await asyncio.wait([asking], timeout=0.3))[0]
        newer = json.dumps(vendors.log_in("claude", time.time() + vendors.DAY))
        users.write_text(newer.replace("access-0", "access-outside"))
        lock.rmdir()

        assert await asking == "access-outside" and not vendor.refreshes


async def test_a_lock_that_a_crash_left_is_broken(sandbox, users):
    (lock := users.with_name(refreshes.LOCK)).mkdir()
    os.utime(lock, (0, 0))

    async with sandbox() as inside:
        assert await inside.refresh() == "access-1"


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ((400, '{"error": "invalid_grant", "token": "refresh-0"}'), 400),
        ((500, ""), 500),
        ((302, ""), 503),
        ((200, '{"access_token": "cut sh'), 503),
        ((200, '{"access_token": null, "refresh_token": "other"}'), 503),
    ],
)
async def test_a_failed_refresh_changes_nothing_is_not_repeated_at_once_and_is_reported(
    sandbox, users, vendor, problems, fault, status
):
    before, vendor.fault = users.read_text(), fault

    async with sandbox() as inside:
        assert [await inside.refresh() for _ in range(3)] == [status] * 3

    assert users.read_text() == before and len(vendor.refreshes) == 1
    (problem,) = problems
    assert f"{users} could not be refreshed: {URLS['claude']} answered" in problem


async def test_a_refresh_is_tried_again_later(sandbox, vendor, problems, monkeypatch):
    vendor.fault = (500, "")
    async with sandbox() as inside:
        assert await inside.refresh() == 500
        vendor.fault, vendor.refreshes = None, []
        monkeypatch.setattr(refreshes, "_RETRY_SECONDS", 0)

        assert await inside.refresh() == "access-1"
    assert not problems


async def test_the_token_is_not_spent_if_the_disk_is_full(sandbox, users, vendor, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = users.read_text()
    async with sandbox() as inside:
        with monkeypatch.context() as patched:
            patched.setattr(os, "fsync", fail)
            assert await inside.refresh() == 503

    assert users.read_text() == before and not vendor.refreshes


async def test_a_log_out_during_a_refresh_is_not_undone(sandbox, users, vendor):
    vendor.meanwhile = users.unlink

    async with sandbox() as inside:
        assert await inside.refresh() == 401

    assert not users.exists()


async def test_a_log_in_during_a_refresh_is_not_undone(sandbox, users, vendor):
    newer = users.read_text().replace('-0"', '-new"')
    vendor.meanwhile = lambda: users.write_text(newer)

    async with sandbox() as inside:
        assert await inside.refresh() == "access-new"

    assert users.read_text() == newer


async def test_a_refresh_is_saved_even_if_its_run_ends_meanwhile(sandbox, users, vendor):
    began, ended = threading.Event(), threading.Event()
    vendor.meanwhile = lambda: (began.set(), ended.wait(60))

    async with sandbox() as inside:
        asking = asyncio.create_task(inside.refresh())
        await asyncio.to_thread(began.wait, 60)
        asking.cancel()
    ended.set()

    await eventually(lambda: "refresh-1" in users.read_text())


async def test_the_documentation_on_claudes_token_host_is_still_in_reach(sandbox):
    async with sandbox() as inside:
        assert (await inside.client.get("https://platform.claude.com/docs")).text == vendors.PAGE


@pytest.mark.parametrize("agent", ["gemini"])
async def test_no_other_request_changes_the_users_file_or_revokes_its_log_in(
    sandbox, users, vendor
):
    before = users.read_text()
    async with sandbox() as inside:
        theirs = await inside.client.post(inside.url, data={"refresh_token": "refresh-0"})
        revoked = await inside.client.post(inside.url.replace("/token", "/revoke"), data=ASKED)
        large = await inside.client.post(inside.url, content=b" " * 70_000)

    assert [one.status_code for one in (theirs, revoked, large)] == [200, 403, 413]
    assert users.read_text() == before and len(vendor.refreshes) == 1


@pytest.mark.parametrize("agent", ["opencode"])
async def test_a_log_in_that_the_runner_cannot_refresh_is_lent_until_it_expires(
    sandbox, users, problems
):
    others = {
        "gitlab": {"type": "oauth", "access": "a", "refresh": "refresh-a", "expires": 10**12},
        "other": {"type": "oauth", "access": "b", "refresh": "refresh-b", "expires": 10**13},
        "github-copilot": {"type": "oauth", "access": "key", "refresh": "key", "expires": 0},
        "groq": {"type": "api", "key": "dummy"},
    }
    users.write_text(json.dumps(json.loads(users.read_text()) | others))
    notes = {"tokens": {"accessToken": "c", "refreshToken": "refresh-c", "expiresAt": 10**9}}
    write(users.with_name("mcp-auth.json"), json.dumps({"notes": notes}))

    async with sandbox() as inside:
        copy, servers = ((inside.folder / n).read_text() for n in ("auth.json", "mcp-auth.json"))
        await inside.refresh()

    assert "refresh-" not in copy + servers and '"accessToken": "c"' in servers
    assert all(json.loads(copy)[name] == others[name] for name in ("github-copilot", "groq"))
    assert json.loads(users.read_text()).items() >= others.items()
    assert [problem.partition(" has expired")[0] for problem in problems] == [
        f"The agent's log-in to {name}" for name in ("gitlab", "notes")
    ]
