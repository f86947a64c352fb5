"""Mutated histories of all four agents, imported into the real chat service and then searched."""

import contextlib
import itertools
import json
import sqlite3

import pytest
import zstandard
from google.protobuf.json_format import MessageToJson

from shiftboss_cli.render import markdown
from shiftboss_common.contracts.item_text import readable_text
from shiftboss_dashboard.rendering.items import to_html
from tests.chat.conftest import chat  # noqa: F401
from tests.chat.formats import made_up, test_gemini, test_opencode
from tests.chat.formats.test_properties import LOGS
from tests.chat.importing.conftest import imports  # noqa: F401
from tests.fuzz.effort import time_limit, trials
from tests.fuzz.misfits import damaged, mutated

pytestmark = time_limit(180)

SURROGATES = [None, "\ud800", "a\udfffb"]
FILES_IN_AN_IMPORT = 12


def saved(content, random):
    content = random.choice((content,) * 9 + (zstandard.compress(content),))
    return damaged(content, random) if random.random() < 0.1 else content


def write_log(agent, path, id, random):
    make, cases, _ = LOGS[agent]
    runs = random.choices([records for records, _ in cases.values()], k=random.randint(1, 4))
    text = json.dumps(make(*itertools.chain(*runs)))
    for usual in ("s1", "t1", "g1"):
        text = text.replace(f'"{usual}"', f'"{id}"')
    lines = (f"{json.dumps(record)}\n" for record in mutated(json.loads(text), random, SURROGATES))
    with path.open("ab") as file:
        file.write(saved("".join(lines).encode(), random))


def write_gemini_document(path, id, random):
    messages, _ = random.choice(list(test_gemini.MESSAGES.values()))
    document = made_up.gemini()[0] | {"sessionId": id, "messages": messages}
    path.write_bytes(saved(json.dumps(mutated(document, random, SURROGATES)).encode(), random))


def an_export(id, random):
    export, _ = random.choice(list(test_opencode.CASES.values()))
    return export | {"info": export["info"] | {"id": f"ses_{id}"}}


def write_opencode_export(path, id, random):
    export = mutated(an_export(id, random), random, SURROGATES)
    path.write_bytes(saved(json.dumps(export).encode(), random))


def write_opencode_database(path, id, random):
    path.unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.executescript(test_opencode.SCHEMA)
        test_opencode.store(db, an_export(id, random))
        for table in ("message", "part"):
            for row, data in db.execute(f"SELECT rowid, data FROM {table}").fetchall():
                changed = json.dumps(mutated(json.loads(data), random, SURROGATES))
                if random.random() < 0.5:
                    db.execute(f"UPDATE {table} SET data = ? WHERE rowid = ?", (changed, row))
        table = random.choice(("session", "message", "part"))
        column = random.choice(db.execute(f"PRAGMA table_info({table})").fetchall())[1]
        cell = random.choice((None, -1, 2**63 - 1, 1e308, "", "a\0b", "é" * 300, b"\xff"))
        db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = 1", (cell,))
        db.commit()
        content = db.serialize()
    path.write_bytes(damaged(content, random) if random.random() < 0.1 else content)


WRITERS = {
    **{agent: lambda *rest, agent=agent: write_log(agent, *rest) for agent in LOGS},
    "gemini document": write_gemini_document,
    "opencode export": write_opencode_export,
    "opencode database": write_opencode_database,
}


@pytest.mark.parametrize("kind", WRITERS)
async def test_what_is_imported_can_be_read_and_found(kind, imports, chat):  # noqa: F811
    stored = 0
    for batch, random in enumerate(trials(1)):
        ids = [f"{batch}-{number}" for number in range(FILES_IN_AN_IMPORT)]
        paths, machine = [imports.folder / id for id in ids], f"machine-{batch}"
        for _ in range(2):  # The second time, each file has grown or has been rewritten.
            for path, id in zip(paths, ids, strict=True):
                WRITERS[kind](path, id, random)
            report = await imports.run(*paths, machine=machine)
            stored += report.items
            assert [skip for skip in report.skipped if "Error" in skip.reason] == []

        assert (await imports.run(*paths, machine=machine)).items == 0
        for conversation in (await chat.conversations(machine=machine)).conversations:
            await check(chat, conversation, random)
    assert stored


async def check(service, conversation, random):
    items = await service.items(conversation.id)
    assert len(items) <= conversation.item_count
    assert MessageToJson(conversation) and markdown.heading(conversation)
    for item in items:
        assert MessageToJson(item) and markdown.section(item) and to_html(item)
    texts = {item.id: readable_text(item) for item in items if not item.undone}
    words = [(id, word) for id, text in texts.items() for word in text.split() if len(word) > 1]
    for id, word in random.sample(words, min(2, len(words))):
        found = await service.search(word[:100], conversation.id, page_size=1000)
        assert id in {hit.item_id for hit in found.hits}, word[:100]
