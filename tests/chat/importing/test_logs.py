import asyncio
import os
import random
import signal

import psutil
import pytest
import zstandard

from shiftboss.access.v1.roles_pb2 import ROLE_MACHINE, ROLE_OWNER, ROLE_SERVICE, ROLE_VIEWER
from shiftboss.chat.v1.chat_pb2 import DIRECTION_AFTER, DeleteConversationRequest
from shiftboss.chat.v1.chat_pb2_grpc import ChatServiceStub
from shiftboss.internal.chat.v1.history_pb2 import Begin, Checkpoint, CommitBatchRequest, Entry
from shiftboss.internal.chat.v1.history_pb2_grpc import HistoryServiceStub
from shiftboss_chat.histories import content
from shiftboss_chat.histories.frames import framed
from shiftboss_chat.importing.imports import WORKER_IDLE_SECONDS
from shiftboss_common.processes import signals
from tests.chat.importing.histories import BEGAN, SESSION, Claude, talk
from tests.support.checks import eventually, refused


async def test_a_log_becomes_a_conversation_with_its_times_and_figures(imports, chat):
    claude = Claude()
    lines = claude.user("Fix it"), claude.runs("c", "make"), claude.result("c", "all built")
    path = imports.write(b"".join(lines) + claude.says("Done"))

    assert await imports.counts() == (1, 3)

    made, items = await chat.conversation(SESSION), await chat.items(SESSION)
    assert (made.title, made.agent, made.directory) == ("Fix it", "claude", "/src/app")
    assert (made.machine, made.source_path) == ("laptop", str(path))
    assert (made.agent_conversation_id, made.model) == ("s1", "opus")
    assert (made.input_tokens, made.output_tokens) == (20, 6)
    assert (made.create_time.seconds, made.update_time.seconds) == (BEGAN + 1, BEGAN + 4)
    assert [item.create_time.seconds - BEGAN for item in items] == [1, 2, 4]
    assert (items[1].tool.command, items[1].tool.output) == ("make", "all built")
    assert (await chat.search("all built")).total == 1


async def test_importing_again_adds_only_what_is_new(imports, monkeypatch, small_batches):
    claude = Claude()
    imports.write(claude.user("go") + claude.runs("c", "make"))
    assert await imports.counts() == (1, 2)
    with monkeypatch.context() as patch:
        patch.delattr(content, "open_content")
        assert await imports.counts() == (0, 0)

    imports.append(claude.result("c", "built") + claude.runs("d", "ls") + claude.result("d", "a.c"))

    assert await imports.counts() == (1, 2)
    assert await imports.texts() == ["go", "make\nbuilt", "ls\na.c"]


async def test_a_rewind_in_a_later_import_marks_what_it_undid(imports):
    claude = Claude()
    start = claude.user("one") + claude.says("first")
    fork = claude.tip
    imports.write(start + claude.user("two") + claude.says("second"))
    await imports.run()
    claude.tip = fork
    imports.append(claude.user("other"))

    assert await imports.counts() == (1, 3)
    assert await imports.texts() == ["one", "first", "~two", "~second", "other"]


@pytest.mark.parametrize("texts", [("one",), ("eno", "owt"), ("uno", "dos", "tres")])
async def test_a_rewritten_log_is_read_afresh_under_a_new_epoch(imports, chat, texts):
    path = imports.write(talk("one", "two"))
    await imports.run()
    watch, before = chat.watch(SESSION), path.stat()
    await watch.read()
    imports.write(talk(*texts))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert await imports.counts() == (1, len(texts))

    page = await chat.page(SESSION, direction=DIRECTION_AFTER, seq=1, epoch=1)
    assert (page.epoch, page.cursor_reset, page.items[0].seq) == (2, True, 1)
    assert await imports.texts() == list(texts)
    assert (await chat.search("two")).total == 0
    with refused("OUT_OF_RANGE"):
        await watch.read()


