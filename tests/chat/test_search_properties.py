"""Compares search on a real database with a plain scan that shares no case-folding code."""

import contextlib
import re
import sys
from collections import namedtuple
from unittest import mock

from google.protobuf.timestamp_pb2 import Timestamp
from hypothesis import given, settings
from hypothesis import strategies as st

from shiftboss.chat.v1.chat_pb2 import SearchItemsRequest
from shiftboss.chat.v1.item_pb2 import ITEM_KIND_NOTE, ITEM_KIND_TOOL, ITEM_KIND_USER
from shiftboss_chat.search import candidates, finder, order, scope
from shiftboss_chat.store import deletion, trigrams
from shiftboss_chat.store.rows import find_conversation
from shiftboss_chat.store.writing import store
from shiftboss_common.text.plain import fold
from tests.chat.harness import add, batch, put
from tests.chat.in_process import index_a_step, index_all, search, write

LETTERS = st.sampled_from('aAiIİıσςΣßẞsſkKǅǆжЖ世😀\u0307 \n%_"') | st.characters(
    categories=["L", "M", "N", "P", "S"]
)
UNSEEN = st.sampled_from(["\0", "\x1b[31m", "\x1b[0m", "\x1b]8;;http://a\x07"])
# Each piece is what is written, and what a reader sees of it.
PIECES = st.lists(LETTERS.map(lambda c: (c, c)) | UNSEEN.map(lambda code: (code, "")), max_size=30)


def test_every_character_folds_to_one_and_with_its_other_cases():
    for character in map(chr, range(sys.maxunicode + 1)):
        others = {character.lower(), character.upper(), character.title()} - {character}
        for other in others:
            assert len(fold(character)) == 1
            assert len(other) > 1 or fold(other) == fold(character), ascii(character)


@mock.patch.object(candidates, "SCANNED_ITEMS", 0)
@given(st.lists(PIECES, min_size=1, max_size=6), st.data())
def test_search_equals_a_plain_scan(empty_database, items, data):
    seen = ["".join(visible for _, visible in pieces) for pieces in items]
    source = data.draw(st.sampled_from(seen))
    start = data.draw(st.integers(0, max(len(source) - 2, 0)))
    query = source[start : start + data.draw(st.integers(2, 5))].ljust(2, "a")
    query = data.draw(st.sampled_from([query, query.upper(), query.lower(), query.swapcase()]))
    pattern = re.compile(re.escape(query), re.IGNORECASE)
    expected = [
        (str(number), len(matches), matches[0])
        for number, text in reversed(list(enumerate(seen)))
        if (matches := pattern.findall(text))
    ]

    with empty_database() as db:
        for number, pieces in enumerate(items):
            raw = "".join(written for written, _ in pieces)
            cut = data.draw(st.integers(0, len(raw)))
            write(db, "c", add(str(number), 1, assistant=raw[:cut], at=number))
            write(db, "c", add(str(number), 2, assistant=raw[cut:]))
        for within in ("", "c", "", "c"):
            found = search(db, SearchItemsRequest(query=query, conversation_id=within))
            assert [(hit.item_id, hit.count, hit.snippet.match) for hit in found.hits] == expected
            assert found.total == sum(count for _, count, _ in expected)
            if within:
                index_all(db)


# Few times and ids, so that there are ties, and new items that are older than the cursor.
ARRIVALS = st.lists(
    st.tuples(st.sampled_from("xy"), st.sampled_from("abcdefgh"), st.integers(0, 3)), max_size=12
)


@given(ARRIVALS, st.lists(ARRIVALS, max_size=4), st.integers(1, 4), st.sampled_from(["", "x"]))
def test_paging_skips_and_repeats_nothing_while_items_arrive(
    empty_database, first, later, size, within
):
    def arrive(arrivals, version):
        for conversation, id, at in arrivals:
            write(db, conversation, add(id, version, note="needle ", at=at))

    with empty_database() as db:
        write(db, "x", put("other", note="hay"))
        arrive(first, 1)
        request = SearchItemsRequest(query="needle", conversation_id=within, page_size=size)
        hits, arriving = [], enumerate(later, 2)
        while True:
            page = search(db, request)
            hits += page.hits
            if not page.next_page_token:
                break
            request.page_token = page.next_page_token
            version, arrivals = next(arriving, (0, []))
            arrive(arrivals, version)

    places = [(hit.conversation_id, hit.item_id) for hit in hits]
    assert len(set(places)) == len(places)
    assert set(places) >= {(owner, id) for owner, id, _ in first if within in ("", owner)}
    ranks = [hit.seq if within else (hit.create_time.seconds, hit.item_id) for hit in hits]
    assert ranks == sorted(ranks, reverse=True)


