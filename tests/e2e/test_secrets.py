"""Dummy secrets enter by every route, and must not appear in the home or in a viewer's reads."""

import json
import os
import sqlite3
import zlib
from contextlib import closing

import pytest

from shiftboss_common.text.masking import MASK
from tests.support import scripted_agent
from tests.support.checks import wait_until
from tests.support.fake_gh import FakeGh
from tests.support.repositories import ISOLATED, add_hook, add_origin, git, make_repository

BY_NAME = "qz7hv3xk9wq2mj5r"
NAMED = "zx4pw8qk2vj6nq9t"
LINES = "qj8zk3wv5xq7hp2m\nvq6xz9jk4wq3tn8r"
SECRETS = [BY_NAME, NAMED, *LINES.split()]
ENV = ("--env", "DEPLOY", "--env", f"APIKEY={NAMED}", "--env", "PEM", "--memory", "20M")
NEEDS_INPUT = "TASK_STATE_NEEDS_INPUT"


@pytest.fixture(scope="module")
def boss(shared_boss):
    agent = f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}"
    shared_boss.configure(f'{agent}\n[log]\nlevel = "debug"', machine='max_output = "1MiB"')
    shared_boss.environment |= ISOLATED
    shared_boss.up()
    shared_boss.environment |= {"DEPLOY": BY_NAME, "PEM": LINES}  # The runner does not have them.
    shared_boss.viewer = shared_boss("token", "create", "--role", "viewer").stdout.strip()
    return shared_boss


def queue(boss, *script, flags=(), **options):
    done = boss("run", "-a", "scripted", *ENV, *flags, "\n".join(script), **options)
    return done.stdout.strip()


def read_by_a_viewer(boss, id):
    paths = [f"tasks/{id}{part}" for part in ("", "/messages", "/pauses")]
    paths += ["tasks", "cards", f"cards/{id}", "reviews", "projects", "conversations"]
    paths += [f"conversations/task-{id}/items?pageSize=1000"]
    with boss.http() as http:
        http.headers["Authorization"] = f"Bearer {boss.viewer}"
        return "".join(http.get(f"/v1/{path}").raise_for_status().text for path in paths)


def stored(boss):
    """Yield all that the home stores, except the inputs that a run must still be given."""
    for path in [*boss.home.glob("logs/*"), *boss.home.glob("chat.db*")]:
        yield path.read_bytes()
    with closing(sqlite3.connect(boss.home / "chat.db")) as db:
        yield from (zlib.decompress(body) for [body] in db.execute("SELECT body FROM items"))
    with closing(sqlite3.connect(boss.home / "scheduler.db")) as db:
        for [table] in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
            if table not in ("inputs", "messages"):
                yield repr(db.execute(f"SELECT * FROM {table}").fetchall()).encode()


def assert_no_part_in(data, *more):
    """Any six characters in a row count, so that a secret that was cut is found too."""
    parts = {text[at : at + 6] for text in (*SECRETS, *more) for at in range(len(text) - 5)}
    assert not [part for part in parts if part.encode() in data]


def assert_nothing_leaked(boss, id, *more):
    everything = b"".join([read_by_a_viewer(boss, id).encode(), *stored(boss)])
    assert_no_part_in(everything, boss.token[-43:], boss.viewer[-43:], *more)


def test_a_command_gets_its_secrets_and_nobody_reads_them(boss):
    link = boss("open", "--json").stdout
    script = (
        f"echo {'x' * 65} {BY_NAME} {boss.viewer} > got\n"  # The title is cut inside the secret.
        'echo "$DEPLOY $APIKEY $MONKEY" >> got\n'
        'cat got "$SHIFTBOSS_HOME/token"; echo "$PEM" >&2\n'
        f"echo '{link}'; : {'y' * 1000} {NAMED}; exit 3"
    )

    id = boss.shell(script, *ENV, "--env", "MONKEY=plain-banana")
    boss("wait", id, status=None)

    got = (boss.work / "got").read_text().split()[1:]
    assert got == [BY_NAME, boss.viewer, BY_NAME, NAMED, "plain-banana"]
    assert f"{MASK} {MASK} plain-banana\neyJ{MASK}{MASK}\n" in boss("logs", id).stdout
    assert_nothing_leaked(boss, id, json.loads(link)["code"][-43:])
    boss("retry", id)
    boss("wait", id, status=None)
    assert boss.task(id)["runCount"] == 2
    assert_nothing_leaked(boss, id)


@pytest.mark.slow
def test_output_is_live_and_a_restart_splits_no_secret(boss):
    os.mkfifo(boss.work / "go")
    script = 'printf "so far ${DEPLOY:0:9}"; cat go; echo "${DEPLOY:9} and on"; : ' + NAMED
    id = boss.shell(script, *ENV)
    wait_until(lambda: "so far \n" in boss("logs", id).stdout + "\n")
    [spool] = boss.home.glob(f"spool/{id}-*")
    files = [path for path in spool.iterdir() if path.is_file() and path.name != "command"]
    assert_no_part_in(b"".join(path.read_bytes() for path in files))

    boss("restart")
    boss.release("go")
    boss("wait", id)

    assert boss.task(id)["lastMessage"] == f"so far {MASK} and on"
    assert_nothing_leaked(boss, id)


def test_no_cut_of_a_long_output_leaves_a_part(boss):
    id = boss.shell('yes "$DEPLOY$APIKEY" | head -n 100000', *ENV)
    boss("wait", id)

    assert "of output is left out" in boss("logs", id).stdout
    assert_nothing_leaked(boss, id)