async def test_a_watcher_hears_of_imported_items(imports, chat):
    imports.write(talk("one"))
    await imports.run()
    watch = chat.watch(SESSION)
    await watch.read()
    imports.write(talk("one", "two"))
    await imports.run()

    assert [item.assistant.text for item in (await watch.read()).items] == ["two"]


async def test_copies_of_a_history_are_one_conversation(imports, chat, small_batches):
    claude = Claude()
    early = claude.user("go") + claude.runs("c", "make")
    whole = early + claude.result("c", "built") + claude.says("done")
    original = imports.write(whole)
    await imports.run()
    before = await chat.items(SESSION), await chat.conversation(SESSION)

    imports.write(early, "backup.jsonl")
    assert await imports.counts() == (0, 0)
    imports.write(talk("go"), "backup.jsonl")
    imports.write(zstandard.compress(whole), "packed.jsonl.zst")
    assert await imports.counts() == (0, 0)
    assert await chat.items(SESSION) == before[0]
    assert (await chat.conversation(SESSION)).input_tokens == before[1].input_tokens

    moved = original.rename(imports.folder / "moved.jsonl")
    imports.append(claude.user("more"), moved.name)
    assert await imports.counts() == (1, 1)
    made = await chat.conversation(SESSION)
    assert (made.epoch, made.item_count, made.source_path) == (1, 4, str(moved))


async def test_a_source_that_disappears_takes_nothing_with_it(imports):
    path = imports.write(talk("one", "two"))
    await imports.run()
    imports.write(talk("else", session="s2"))
    await imports.run()
    path.unlink()

    assert await imports.counts() == (0, 0)
    assert await imports.texts() == ["one", "two"]


async def test_a_deleted_conversation_stays_away_and_leaves_no_text(imports, chat, host, home):
    imports.write(talk("the Zanzibar plan"))
    await imports.run()
    owner = ChatServiceStub(host.link("chat").channel)
    await owner.DeleteConversation(DeleteConversationRequest(id=SESSION))
    imports.write(talk("the Zanzibar plan", "is good"))
    imports.write(talk("the Zanzibar plan"), "copy.jsonl")

    assert await imports.counts() == (0, 0)
    assert not (await chat.conversations()).conversations
    assert not any(b"anzibar" in file.read_bytes() for file in home.path.glob("chat.db*"))


async def test_two_importers_at_once_store_each_item_once(imports, small_batches):
    texts = [f"text {number}" for number in range(30)]
    imports.write(talk(*texts))

    counts = await asyncio.gather(imports.counts(), imports.counts())

    assert sum(items for _, items in counts) == len(texts)
    assert await imports.texts() == texts


def random_log(chance, session):
    claude, lines, open_calls, forks = Claude(session), [], [], []
    lines.append(claude.user("begin"))
    for number in range(chance.randint(5, 30)):
        draw, text = chance.random(), f"é{number}\u2028😀"
        if draw < 0.2:
            if forks and draw < 0.08:
                claude.tip = chance.choice(forks)
            lines.append(claude.user(text))
        elif draw < 0.45:
            lines.append(claude.says(text))
            forks.append(claude.tip)
        elif draw < 0.7:
            open_calls.append(f"c{number}")
            lines.append(claude.runs(open_calls[-1], text))
        elif draw < 0.9 and open_calls:
            lines.append(claude.result(open_calls.pop(chance.randrange(len(open_calls))), text))
        else:
            lines.append(chance.choice([b"\n", b"{broken\n", b'{"type": "novel"}\n']))
    return b"".join(lines).replace(b"\n", chance.choice([b"\n", b"\r\n"]))


class Interrupted(Exception):
    pass


