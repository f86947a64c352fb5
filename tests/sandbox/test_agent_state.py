"""What crosses between an agent's folder in the user's home and its sandbox's copy."""

import json
import sqlite3
import tomllib
from contextlib import closing
from dataclasses import replace

import pytest

from shiftboss_runner.sandbox.agents import claude, codex, gemini, opencode
from shiftboss_runner.sandbox.agents.histories import Places
from shiftboss_runner.sandbox.agents.needs import Start
from shiftboss_runner.sandbox.spec import Mount
from tests.sandbox.test_agents import OURS, THEIRS, write

SECRETS = {"AWS_SECRET_ACCESS_KEY": "dummy", "GITHUB_TOKEN": "dummy", "CORP_KEY": "dummy"}


@pytest.fixture
def start(tmp_path):
    work = tmp_path / "work"
    return Start(["robot"], work, SECRETS, tmp_path / "user", work, [work], "")


@pytest.fixture
def places(tmp_path):
    for name in ("users", "inside"):
        (tmp_path / name).mkdir()
    return Places(tmp_path / "users", tmp_path / "inside", "projects/-work", "/work", "/work")


def test_one_conversation_goes_in_and_only_conversations_come_out(start, places, tmp_path):
    ours, theirs, new = (f"projects/-work/{id}.jsonl" for id in (OURS, THEIRS, "3" * 36))
    for name in (ours, theirs):
        write(places.users / name, "before\n")

    places = replace(places, lent=claude.HISTORY.lend(start, places, OURS))
    assert list(places.inside.rglob("*.jsonl")) == [places.inside / ours]
    planted = ("settings.json", "projects/-work/memory/MEMORY.md", f"projects/-b/{OURS}.jsonl")
    for name in (ours, theirs, new, *planted):
        write(places.inside / name, "before\ninside\n")
    (places.inside / f"projects/-work/{'4' * 36}.jsonl").symlink_to(write(tmp_path / "key", "key"))
    write(places.users / ours, "before\noutside\n")
    claude.HISTORY.collect(places)

    files = (path for path in places.users.rglob("*") if path.is_file())
    assert {str(path.relative_to(places.users)): path.read_text() for path in files} == {
        ours: "before\noutside\ninside\n",
        theirs: "before\n",
        new: "before\ninside\n",
    }


def run(folder, script, query="SELECT 1"):
    with closing(sqlite3.connect(folder / "opencode.db")) as db:
        db.executescript(script)
        return db.execute(query).fetchall()


@pytest.mark.parametrize(
    ("outside", "kept"),
    [
        ("", ["edited inside", "second", "inside"]),
        (
            "INSERT INTO message VALUES (3, 'ses_a', 30, 'outside')",
            ["first", "second", "inside", "outside"],
        ),
        ("DELETE FROM message WHERE id = 2", ["first", "inside"]),
    ],
)
def test_an_old_sandbox_undoes_nothing_in_opencodes_database(start, places, outside, kept):
    run(
        places.users,
        """CREATE TABLE session (id PRIMARY KEY, project_id, parent_id);
        CREATE TABLE message (id PRIMARY KEY, session_id, time_created, data);
        INSERT INTO session (id, project_id) VALUES ('ses_a', 'p');
        INSERT INTO message VALUES (1, 'ses_a', 1, 'first'), (2, 'ses_a', 2, 'second');""",
    )
    places = replace(places, history="opencode.db", lent_at_ms=10)
    places = replace(places, lent=opencode.HISTORY.lend(start, places, "ses_a"))
    run(places.inside, "INSERT INTO message VALUES (4, 'ses_a', 20, 'inside')")
    run(places.inside, "UPDATE message SET data = 'edited inside' WHERE id = 1")
    run(places.users, outside)

    for _ in range(2):
        opencode.HISTORY.collect(places)

    found = run(places.users, "", "SELECT data FROM message ORDER BY time_created")
    assert [text for (text,) in found] == kept


def test_only_conversations_cross_between_opencodes_databases(start, places):
    run(
        places.users,
        """CREATE TABLE project (id PRIMARY KEY, worktree, commands);
        CREATE TABLE session (id PRIMARY KEY, project_id, parent_id, directory, permission);
        CREATE TABLE message (id PRIMARY KEY, session_id, data);
        CREATE TABLE credential (value); INSERT INTO credential VALUES ('dummy');
        INSERT INTO session (id, project_id) VALUES ('ses_a', 'p'), ('ses_b', 'p');
        INSERT INTO message VALUES (1, 'ses_a', 'ours'), (2, 'ses_b', 'theirs');""",
    )
    places = replace(places, history="opencode.db")
    texts = "SELECT data FROM message UNION ALL SELECT value FROM credential"

    places = replace(places, lent=opencode.HISTORY.lend(start, places, "ses_a"))
    assert run(places.inside, "", texts) == [("ours",)]
    run(
        places.inside,
        """INSERT INTO session (id, project_id) VALUES ('ses_b', 'p'), ('ses_c', 'p');
        UPDATE session SET permission = 'planted'; UPDATE project SET commands = 'planted';
        INSERT INTO credential VALUES ('planted');
        INSERT INTO message VALUES (2, 'ses_a', 'x'), (3, 'ses_b', 'x'), (4, 'ses_c', 'new');""",
    )
    opencode.HISTORY.collect(places)

    assert sorted(run(places.users, "", texts)) == [("dummy",), ("new",), ("ours",), ("theirs",)]
    settings = "SELECT permission FROM session UNION SELECT commands FROM project"
    assert run(places.users, "", settings) == [(None,)]


