"""The commands for rules and passkeys, with a passkey in software."""

import contextlib
import os
import subprocess
from urllib.parse import parse_qs, parse_qsl, urlsplit

import pytest

from tests.support.checks import PATIENCE_SECONDS
from tests.support.passkeys import add_rule_at, enrol_at

pytestmark = pytest.mark.slow


def test_add_prints_a_link_that_logs_in_and_shows_the_change_and_waits_for_it(boss):
    assert "shiftboss open" in boss.up()("rule", "add", "Be brief.", status=1).stderr
    passkey = enrol_at(boss)
    text = "<b>&x=#+" + "\N{ROBOT FACE}" * 1992
    adding = boss.background("rule", "add", text, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    link = adding.stdout.readline().strip()

    with boss.http() as http:
        del http.headers["authorization"]
        asked = dict(parse_qsl(urlsplit(link).query))
        token = http.post("/login", data={"code": asked["code"]}).json()["token"]
        page = http.get(asked["next"], headers={"authorization": f"Bearer {token}"})
    add_rule_at(boss, passkey, "Something else")
    add_rule_at(boss, passkey, text)

    assert parse_qs(urlsplit(str(page.url)).query) == {"text": [text]}
    assert f">&lt;b&gt;&amp;{text[4:]}<" in page.text
    assert "Added rule 2 of workspace default." in adding.communicate(timeout=PATIENCE_SECONDS)[1]
    assert "1   Something else" in boss("rule", "list").stdout
    assert "says that already" in boss("rule", "edit", 1, "Something else ", status=1).stderr
    assert "1 to 2,000" in boss("rule", "edit", 1, "", status=1).stderr


def test_a_command_that_waits_outlasts_a_restart(boss):
    passkey = enrol_at(boss.up())
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    adding = boss.background("rule", "add", "Be brief.", **pipes)
    assert "Waiting" in adding.stderr.readline()

    boss.kill("server")
    assert "is away" in adding.stderr.readline()
    passkey.origin = boss.up().endpoints["http"]
    add_rule_at(boss, passkey, "Be brief.")

    assert "Added rule 1" in adding.communicate(timeout=PATIENCE_SECONDS)[1]


def test_lost_passkeys_are_forgotten_only_offline_and_the_rules_stay(boss):
    add_rule_at(boss, enrol_at(boss.up()), "Be brief.")
    assert "shiftboss down" in boss("passkey", "reset", status=1).stderr
    boss("down")
    assert "terminal" in boss("passkey", "reset", input="y\n", status=1).stderr

    with contextlib.ExitStack() as stack:
        keyboard, terminal = (stack.enter_context(os.fdopen(fd, "wb", 0)) for fd in os.openpty())
        keyboard.write(b"y\n")
        assert "Forgot 1 passkey" in boss("passkey", "reset", stdin=terminal).stderr

    assert boss.up().json("passkey", "list")["passkeys"] == []
    add_rule_at(boss, enrol_at(boss), "Be kind.")
    assert [rule["text"] for rule in boss.json("rule", "list")["rules"]] == [
        "Be brief.",
        "Be kind.",
    ]
    assert "localhost" in boss("passkey", "list").stdout