async def test_importing_in_pieces_with_interruptions_equals_importing_whole(
    imports, chat, monkeypatch
):
    async def told(id):
        made, items = await chat.conversation(id), await chat.items(id)
        for field in ("id", "agent_conversation_id", "source_path"):
            made.ClearField(field)
        for item in items:
            item.ClearField("revision")
        return made, items

    def unreliably(commit):
        draw = chance.random()
        receipt = commit() if draw > 0.1 else None
        if draw < 0.2:  # The batch is lost, or else its receipt is.
            raise Interrupted
        return receipt

    for seed in range(12):
        whole = imports.write(random_log(random.Random(seed), f"a{seed}"), f"a{seed}.jsonl")
        await imports.run(whole)
        chance = random.Random(seed)
        rest = random_log(chance, f"b{seed}")
        with monkeypatch.context() as patch:
            patch.setattr("shiftboss_chat.histories.outbox.BATCH_ENTRIES", chance.randint(1, 9))
            while rest:
                size = chance.choice([chance.randint(1, 2000), max(rest.find(b"\n"), 1)])
                path, rest = imports.append(rest[:size], f"b{seed}.jsonl"), rest[size:]
                await asyncio.gather(imports.run(path, commit=unreliably), return_exceptions=True)
            await imports.run(path)

        assert await told(f"claude-b{seed}") == await told(f"claude-a{seed}"), seed


@pytest.mark.parametrize("role", [ROLE_VIEWER, ROLE_SERVICE])
async def test_only_an_owner_or_a_machine_may_import(imports, chat, role):
    imports.write(talk("one"))
    with refused("PERMISSION_DENIED"):
        await imports.run(role=role)

    await imports.run(role=ROLE_MACHINE, machine="another")
    assert (await chat.conversation(SESSION)).machine == "attic"


def batch_of(*entries):
    return b"".join(part for entry in entries for part in framed(entry.SerializeToString()))


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"\0\0", id="half a header"),
        pytest.param(b"\0\0\0\x09abc", id="half a frame"),
        pytest.param(b"\0\0\0\x02\xff\xff" + b"\0" * 9, id="no message"),
        pytest.param(batch_of(Entry(begin=Begin(path=b"/x"))), id="no checkpoint"),
        pytest.param(
            batch_of(
                Entry(begin=Begin()), Entry(describe={"id": "task-1"}), Entry(end=Checkpoint())
            ),
            id="a task's conversation",
        ),
    ],
)
async def test_a_malformed_batch_is_refused_and_harms_no_other(imports, host, data):
    stub = HistoryServiceStub(host.link("chat").channel)
    with refused("INVALID_ARGUMENT", "malformed"):
        await stub.CommitBatch(iter([CommitBatchRequest(data=data)]))

    imports.write(talk("one"))
    assert await imports.counts() == (1, 1)


async def test_the_worker_lives_only_while_imports_do_and_is_replaced_if_it_dies(
    imports, clock, home
):
    def workers():
        found = []
        for child in psutil.Process().children():
            if str(home.database("chat")) in (child.as_dict(["cmdline"])["cmdline"] or ()):
                found.append(child)
        return found

    def idle_for_a_while():
        clock.advance(WORKER_IDLE_SECONDS)
        return not workers()

    assert not workers()
    imports.write(talk("one"))
    await imports.run()
    (worker,) = workers()
    signals.send(worker, signal.SIGKILL)
    await eventually(lambda: not worker.is_running())
    await asyncio.gather(imports.run(imports.write(talk("one", "two"))), return_exceptions=True)
    await imports.run()

    assert await imports.texts() == ["one", "two"]
    await eventually(idle_for_a_while)


async def test_our_tokens_are_masked_in_a_history(imports, chat, host):
    token = host.token(ROLE_OWNER)
    imports.write(talk(f"use {token}", f"I used {token}."))
    await imports.run()

    assert await imports.texts() == ["use eyJ[masked]", "I used eyJ[masked]."]
    assert (await chat.conversation(SESSION)).title.startswith("use eyJ[masked]")
    assert not (await chat.search(token[-43:])).hits