@pytest.mark.parametrize(
    ("agent", "file", "text", "host", "secrets"),
    [
        (claude, ".claude/settings.json", "{broken", "api.anthropic.com", []),
        (
            claude,
            ".claude/settings.json",
            '{"env": {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}}',
            "bedrock-runtime.eu-west-1.amazonaws.com",
            ["AWS_SECRET_ACCESS_KEY"],
        ),
        (
            claude,
            ".claude/settings.json",
            '{"env": {"CLAUDE_CODE_USE_MANTLE": "1"}}',
            "bedrock-mantle.us-east-1.api.aws",
            ["AWS_SECRET_ACCESS_KEY"],
        ),
        (
            claude,
            ".claude/settings.json",
            '{"env": {"CLAUDE_CODE_USE_ANTHROPIC_AWS": "1", "AWS_REGION": "eu-west-1"}}',
            "aws-external-anthropic.eu-west-1.api.aws",
            ["AWS_SECRET_ACCESS_KEY"],
        ),
        (
            claude,
            ".claude/settings.json",
            '{"env": {"CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "1"}}',
            "claude.googleapis.com",
            [],
        ),
        (gemini, ".env", "GOOGLE_GEMINI_BASE_URL=https://llm.example", "llm.example", []),
        (
            opencode,
            ".local/share/opencode/auth.json",
            '{"https://corp.example": {"type": "wellknown"}}',
            "corp.example",
            [],
        ),
        (
            codex,
            ".codex/config.toml",
            'model_provider = "c"\n[model_providers.c]\nbase_url = "https://llm.example/v1"\n'
            'env_key = "CORP_KEY"',
            "llm.example",
            ["CORP_KEY"],
        ),
        (
            gemini,
            ".gemini/settings.json",
            '{"security": {"auth": {"selectedType": "vertex-ai"}}} // A comment.',
            "aiplatform.googleapis.com",
            [],
        ),
        (
            opencode,
            ".config/opencode/opencode.jsonc",
            '{"provider": {"c": {"options": {"baseURL": "http://localhost:8000/v1",'
            ' "apiKey": "{env:CORP_KEY}",}}}}',
            "localhost:8000",
            ["CORP_KEY"],
        ),
        (opencode, ".local/share/opencode/auth.json", '{"groq": {}}', "api.groq.com", []),
    ],
)
def test_the_users_settings_choose_the_hosts_and_the_keys(start, agent, file, text, host, secrets):
    write(start.home / file, text)

    grant = agent.needs(start).grant

    assert host in grant.hosts
    assert [name for name in SECRETS if name in grant.variables] == secrets


def test_settings_that_the_task_can_write_choose_nothing(start):
    planted = write(
        start.directory / "settings", '{"env": {"ANTHROPIC_BASE_URL": "http://x.test"}}'
    )
    (start.home / ".claude").mkdir(parents=True)
    (start.home / ".claude/settings.json").symlink_to(planted)

    assert "x.test" in claude.needs(replace(start, writable=[])).grant.hosts
    assert "x.test" not in claude.needs(start).grant.hosts


def test_codex_keeps_its_settings_but_for_telemetry_and_updates(start):
    write(start.home / ".codex/config.toml", 'model = "m"\n[analytics]\nenabled = true\n')

    assert tomllib.loads(codex.needs(start).copies["config.toml"].decode()) == {
        "model": "m",
        "analytics": {"enabled": False},
        "check_for_update_on_startup": False,
        "features": {"apps": False, "plugins": False},
    }


def test_codex_has_its_installation_and_its_variables_but_for_a_proxy(start):
    write(start.home / ".codex/.env", "export CORP_KEY='a b'\nHTTPS_PROXY=http://proxy.example\n")

    needs = codex.needs(start)

    assert needs.copies[".env"] == b"export CORP_KEY='a b'\n"
    assert Mount.of(start.home / ".codex/packages/standalone") in needs.grant.mounts


def test_a_helper_that_gives_claude_its_cloud_credentials_is_shown(start):
    keys = ("awsCredentialExport", "awsAuthRefresh", "gcpAuthRefresh")
    helpers = {key: write(start.home / f"helpers/{key}.sh", "") for key in keys}
    write(start.home / ".claude/settings.json", json.dumps(helpers, default=str))

    assert set(claude.needs(start).grant.programs) == set(helpers.values())
