"""The real agents' own terminal interfaces, opened on conversations that began over ACP."""

import contextlib
import json
import shlex
import subprocess
import time
from pathlib import Path

import pytest

from shiftboss_chat.histories import records
from shiftboss_chat.histories.changes import Put
from shiftboss_chat.histories.formats.places import usual_places
from tests.e2e.test_real_agents import MODELS
from tests.support import real_agents
from tests.support.checks import require_program, wait_until

pytestmark = pytest.mark.slow


def answer_first_questions(boss, agent):
    """Leave the settings as they are for someone who has used the terminal interface before."""
    user = Path(boss.environment["HOME"])
    if agent == "claude":
        trusted = {str(boss.work): {"hasTrustDialogAccepted": True}}
        settings = {"hasCompletedOnboarding": True, "projects": trusted}
        (user / ".claude.json").write_text(json.dumps(settings))
    elif agent == "codex":
        with (user / ".codex" / "config.toml").open("a") as file:
            file.write('\n[notice.model_migrations]\n"gpt-5.5" = "gpt-6-sol"\n')


def own_replies(boss, own_id):
    """Return the agent's replies.

    On screen a reply looks like the prompt, which some agents repeat as a title.
    """
    files = records.files_for(own_id, usual_places(boss.environment))
    changes = (change for file in files for change in records.changes_in(file, own_id))
    return [change.item.assistant.text for change in changes if isinstance(change, Put)]


@contextlib.contextmanager
def window(boss, *arguments):
    """Run a command in a tmux of the test's own. Yield a way to type, and one to wait for text."""
    own = [require_program("tmux"), "-S", "tmux.socket", "-f", "/dev/null"]

    def tmux(*words):
        return subprocess.check_output(
            [*own, *words], cwd=boss.work.parent, env=boss.environment, text=True
        )

    def expect(text):
        wait_until(lambda: text in tmux("capture-pane", "-p"))

    def enter(text):
        tmux("send-keys", "-l", text)
        expect(text)
        time.sleep(1)  # These programs treat an Enter straight after text as part of a paste.
        tmux("send-keys", "Enter")

    command = f"{shlex.join([str(boss.program), *arguments])}; cat"
    tmux("new-session", "-d", "-x", "100", "-y", "50", "sh", "-c", command)
    try:
        yield enter, expect
    finally:
        tmux("kill-server")


@pytest.mark.parametrize("agent", real_agents.ADD)
def test_what_is_said_to_a_real_agent_by_hand_is_stored_once(boss, agent):
    real_agents.ADD[agent](boss)
    answer_first_questions(boss, agent)
    boss.up()
    # The mock has only one reply for Codex's newer models.
    given, heard, *_ = ("gpt-5.5", "gpt-5.5") if agent == "codex" else MODELS[agent]
    flags = ("-a", agent, "--access", "full", "--model", given)
    id = boss("run", *flags, "RUN: echo over-$((6 * 7))").stdout.strip()
    boss("wait", id)
    own_id = boss.task(id)["agentConversationId"]

    with window(boss, "attach", id) as (enter, expect):
        expect("Done.")
        before = len(real_agents.model_requests(boss))
        enter("SAY: by-hand")
        wait_until(lambda: "by-hand" in own_replies(boss, own_id))
    wait_until(lambda: "attachment" not in boss.task(id))
    boss("import")

    requests = real_agents.model_requests(boss)[before:]
    assert any(heard in f"{request['path']} {request.get('model')}" for request in requests)
    for text, count in {"over-42": 1, "Done.": 1, "SAY: by-hand": 1, "by-hand": 2}.items():
        hits = real_agents.hits(boss, text)
        assert [hit["conversationId"] for hit in hits] == [f"task-{id}"] * count, text