def test_an_agent_s_words_calls_requests_and_messages(boss):
    in_chunks = f"think {'|'.join(BY_NAME)}\nsay {'|'.join(boss.viewer)}|!"
    id = queue(
        boss,
        "env DEPLOY",
        'run echo "$PEM"; cat "$SHIFTBOSS_HOME/token"',
        f"edit file {NAMED}",
        f"todos use {NAMED}",
        f"ask echo {'x' * 185} {NAMED} > approved",
        f"ask echo {BY_NAME} > denied",
    )
    asked = boss.wait_for(id, state=NEEDS_INPUT)["pendingApproval"]
    boss("send", id, f"run echo {BY_NAME} > sent\n{in_chunks}")
    boss("board", "block", id, f"needs {NAMED}")

    assert asked["command"].endswith(f"x {MASK} > approved")
    assert "holds a secret" in boss("approve", id, "--always", status=1).stderr
    assert_no_part_in(read_by_a_viewer(boss, id).encode())
    boss("approve", id)
    wait_until(lambda: "denied" in boss.task(id).get("pendingApproval", {}).get("command", ""))
    boss("deny", id, "--reason", f"Use {NAMED}")
    boss("wait", id)
    assert (boss.work / "approved").read_text().split()[1] == NAMED
    assert (boss.work / "sent").read_text() == f"{BY_NAME}\n"
    assert f"DEPLOY={MASK}" in (said := boss("logs", id).stdout) and f"eyJ{MASK}!" in said
    assert_nothing_leaked(boss, id)


def test_allowed_commands_are_compared_with_what_would_run(boss, tmp_path):
    boss("project", "allow", "echo *", cwd=tmp_path)
    flags = ("--unattended", "--env", "QUOTED_KEY=qk3zv8wx'")
    hidden = "ask echo 'qk3zv8wx'; touch smuggled; echo \\'"  # Masked, that is one quoted word.

    id = queue(boss, f"ask echo {NAMED}", hidden, flags=flags, cwd=tmp_path)
    boss("wait", id)

    assert boss("logs", id).stdout.count("Denied, since") == 1
    assert not (tmp_path / "smuggled").exists()
    assert_nothing_leaked(boss, id)


def test_an_agent_s_error_is_masked_where_it_is_cut(boss):
    error = {"code": -32603, "message": f"{NAMED} " * 200}
    id = queue(boss, f"error {json.dumps(error)}")

    assert MASK in boss.wait_for(id, state="TASK_STATE_FAILED")["endReason"]
    assert_nothing_leaked(boss, id)


def test_task_files_and_edits_keep_a_value_secret(boss):
    tasks = f"""
        [defaults]
        agent = "shell"
        env = ["DEPLOY"]
        [[task]]
        prompt = 'echo "$DEPLOY $PEM $OTHER" {BY_NAME} | cat - >> edited; cat edited'
        env = ["PEM"]
        at = "+1h"
    """
    id = boss("run", "--from", "-", input=tasks).stdout.strip()
    boss("pause", id, "--reason", f"until {BY_NAME} works")
    with boss.http() as http:  # A program that reads a task, changes it and sends it back.
        shown = http.get(f"/v1/tasks/{id}").json()
        body = {"prompt": shown["prompt"], "title": f"with {BY_NAME}"}
        http.patch(f"/v1/tasks/{id}", json=body).raise_for_status()

    other = boss.environment | {"OTHER": NAMED}
    assert "Changed --env" in boss("edit", id, "--env", "OTHER", "--clear", "at", env=other).stderr
    boss("resume", id)
    boss("wait", id)

    assert (boss.work / "edited").read_text().split() == [NAMED, BY_NAME]
    assert_nothing_leaked(boss, id)


@pytest.mark.slow
def test_what_a_git_hook_prints(boss, tmp_path):
    repository = make_repository(tmp_path / "app")
    FakeGh(boss.bin, add_origin(repository, tmp_path / "origin.git"))
    add_hook(repository, "pre-push", 'yes "$DEPLOY" | head -n 500 >&2; exit 1')
    id = queue(boss, "edit new text", cwd=repository)
    boss("wait", id)

    refused = boss("pr", id, status=1).stderr

    assert MASK in refused
    assert_no_part_in(refused.encode())
    assert_nothing_leaked(boss, id)


@pytest.mark.slow
def test_scripts_commits_and_pull_requests(boss, tmp_path):
    settings = "set_up = 'echo set up $DEPLOY'\nteardown = 'echo torn $APIKEY; exit 1'\n"
    repository = make_repository(tmp_path / "app", {".shiftboss.toml": settings})
    gh = FakeGh(boss.bin, add_origin(repository, tmp_path / "origin.git"))
    flags = ("--check", f"echo checked {NAMED}; [ $APIKEY = {NAMED} ]", "--pr")

    id = queue(boss, f"say {BY_NAME}", "edit new text", "env PEM", flags=flags, cwd=repository)
    wait_until(lambda: boss.task(id).get("pullRequest", {}).get("url"))
    boss("archive", id, status=None)
    wait_until(lambda: f"torn {MASK}" in boss.task(id).get("teardown", {}).get("problem", ""))

    said = boss("logs", id).stdout
    assert f"set up {MASK}" in said and f"checked {MASK}" in said
    published = json.dumps(gh.pull_requests) + git(repository, "log", "--all", "--decorate")
    assert f"checked {MASK}" in published
    assert_no_part_in(published.encode())
    assert_nothing_leaked(boss, id)
