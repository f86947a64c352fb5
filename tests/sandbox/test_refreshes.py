"""Runs that share a log-in never spend one refresh token twice."""

import asyncio
import base64
import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from shiftboss_runner.sandbox.agents.log_ins import LogIn
from shiftboss_runner.sandbox.agents.refreshes import LOCK, Refreshes
from tests.sandbox.test_agents import write
from tests.support import real_agents, repositories

TOKEN_PORT = 8098


@pytest.fixture
def users(tmp_path):
    return write(tmp_path / "users/auth.json", '{"refresh": "first"}')


def lent(users, name):
    (folder := users.parent.with_name(name)).mkdir()
    log_in = LogIn(users, folder / "auth.json", folder / "agreed")
    log_in.lend()
    return log_in, Refreshes(log_in)


async def is_waiting(turn):
    await asyncio.sleep(0.2)
    return not turn.done()


async def test_a_run_waits_for_anothers_refresh_and_gets_its_token_instead(users):
    (first, ours), (second, theirs) = lent(users, "first"), lent(users, "second")
    following = asyncio.create_task(ours.follow())
    await ours.take_turn()
    turn = asyncio.create_task(theirs.take_turn())
    assert await is_waiting(turn)

    first.inside.write_text('{"refresh": "second"}')

    with pytest.raises(ConnectionError, match="just refreshed"):
        await turn
    following.cancel()
    assert json.loads(second.inside.read_text()) == {"refresh": "second"}
    assert not users.with_name(LOCK).exists()


async def test_a_run_waits_for_a_refresh_outside_but_not_for_a_lock_that_a_crash_left(users):
    _, refreshes = lent(users, "first")
    (lock := users.with_name(LOCK)).mkdir()
    turn = asyncio.create_task(refreshes.take_turn())
    assert await is_waiting(turn)

    os.utime(lock, (0, 0))

    await turn
    assert lock.stat().st_mtime > 0


def token(expires_in):
    account = {"chatgpt_account_id": "mine", "chatgpt_user_id": "me", "chatgpt_plan_type": "plus"}
    claims = {"exp": int(time.time()) + expires_in, "https://api.openai.com/auth": account}
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.e30"


class TokenEndpoint(BaseHTTPRequestHandler):
    """Is slow enough for every run to want a refresh meanwhile."""

    def do_POST(self):
        spent = self.server.spent
        spent.append(self.rfile.read(int(self.headers["content-length"])).decode())
        if len(spent) > 1:
            self.server.reused.set()
        self.server.reused.wait(6)
        new = {"access_token": token(86400), "id_token": token(86400), "refresh_token": "second"}
        self.send_response(200)
        self.send_header("content-length", str(len(text := json.dumps(new))))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.mark.slow
def test_real_runs_of_codex_that_start_on_an_expired_token_refresh_it_once(sandboxing_boss):
    boss = sandboxing_boss
    repositories.make_repository(boss.work)
    real_agents.add_codex(boss)
    boss.environment["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = f"http://127.0.0.1:{TOKEN_PORT}/token"
    folder = Path(boss.environment["HOME"], ".codex")
    own_server = f'chatgpt_base_url = "{real_agents.MODEL_URL}"\n'
    write(folder / "config.toml", own_server + real_agents.CODEX_CONFIG)
    tokens = {"access_token": token(-60), "id_token": token(-60), "refresh_token": "first"}
    log_in = {"tokens": tokens | {"account_id": "mine"}, "last_refresh": "2020-01-01T00:00:00Z"}
    write(folder / "auth.json", json.dumps(log_in))

    with (
        real_agents.serving(boss, TOKEN_PORT, TokenEndpoint) as vendor,
        real_agents.beside_the_model(boss),
    ):
        vendor.spent, vendor.reused = [], threading.Event()
        boss.up()
        ids = [boss("run", "-a", "codex", "--unattended", "SAY: hi").stdout.strip() for _ in "ab"]
        boss("wait", *ids)
        blocked = [boss.task(id).get("blocked") for id in ids]
        boss.close()

    assert len(vendor.spent) == 1 and "first" in vendor.spent[0]
    assert json.loads((folder / "auth.json").read_text())["tokens"]["refresh_token"] == "second"
    assert not any(blocked) and not (folder / LOCK).exists()