CONVERSATIONS = {
    "x": {"agent": "shell", "machine": "attic", "directory": "/app"},
    "y": {"agent": "codex", "machine": "attic", "directory": "/app/web"},
    "z": {"agent": "codex", "machine": "laptop", "directory": "/apple"},
}
KINDS = {"user": ITEM_KIND_USER, "note": ITEM_KIND_NOTE, "tool": ITEM_KIND_TOOL}
WORDS = ["ab", "aB", "b", "a", '"', "*", "-", " AND ", "NEAR(", "é", "世界", "😀", "^", ":"]
WORDS += ["of a", " the ab"]  # Common words, whose pairs the index marks.
# Low limits make a dozen items exercise the code paths meant for a million.
THRESHOLDS = {
    (candidates, "SCANNED_ITEMS"): [0, 0, 2],
    (candidates, "BOUNDED_ITEMS"): [3, 100],
    (candidates, "COMMON_PAIR"): [0, 0.05, 1],
    (candidates, "FIRST_FETCH"): [1, 100],
    (scope, "MAX_MARKS"): [1, 64],
    (order, "RUN_ITEMS"): [1, 3, 64],
    (finder, "MAX_TOTAL"): [1, 6, 5000],
    (finder, "SCANNED_WINDOWS"): [(1,), (2, 6)],
    (finder, "NARROWED_WINDOW"): [2, 8],
    (finder, "READ_ITEMS"): [1, 128],
    (trigrams, "SLICE_BYTES"): [5, 1000, 1000],
}
Stored = namedtuple("Stored", "conversation id at kind text command arrival")


class World:
    """A database, with a plain list as the model of what a reader should find in it."""

    def __init__(self, db, random):
        self.db, self.random = db, random
        self.stored, self.version = {}, 0

    def words(self, most):
        return "".join(self.random.choices(WORDS, k=self.random.randint(1, most)))

    def change(self):
        changes = [self.put, self.index, trigrams.remove_stale, index_all, self.delete, self.clear]
        (change,) = self.random.choices([*changes, self.erase], [24, 6, 2, 3, 1, 1, 1])
        change(self.db)

    def put(self, db):
        owner, id, kind = map(self.random.choice, ("xyz", "abcdefg", list(KINDS)))
        text = body = self.words(12)
        command = text if (owner, kind) == ("x", "user") else ""
        if kind == "tool":
            command = self.words(6)
            body, text = {"command": command, "output": text}, f"{command}\n{text}"
        self.version += 1
        new = Stored(owner, id, self.random.randrange(5), kind, text, command, self.version)
        first = self.stored.get((owner, id), new)
        self.stored[owner, id] = new._replace(at=first.at, arrival=first.arrival)
        item = put(id, self.version, at=new.at, **{kind: body})
        store(db, batch(owner, item, **CONVERSATIONS[owner]), Timestamp(), describe=True)

    def index(self, db):
        index_a_step(db)

    def delete(self, db):
        if row := self.forget():
            deletion.mark_deleted(db, row.id, 0)
            db.exec_driver_sql("DELETE FROM deleted_conversations")  # So that it can begin again.

    def clear(self, db):
        if row := self.forget():
            deletion.clear_items(db, row.key)

    def erase(self, db):
        while deletion.remove_some_items(db, deletion.pending_erasures(db)):
            pass
        deletion.finish(db, deletion.pending_erasures(db))

    def forget(self):
        owner = self.random.choice("xyz")
        self.stored = {place: item for place, item in self.stored.items() if place[0] != owner}
        return find_conversation(self.db, owner)

    def request(self):
        choice = self.random.choice
        optional = {
            "conversation_id": choice([owner for owner, _ in self.stored] or [""]),
            "directory": choice(["/", "/app", "/app/", "/app/web"]),
            "agent": choice(["codex", "shell", "other"]),
            "machine": choice(["attic", "laptop"]),
            "kinds": self.random.sample(list(KINDS.values()), choice([1, 2])),
            "start_time": {"seconds": choice([1, 2])},
            "end_time": {"seconds": choice([2, 4])},
            "and_queries": [self.query() for _ in range(choice([1, 1, 2]))],
            "commands_only": True,
        }
        chosen = {name: value for name, value in optional.items() if self.random.random() < 0.17}
        return SearchItemsRequest(query=self.query(), page_size=choice([1, 2, 5]), **chosen)

    def query(self):
        text = self.random.choice([item.text for item in self.stored.values()] or ["ab"])
        start = self.random.randrange(len(text))
        return text[start : start + self.random.choice([2, 2, 3, 4, 7, 9])].rjust(2, "a").swapcase()

    def scan(self, request):
        """Return the hits as (conversation, item, count), newest first."""
        found = []
        for item in self.stored.values():
            held = CONVERSATIONS[item.conversation]
            text = (item.command if request.commands_only else item.text).lower()
            if (
                all(query.lower() in text for query in [request.query, *request.and_queries])
                and request.conversation_id in ("", item.conversation)
                and request.agent in ("", held["agent"])
                and request.machine in ("", held["machine"])
                and f"{held['directory']}/".startswith(request.directory.rstrip("/") + "/")
                and KINDS[item.kind] in (request.kinds or KINDS.values())
                and request.start_time.seconds <= item.at < (request.end_time.seconds or 9)
            ):
                rank = () if request.conversation_id else (item.at, item.id)
                hit = (item.conversation, item.id, text.count(request.query.lower()))
                found.append((rank, item.arrival, hit))
        return [hit for *_, hit in sorted(found, reverse=True)]


