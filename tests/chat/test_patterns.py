"""Regular expressions: what they match, how they are refused, and that the index misses none."""

import asyncio
import random
import threading
from functools import partial

import pytest
import re2

from shiftboss.chat.v1.chat_pb2 import SearchItemsRequest
from shiftboss_chat.search import candidates, searcher
from shiftboss_chat.search.deadline import Deadline, OutOfTime
from shiftboss_chat.search.patterns import compiling
from shiftboss_chat.search.patterns.compiling import Pattern
from shiftboss_chat.search.requirements import index_query
from shiftboss_common.errors import InvalidArgument
from tests.chat.harness import put
from tests.chat.in_process import index_all, search, write
from tests.support.checks import eventually, refused


@pytest.mark.parametrize(
    ("text", "pattern", "matches"),
    [
        ("Timeout after 30 s, TIMED OUT AFTER 5", r"timed? ?out after \d+", 2),
        ("one\ntwo\none more", "^ONE$", 1),
        ("a b\na\nb", r"a\sb", 1),
        ("x1 X2 y3", r"[A-X]\d", 2),
        ("a-b a b", r"a\Sb", 1),
        ("İSTANBUL ıstanbul", "İstanbul|none", 2),
        ("ΟΔΟΣ οδος", r"οδ\pLς", 2),
        ("f(x) fx", r"\Qf(x)\E", 1),
        ("aaa b", "a*", 1),
        ("{a} a{,2}", "a{,2}", 1),
    ],
)
def test_a_pattern_ignores_case_and_matches_within_lines(empty_database, text, pattern, matches):
    with empty_database() as db:
        write(db, "c", put("a", assistant=text))
        index_all(db)
        assert search(db, SearchItemsRequest(query=pattern, regex=True)).total == matches


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("ab(cd(e)", r"character 3: missing \)"),
        ("(a)b)", r"character 5: unexpected \)"),
        ("a*|*", r"character 4: no argument for repetition operator \*"),
        ("(世界[z-a])", "character 5: invalid character class range z-a"),
        ("ab[cd", r"character 3: missing \]"),
        ("a\\.b\\", "character 5: trailing"),
        ("foo(?=bar)", "character 4: look-around"),
        (r"(a)\1", "character 4: look-around and back-references"),
        (r"one\ntwo", "character 4: a match cannot span lines"),
        ("a(?-i)B", "character 2: a search always ignores case"),
        (r"ab\x{d800}", "character 3: that code is no character"),
        (r"\pL{1000}\pL{1000}", "too large"),
    ],
)
def test_a_bad_pattern_is_refused_with_its_position(pattern, words):
    with pytest.raises(InvalidArgument, match=words):
        Pattern(pattern)


@pytest.mark.parametrize(
    ("pattern", "query"),
    [
        (r"Foo.*bar\d", '"foo" AND "bar"'),
        ("[bc]at|dog", '("bat" OR "cat" OR "dog")'),
        ("(foo)+(bar)*(baz)?", '"foo"'),
        ("foo.bar|baz", '("foo" AND "bar" OR "baz")'),
        ("foo|b.r", ""),
        (r"\d{3}-\d{4}", ""),
    ],
)
def test_the_index_is_asked_for_what_every_match_holds(pattern, query):
    assert index_query(Pattern(pattern).requirement, b"") == query


PIECES = [
    *("a", "B", "ab", "abc", "BCA", "cab", "Ж", "жa", " ", "-", '"', r"\x61", r"\142", r"\0"),
    *(".", "[ab]", "[^a]", "[a-c]", "[]a]", "[a-]", r"\w", r"\S", r"\pL", r"\p{Lu}", "[[:alpha:]]"),
    *("(", "(", "(?:", "(?P<n>", ")", ")", ")", "|", "|", "(?i)", "(?s)", r"\Qa|\E", r"\Q\E"),
    *("*", "+", "?", "?", "+?", "{2}", "{0,2}", "{1,}", "{0}", "{02}", "{", "^", "$", r"\b"),
]


