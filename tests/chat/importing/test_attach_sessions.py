"""The items of an attach session are added to the task's conversation."""

import asyncio
import json
import os

import grpc
import pytest

from shiftboss.access.v1.roles_pb2 import ROLE_OWNER
from shiftboss.chat.v1.chat_pb2 import Conversation
from shiftboss.internal.chat.v1.ingest_pb2_grpc import IngestServiceStub
from shiftboss_chat.histories.attach_sessions import AttachSession
from shiftboss_chat.store.item_writes import MAX_ITEM_BYTES
from shiftboss_common.rpc.links import CHANNEL_OPTIONS
from tests.chat.harness import put
from tests.chat.importing.histories import BEGAN, Claude, gemini_log, opencode, talk

CLAUDE_LOG = ".claude/projects/-src/s1.jsonl"


class Machine:
    def __init__(self, host, folder):
        self._host, self.user, self.sessions = host, folder / "user", folder / "visits"
        self.sessions.mkdir()

    def file(self, name):
        (self.user / name).parent.mkdir(parents=True, exist_ok=True)
        return self.user / name

    def begin(self, own_id="s1", secrets=()):
        conversation = Conversation(id="task-1", task="1", agent_conversation_id=own_id)
        environment = {"HOME": str(self.user), "KEY": "secret"}
        return AttachSession.begin(self.sessions, conversation, environment, secrets)

    async def deliver_abandoned(self):
        return await asyncio.to_thread(self._deliver_abandoned)

    def _deliver_abandoned(self):
        metadata = [("authorization", f"Bearer {self._host.token(ROLE_OWNER)}")]
        with grpc.insecure_channel(self._host.link("chat").address, CHANNEL_OPTIONS) as channel:
            stub = IngestServiceStub(channel)
            write = stub.WriteVisit
            stub.WriteVisit = lambda request: write(request, metadata=metadata)
            return [session.deliver(stub) for session in AttachSession.abandoned_in(self.sessions)]


@pytest.fixture
def machine(host, chat, tmp_path):
    return Machine(host, tmp_path)


async def test_only_what_is_new_is_added_and_only_once(machine, chat, imports):
    await chat.write(put("prompt", user="live"))
    claude, log = Claude(), machine.file(CLAUDE_LOG)
    before = claude.user("live") + claude.runs("cut-off", "sleep 9")
    log.write_bytes(before)
    session = machine.begin()
    said = claude.result("cut-off", "stopped") + claude.user("by hand") + b"junk\n"
    said += claude.runs("c", "ls") + claude.result("c", "a.py") + claude.says("ok")
    log.write_bytes(before + said)
    machine.file(".claude/projects/-src/s10.jsonl").write_bytes(talk("other", session="s10"))
    assert await machine.deliver_abandoned() == []  # The person is still there.
    session.close()
    kept = {path: path.read_bytes() for path in machine.sessions.iterdir()}
    assert b"secret" not in b"".join(kept.values())

    assert await machine.deliver_abandoned() == [3]
    assert not list(machine.sessions.iterdir())
    for path, content in kept.items():  # As after a crash just before they were removed.
        path.write_bytes(content)
    await machine.deliver_abandoned()

    assert await imports.texts("task-1") == ["live", "by hand", "ls\na.py", "ok"]


async def test_gemini_s_log_and_opencode_s_database_are_read_too(machine, imports):
    log = machine.file(".gemini/tmp/src/chats/session-2026-01-05T08-00-g.jsonl")
    log.write_bytes(gemini_log("live", "live too"))
    machine.begin("g").close()
    log.write_bytes(gemini_log("live", "live too", "to gemini"))
    with opencode(machine.file(".local/share/opencode/opencode.db")) as write:
        write("ses_a", 1, "live")
        machine.begin("ses_a").close()
        write("ses_a", 2, "to opencode")
        write("ses_b", 3, "other")

    assert await machine.deliver_abandoned() == [1, 1]
    assert await imports.texts("task-1") == ["to gemini", "to opencode"]


async def test_a_session_that_was_cut_off_leaves_out_what_a_later_run_said(machine, imports):
    log = machine.file(CLAUDE_LOG)
    log.write_bytes(talk("live"))
    machine.begin().close()
    (lock,) = machine.sessions.glob("*.lock")
    os.utime(lock, (BEGAN, BEGAN))
    *lines, last = talk("live", "by hand", "a later run").splitlines(keepends=True)
    two_minutes_on = json.loads(last) | {"timestamp": "2026-01-05T08:02:00Z"}
    log.write_bytes(b"".join(lines) + json.dumps(two_minutes_on).encode() + b"\n")

    await machine.deliver_abandoned()

    assert await imports.texts("task-1") == ["by hand"]


async def test_what_was_said_is_kept_while_chat_is_down(machine, chat, imports):
    log = machine.file(CLAUDE_LOG)
    log.write_bytes(talk("live"))
    machine.begin().close()
    log.write_bytes(talk("live", "by hand"))
    await chat.stop()
    with pytest.raises(grpc.RpcError):
        await machine.deliver_abandoned()
    log.write_bytes(talk("live", "by hand", "the next run, a second later"))
    await chat.start()

    await machine.deliver_abandoned()

    assert await imports.texts("task-1") == ["by hand"]


async def test_a_rewind_marks_what_it_took_back(machine, imports):
    claude, log = Claude(), machine.file(CLAUDE_LOG)
    before = claude.user("live") + claude.says("live too")
    log.write_bytes(before)
    machine.begin().close()
    fork = claude.tip
    said = claude.user("wrong") + claude.says("oh")
    claude.tip = fork
    log.write_bytes(before + said + claude.user("right"))

    await machine.deliver_abandoned()

    assert await imports.texts("task-1") == ["~wrong", "~oh", "right"]


async def test_an_item_that_is_too_large_keeps_its_start_and_its_end(machine, chat):
    log = machine.file(CLAUDE_LOG)
    log.write_bytes(talk("live"))
    machine.begin().close()
    log.write_bytes(talk("live", f"start {'é' * (MAX_ITEM_BYTES * 2 // 3)} end", "after"))

    assert await machine.deliver_abandoned() == [2]
    text = (await chat.item((await chat.search("start")).hits[0].item_id)).assistant.text
    assert text.startswith("start é") and text.endswith("é end") and "bytes left out]" in text


async def test_secrets_are_masked_even_if_attach_is_killed(machine, chat, imports, host):
    session = machine.begin(secrets=["dummy-4f9a7c1e"])
    machine.file(CLAUDE_LOG).write_bytes(talk("try dummy-4f9a7c1e", host.token(ROLE_OWNER)))
    session.close()

    assert await machine.deliver_abandoned() == [2]
    assert await imports.texts("task-1") == ["try [masked]", "eyJ[masked]"]
