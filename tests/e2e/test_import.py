"""`shiftboss import`, against a real instance."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from tests.chat.importing.histories import talk
from tests.support import scripted_agent
from tests.support.checks import wait_until


@pytest.fixture(scope="module")
def boss(shared_boss):
    return shared_boss.up()


def test_it_reports_what_it_imported_and_skipped(boss):
    (boss.work / "a.jsonl").write_bytes(talk("a needle", "a reply") + b"{oops\n")

    first = boss.json("import", "a.jsonl")

    assert "not valid JSON" in first["skipped"][0].pop("reason")
    assert first == {"conversations": 1, "items": 2, "skipped": [{"path": "a.jsonl", "line": 3}]}
    assert boss.json("find", "a needle")["total"] == 1
    assert boss("import", "a.jsonl").stdout == "Nothing new to import.\n"


def test_it_fails_for_a_missing_path_or_when_nothing_is_a_history(boss):
    (boss.work / "b.jsonl").write_bytes(talk("kept", session="b"))
    (boss.work / "notes").write_text("Dear diary")

    done = boss("import", "gone", "b.jsonl", "--json", status=1)
    assert json.loads(done.stdout)["items"] == 1
    assert "Cannot find gone" in done.stderr
    assert "notes: The file is not a history" in boss("import", "notes", status=1).stderr
    boss("import", "notes", "b.jsonl", status=0)


def test_it_shows_progress_on_a_terminal(boss):
    (boss.work / "c.jsonl").write_bytes(talk("shown", session="c"))
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as terminal, os.fdopen(theirs, "wb") as stderr:
        process = boss.background("import", "c.jsonl", stdout=subprocess.PIPE, stderr=stderr)
        stderr.close()  # So that reading fails, and does not hang, if the command ends too soon.
        drawn = b""
        while b"100%" not in drawn:
            drawn += terminal.read(4096)
        assert process.stdout.readline() == "Imported 1 item in 1 conversation.\n"


@pytest.mark.slow
def test_a_runner_keeps_up_with_the_usual_places_after_one_opt_in(boss):
    assert "Found no history" in boss("import", "--keep-up").stdout
    boss("down")
    project = Path(boss.environment["HOME"], ".claude/projects/app")
    project.mkdir(parents=True)
    (project / "d.jsonl").write_bytes(talk("held elsewhere", session="d"))
    boss.up()

    wait_until(lambda: boss.json("find", "held elsewhere")["total"])
    assert boss.json("import", "--no-keep-up")["items"] == 0
    assert boss("import").stdout == "Nothing new to import.\n"


@pytest.mark.parametrize(
    "module", ["shiftboss_chat.histories.importer", "shiftboss_chat.importing.worker"]
)
def test_neither_end_loads_the_storage_library(module):
    check = f"import sys; __import__({module!r}); sys.exit('sqlalchemy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


@pytest.mark.slow
def test_a_conversation_is_imported_anew_before_it_is_carried_on(boss):
    boss.configure(f"[agents.claude]\ncommand = {json.dumps(scripted_agent.command())}")
    boss("down")
    boss.up()
    file, words = boss.work / "e.jsonl", ["first", "an old reply", "second", "the latest reply"]
    file.write_bytes(talk(*words[:2], session="e"))
    boss("import", file)
    file.write_bytes(talk(*words, session="e"))
    carry_on = ("run", "--continue", "claude-e", "-C", boss.work, "go on")

    boss(*carry_on, "--dry-run")
    assert boss.json("find", words[-1])["total"] == 0
    task = boss.json(*carry_on)

    assert task["continuation"]["lastMessage"] == words[-1]
    assert words[-1] in boss("export", "claude-e").stdout
    boss("wait", task["id"])
    with boss.http() as http:
        found = http.get("/v1/conversations/claude-e/continuation", params={"directory": "/"})
        same = http.post("/v1/tasks", json=found.json() | {"prompt": "go on"}).json()
    assert (same["continuation"], same["checkout"]) == (task["continuation"], "CHECKOUT_IN_PLACE")
    boss("wait", same["id"])
    file.unlink()
    assert boss.json(*carry_on)["continuation"]["lastMessage"] == words[-1]