def test_the_index_finds_what_a_scan_finds(empty_database, monkeypatch):
    monkeypatch.setattr(candidates, "SCANNED_ITEMS", 0)
    monkeypatch.setattr(compiling, "PIECE_BYTES", 8)
    chance, options = random.Random(1), re2.Options()
    options.log_errors = False
    texts = ["".join(chance.choices('aaabbbcccABCЖж -"|\n', k=30)) for _ in range(40)]
    tried = narrowed = 0
    with empty_database() as db:
        write(db, "c", *(put(str(n), note=text) for n, text in enumerate(texts)))
        index_all(db)
        while tried < 400:
            pattern = "".join(chance.choices(PIECES, k=chance.randint(2, 7)))
            request = SearchItemsRequest(query=pattern, regex=True)
            try:
                plain = re2.compile(f"(?i){pattern}", options)
            except re2.error:
                with pytest.raises(InvalidArgument, match=r"at character \d"):
                    search(db, request)
                continue
            expected = {
                str(n): (len(found), found[0])
                for n, text in enumerate(texts)
                if (found := [m[0] for ln in text.split("\n") for m in plain.finditer(ln) if m[0]])
            }
            hits = search(db, request).hits
            assert {h.item_id: (h.count, h.snippet.match) for h in hits} == expected, pattern
            tried += 1
            narrowed += bool(expected and index_query(Pattern(pattern).requirement, b""))
    assert narrowed > 20


async def test_further_patterns_and_commands_narrow_it(chat):
    await chat.write(
        put("a", tool={"command": "git push -f", "output": "ok 1"}),
        put("b", tool={"command": "git pull", "output": "git push -f"}),
    )

    async def found(**fields):
        return [
            hit.item_id for hit in (await chat.search("git pu(sh)+", regex=True, **fields)).hits
        ]

    assert sorted(await found()) == ["a", "b"]
    assert await found(commands_only=True) == await found(and_queries=[r"ok \d"]) == ["a"]
    with refused("INVALID_ARGUMENT", "character 1"):
        await found(and_queries=["(a"])


async def test_a_slow_pattern_begins_again_and_says_if_it_stopped_early(chat, monkeypatch):
    await chat.write(put("a", note="x1"))
    monkeypatch.setattr(searcher, "QUICK_SECONDS", -1)
    whole = await chat.search(r"x\d", regex=True)
    monkeypatch.setattr(searcher, "SLOW_SECONDS", -1)
    cut = await chat.search(r"x\d", regex=True)

    assert (whole.total, whole.stopped_early, cut.total, cut.stopped_early) == (1, False, 0, True)
    assert not (await chat.search("x1")).stopped_early


def test_a_very_long_line_is_left_to_the_slow_pass():
    spans = partial(Pattern(r"x\d").spans, b"a" * (4 << 20) + b"x1")

    with pytest.raises(OutOfTime):
        next(spans(Deadline(searcher.QUICK_SECONDS).check))
    assert len([*spans(Deadline(3600).check)]) == 1


async def test_slow_patterns_delay_no_other_call_and_end_with_their_caller(chat, monkeypatch):
    spinning, check = set(), Deadline.check

    def until_it_is_up(deadline, _):
        check(deadline)
        spinning.add(deadline)
        try:
            while not threading.Event().wait(0.01):
                check(deadline)
        except OutOfTime:
            spinning.remove(deadline)
            raise

    await chat.write(put("a", note="x1"))
    monkeypatch.setattr(searcher, "QUICK_SECONDS", -1)
    monkeypatch.setattr(searcher, "SLOW_SECONDS", 3600)
    monkeypatch.setattr(Deadline, "check", until_it_is_up)
    slow = [asyncio.create_task(chat.search(r"x\d", regex=True)) for _ in range(5)]
    await eventually(lambda: len(spinning) == 2)

    assert (await chat.search("x1")).total == len(await chat.items()) == 1
    for call in slow:
        call.cancel()
    await eventually(lambda: not spinning)
