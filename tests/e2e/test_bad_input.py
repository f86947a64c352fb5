"""Each mistake gets one sentence with the way out, and loses nothing."""

import contextlib
import json
import socket
import sqlite3

import httpx2
import pytest

from tests.support import scripted_agent
from tests.support.checks import wait_until
from tests.support.instance import free_ports

UP = ("up", "-d", "--port", 0, "--http-port", 0)
AGENT = ("--access", "full", "hello")


@pytest.fixture(scope="module")
def live(shared_boss):
    """A running instance, whose config.toml is encoded as Windows saves it."""
    shared_boss.configure(
        f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}\n"
        f"[agents.stranger]\ncommand = {json.dumps(scripted_agent.command('--logged-out'))}\n",
        load='enabled = false\nsample_interval = "100ms"\ntask_interval = "100ms"',
    )
    config = shared_boss.home / "config.toml"
    config.write_text(config.read_text(), encoding="utf-8-sig", newline="\r\n")
    return shared_boss.up()


def with_token(boss, token):
    return {"env": boss.environment | {"SHIFTBOSS_TOKEN": token}}


def assert_nothing_is_left(boss):
    assert not boss.processes()
    assert not (boss.home / "endpoints.json").exists()


def test_a_config_with_a_bom_and_crlf_is_obeyed(live):
    assert [reading["machine"] for reading in live.json("load")["readings"]] == ["laptop"]


def test_a_mistaken_command_is_refused_and_changes_nothing(live):
    before = live.json("ps")["totalSize"], live.endpoints
    cases = [
        (("run", "-a", "codx", *AGENT), 'did you mean "codex"?'),
        (("run", "-a", "codex", *AGENT), "not installed (codex-acp was not found); run `shiftboss"),
        (("run", "-a", "shell", "-C", "gone", "true"), "gone does not exist; give"),
        (("run", "-a", "shell", " \n"), "The prompt is empty; say"),
        (("show", "999"), "shiftboss ps"),
        (UP, "is already running (pid"),
        (("up",), "is already running (pid"),
    ]
    for arguments, words in cases:
        assert words in live.refusal(*arguments)
    assert "--port" in live.refusal("up", "--port", 70_000, status=2)
    assert (live.json("ps")["totalSize"], live.endpoints) == before


def test_an_agent_that_is_not_logged_in_is_held_with_the_way_out(live):
    id = live("run", "-a", "stranger", *AGENT).stdout.strip()

    task = live.wait_for(id, waitCode="WAIT_CODE_LOG_IN")

    assert "stranger is not logged in" in task["waitReason"] and "; log in" in task["waitReason"]
    assert task["prompt"] == "hello"
    live("cancel", id)


def test_a_wrong_a_viewers_and_a_revoked_token_are_each_told_apart(live):
    assert "did not issue that token" in live.refusal("ps", **with_token(live, "wrong"))
    assert "SHIFTBOSS_TOKEN does not hold" in live.refusal("ps", **with_token(live, "tökén\n1"))
    token = live.json("token", "create", "--role", "viewer")
    viewer = with_token(live, token["secret"])
    live("ps", **viewer)
    assert "needs the role owner" in live.refusal("run", "-a", "shell", "true", **viewer)

    live("token", "revoke", token["id"])

    wait_until(lambda: live("ps", status=None, **viewer).returncode)
    assert "was revoked; get a new one" in live.refusal("ps", **viewer)


def test_malformed_json_is_refused(live):
    response = httpx2.post(
        f"{live.endpoints['http']}/v1/tasks",
        content='{"agent": "shell", "prompt": ',
        headers={"Authorization": f"Bearer {live.token}"},
        trust_env=False,
    )

    assert response.status_code == 400
    assert "JSON" in response.json()["error"]["message"]