@contextlib.contextmanager
def a_world(empty_database, random):
    with contextlib.ExitStack() as stack:
        for (module, name), values in THRESHOLDS.items():
            stack.enter_context(mock.patch.object(module, name, random.choice(values)))
        world = World(stack.enter_context(empty_database()), random)
        for _ in range(40):
            world.change()
        yield world


def pages(db, request):
    while True:
        yield (page := search(db, request))
        if not (token := page.next_page_token):
            return
        request.page_token = token


@settings(max_examples=40)
@given(st.randoms(use_true_random=True))
def test_every_filter_and_plan_equals_a_plain_scan(empty_database, random):
    with a_world(empty_database, random) as world:
        for _ in range(30):
            world.change()
            request = world.request()
            expected = world.scan(request)
            total = sum(count for _, _, count in expected)
            hits = []
            for page in pages(world.db, request):
                hits += [(hit.conversation_id, hit.item_id, hit.count) for hit in page.hits]
                assert page.total == min(total, finder.MAX_TOTAL)
                assert page.capped == (total > finder.MAX_TOTAL)
            assert hits == expected


@settings(max_examples=20)
@given(st.randoms(use_true_random=True))
def test_paging_reaches_all_that_stays_while_conversations_go(empty_database, random):
    with a_world(empty_database, random) as world:
        request = SearchItemsRequest(query="ab", page_size=1)
        before, hits = world.scan(request), []
        for page in pages(world.db, request):
            hits += [(hit.conversation_id, hit.item_id, hit.count) for hit in page.hits]
            random.choice([world.delete, world.erase, world.index, index_all])(world.db)
        assert hits == [hit for hit in before if hit in hits or hit[:2] in world.stored]


@settings(max_examples=20)
@given(st.randoms(use_true_random=True))
def test_the_index_ends_up_empty_when_everything_is_deleted(empty_database, random):
    with a_world(empty_database, random) as world:
        for owner in CONVERSATIONS:
            if find_conversation(world.db, owner):
                deletion.mark_deleted(world.db, owner, 0)
        world.erase(world.db)
        index_all(world.db)
        for table in (*trigrams.TEXTS, *trigrams.COMMANDS, "index_entries"):
            if not table.endswith("_index"):
                assert world.db.exec_driver_sql(f"SELECT * FROM {table}").all() == []
