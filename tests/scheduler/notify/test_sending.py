"""Sending a notification to a webhook or a command."""

import asyncio
import json
import logging
import os
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from shiftboss_scheduler.notify.sending import Undelivered, send
from shiftboss_scheduler.notify.settings import TargetSettings
from shiftboss_scheduler.notify.wording import Notification
from tests.support.checks import eventually
from tests.support.instance import free_ports, is_gone

TEXT = "$(touch made) `touch made` <!channel> & é"
NOTIFICATION = Notification("the-id", "failed", datetime.now(UTC), "Task 1 failed", TEXT)
INHERITED = {"PATH": os.defpath, "SHIFTBOSS_TOKEN": "SECRET"}


async def send_to(**target):
    return await send(TargetSettings(**target), NOTIFICATION, INHERITED)


async def test_plain_text_goes_with_the_given_headers_and_is_not_logged(hook, caplog):
    caplog.set_level(logging.INFO)

    await send_to(url=hook.url, format="text", headers={"Title": "Café", "User-Agent": "mine"})

    [(headers, body)] = hook.requests
    assert body.decode() == f"Task 1 failed\n{TEXT}\n"
    assert (headers["title"], headers["user-agent"]) == ("Café", "mine")
    assert headers["content-type"] == "text/plain; charset=utf-8"
    assert "SECRET" not in caplog.text


@pytest.mark.parametrize(
    ("items", "count", "page", "pages"),
    [
        pytest.param([{"taskId": "7"}], 1, "/tasks/7", ["/tasks/7"], id="one task"),
        pytest.param([{"taskId": "7"}] * 2, 2, "/tasks/7", ["/tasks/7"] * 2, id="one task twice"),
        pytest.param([{"taskId": "7"}], 2, "/", ["/tasks/7"], id="more than are listed"),
        pytest.param(
            [{"taskId": "7"}, {"taskId": "8"}], 2, "/", ["/tasks/7", "/tasks/8"], id="two"
        ),
        pytest.param([{"machine": "laptop"}], 1, "/", ["/"], id="no task"),
        pytest.param([], 1, "/", [], id="a test"),
    ],
)
async def test_it_links_to_its_task_or_else_to_the_overview(hook, items, count, page, pages):
    site = "https://boss.example.net"
    notification = replace(NOTIFICATION, items=items, count=count).linked(site)

    for form in ("json", "text"):
        target = TargetSettings(url=hook.url, format=form, headers={"Click": "{link}"})
        await send(target, notification, INHERITED)

    [(_, payload), (headers, text)] = hook.requests
    assert json.loads(payload)["link"] == headers["click"] == site + page
    assert [item["link"] for item in json.loads(payload)["items"]] == [site + p for p in pages]
    assert text.decode() == f"Task 1 failed\n{TEXT}\n{site}{page}\n"


async def test_a_header_can_be_sent_while_there_is_no_link(hook):
    await send_to(url=hook.url, headers={"Actions": "view, Open, {link}"})

    assert hook.requests[0][0]["actions"] == "view, Open,"


async def test_text_cannot_mention_anyone_on_slack(hook):
    await send_to(url=hook.url, format="slack")

    assert hook.payloads[0]["text"].endswith("&lt;!channel&gt; &amp; é")


async def test_a_redirect_is_not_followed(hook, other_hook):
    hook.status, hook.extra_headers = 307, f"location: {other_hook.url}\r\n"

    with pytest.raises(Undelivered, match="307 Temporary Redirect, and redirects are not"):
        await send_to(url=hook.url)

    assert other_hook.requests == []


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("silence", "it took more than"),
        ("refusal", "Connection refused"),
        ("junk", "the request failed"),
        ("forbidden", "403 Forbidden; check its url"),
    ],
)
async def test_a_failure_is_told_without_the_address(hook, fault, words):
    hook.status = {"junk": "SECRET", "forbidden": 403}.get(fault)
    url = f"http://me:SECRET@127.0.0.1:{free_ports(1)[0]}/" if fault == "refusal" else hook.url

    with pytest.raises(Undelivered, match=words) as caught:
        await send_to(url=url, timeout="50ms" if fault == "silence" else "1m")

    assert "SECRET" not in str(caught.value) and not caught.value.final


async def test_a_command_gets_the_text_as_data(tmp_path):
    script = 'cd "$0"; cat > input; env > variables; printf %s "$SHIFTBOSS_NOTIFICATION_TEXT$*" > t'

    await send_to(command=["sh", "-c", script, str(tmp_path)], format="json")

    assert json.loads((tmp_path / "input").read_text())["text"] == TEXT
    assert (tmp_path / "t").read_text() == TEXT and not (tmp_path / "made").exists()
    variables = (tmp_path / "variables").read_text()
    assert "SHIFTBOSS_NOTIFICATION_ID=the-id" in variables and "SECRET" not in variables


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["sh", "-c", "exit 3"], "it exited with 3"),
        (["sh", "-c", "kill $$"], "ended by signal 15"),
        (["no-such-program"], "No such file"),
        (["sleep", "600"], "it took more than"),
    ],
)
async def test_a_command_that_fails_says_how(command, words):
    with pytest.raises(Undelivered, match=words):
        await send_to(command=command, timeout="50ms" if "sleep" in command else "1m")


async def test_a_command_that_is_given_up_on_takes_its_children_along(tmp_path):
    pid = tmp_path / "pid"
    command = ["sh", "-c", 'sleep 600 & echo $! > "$0"; wait', str(pid)]
    sending = asyncio.create_task(send_to(command=command, timeout="5m"))
    child = int(await eventually(lambda: pid.exists() and pid.read_text()))

    sending.cancel()
    await asyncio.wait([sending])

    assert await eventually(lambda: is_gone(child))


def test_the_scheduler_imports_no_http_client_until_it_sends():
    modules = "shiftboss_scheduler.service, shiftboss_scheduler.notify.notifier"
    script = f"import sys, {modules}; print('httpx2' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