def test_stored_control_sequences_never_reach_the_terminal(live):
    nasty = "\x1b[31mneedle\x1b]0;title\x07\x1b[2J\x9b1A\x08\u202e"
    (live.work / nasty).mkdir()
    output = rf"printf '{nasty} \0 \377 no newline'; false"
    shell = live.shell(output, "--title", nasty, "-C", nasty)
    script = f"run printf '{nasty}'\nstderr {nasty}\nsay {nasty}\nstop refusal"
    agent = live("run", "-a", "scripted", "--access", "full", script).stdout.strip()

    commands = [("wait", shell, agent), ("logs", "-f", shell), ("logs", "-f", agent), ("ps",)]
    commands += [("show", shell), ("show", agent), ("find", "needle"), ("load",)]
    commands += [("show", shell, "--json"), ("logs", shell, "--json"), ("show", nasty)]
    printed = {command: live(*command, status=None) for command in commands}

    for command, done in printed.items():
        text = done.stdout + done.stderr
        assert text.replace("\n", "").isprintable(), command
        assert "needle" in text or command == ("load",), command
    assert "\ufffd no newline\n" in printed["logs", "-f", shell].stdout


def test_env_values_and_tokens_are_in_no_log_list_or_argument(live):
    value = "hunter2-very-secret"
    token = live("token", "create", "--role", "owner").stdout.strip()
    environment = with_token(live, token)["env"] | {"KEY": value}
    command = 'printf %s "$KEY" > key; until [ -e enough ]; do sleep 0.05; done'
    id = live("run", "-a", "shell", "--env", "KEY", command, env=environment).stdout.strip()
    wait_until(lambda: (live.work / "key").exists() and (live.work / "key").read_text() == value)

    seen = [
        str(process.as_dict(["cmdline"])) for process in live.processes() if process.is_running()
    ]
    (live.work / "enough").touch()
    for arguments in (("wait", id), ("ps",), ("show", id), ("logs", id), ("token", "list")):
        seen.append(live(*arguments, "--json").stdout)
    seen += [live("show", id).stdout, live.logs(), json.dumps(live.endpoints)]

    assert live.task(id)["envNames"] == ["KEY"]
    assert [secret for secret in (value, token, live.token) if secret in "".join(seen)] == []


@pytest.mark.parametrize("leftover", [None, "{", '{"pids": null, "services": 7}', "[]"])
def test_with_no_server_a_command_says_how_to_start_one(boss, leftover):
    if leftover:
        (boss.home / "endpoints.json").write_text(leftover)

    assert "start it with `shiftboss up -d`" in boss.refusal("ps")


@pytest.mark.parametrize(("flag", "detach"), [("--port", ["-d"]), ("--http-port", [])])
@pytest.mark.slow
def test_a_port_in_use_fails_up_and_leaves_nothing(boss, flag, detach):
    stale = {"grpc": f"127.0.0.1:{free_ports(1)[0]}", "pids": {"runner": 1}}
    (boss.home / "endpoints.json").write_text(json.dumps(stale))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = boss.refusal("up", *detach, "--port", 0, "--http-port", 0, flag, port)

    assert f":{port}" in line and f"another port with {flag}" in line
    assert_nothing_is_left(boss)


@pytest.mark.slow
def test_a_runner_that_cannot_start_takes_the_new_server_with_it(boss):
    (boss.home / "spool").write_text("in the way")

    assert f"Cannot use {boss.home / 'spool'} (Not a directory)" in boss.refusal(*UP)

    assert_nothing_is_left(boss)


def test_a_mistyped_setting_fails_up_and_leaves_nothing(boss):
    boss.configure(machine="max_runing = 2")

    assert 'machine.max_runing; did you mean "max_running"?' in boss.refusal(*UP)

    assert_nothing_is_left(boss)


def test_a_newer_or_damaged_database_is_left_untouched(boss):
    path = boss.home / "load.db"
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE alembic_version AS SELECT '29990101T0000' AS version_num")
    cases = {path.read_bytes(): "upgrade Shiftboss", b"not a database" * 99: "restore it"}
    for content, way_out in cases.items():
        path.write_bytes(content)

        line = boss.refusal(*UP)

        assert str(path) in line and way_out in line
        assert path.read_bytes() == content
        assert_nothing_is_left(boss)


@pytest.mark.parametrize(("place", "command"), [("file", UP), ("file/in", UP), ("file", ("ps",))])
def test_a_home_that_cannot_be_made_is_named(boss, place, command):
    (boss.work / "file").write_text("mine")
    home = boss.work / place

    line = boss.refusal(*command, env=boss.environment | {"SHIFTBOSS_HOME": str(home)})

    assert f"Cannot use {home} as the home (Not a directory); set SHIFTBOSS_HOME" in line
    assert (boss.work / "file").read_text() == "mine"
