import pytest

from shiftboss.chat.v1.item_pb2 import ITEM_KIND_TOOL
from tests.chat.harness import add, batch, put
from tests.support.checks import refused


def places(page):
    return [(hit.conversation_id, hit.item_id) for hit in page.hits]


async def test_a_query_is_a_literal_in_any_case(chat):
    cases = [
        ("aaaa", "aa", 2),
        ("AssertionError", "tionerr", 1),
        ("a.c abc", "a.c", 1),
        ('say "x" AND y* -z', '"x" and y* -', 1),
        ("100% 100x a_b axb", "0% 100x a_", 1),
        ("İSTANBUL", "istanbul", 1),
        ("istanbul", "İSTANBUL", 1),
        ("ΟΔΟΣ οδος οδοσ", "οδος", 3),
        ("Straße", "STRASSE", 0),
        ("Привет 世界", "пРИВЕТ 世", 1),
        ("1 \x1b[31mfailed\x1b[0m, 2", "1 failed, 2", 1),
        ("\x1b[31mfailed", "31m", 0),
        ("before\0after", "after", 1),
        ("a b", "\0\0", 0),
        ("a  b", "  ", 1),
    ]
    for number, (text, query, count) in enumerate(cases):
        await chat.write(put("a", assistant=text), to=f"c{number}")
        found = await chat.search(query, f"c{number}")
        assert (found.total, [hit.count for hit in found.hits]) == (count, [count] * (count > 0))


async def test_a_hit_says_where_it_is_and_shows_the_first_match(chat):
    output = "İ" * 50 + "\n\n\t Needle \n" + "x" * 50 + " needle"
    await chat.write(
        put("p", user="go"), put("t", tool={"output": output}, at=7), title="T", task="1"
    )

    (hit,) = (await chat.search("NEEDLE")).hits

    assert (hit.conversation_id, hit.item_id, hit.seq, hit.count) == ("task-1", "t", 2, 2)
    assert (hit.kind, hit.create_time.seconds) == (ITEM_KIND_TOOL, 7)
    assert (hit.conversation_title, hit.task) == ("T", "1")
    assert hit.snippet.before == "…" + "İ" * 36 + " "
    assert (hit.snippet.match, hit.snippet.after) == ("Needle", " " + "x" * 38 + "…")


async def test_a_snippet_that_is_not_cut_has_no_ellipsis(chat):
    await chat.write(put("a", note="b" * 40 + "needle" + "a" * 40))
    snippet = (await chat.search("needle")).hits[0].snippet
    assert (snippet.before, snippet.after) == ("b" * 40, "a" * 40)


async def test_a_phrase_is_found_once_acknowledged_however_it_was_streamed(chat):
    for version, piece in enumerate(["all te\x1b[", "1;32msts pa", "ssed"], 1):
        assert not (await chat.search("tests passed")).hits
        await chat.write(add("a", version, assistant=piece))
    assert (await chat.search("tests passed")).total == 1


async def test_replaced_text_is_no_longer_found(chat):
    await chat.write(put("a", 1, plan="first draft"))
    await chat.write(put("a", 2, plan="second draft"))
    assert [(await chat.search(query)).total for query in ("first", "draft")] == [0, 1]


async def test_newest_goes_by_seq_within_a_conversation_and_by_time_then_id_across(chat):
    await chat.write(put("b", note="xx", at=30), put("a", note="xx", at=10), to="one")
    await chat.write(put("c", note="xx", at=20), put("a", note="xx", at=30), to="two")

    assert places(await chat.search("xx", "one")) == [("one", "a"), ("one", "b")]
    everywhere = [("one", "b"), ("two", "a"), ("two", "c"), ("one", "a")]
    assert places(await chat.search("xx")) == everywhere


@pytest.mark.parametrize(("extra", "capped"), [(0, False), (1, True)])
async def test_the_total_stops_at_5000_and_paging_does_not(chat, extra, capped):
    writes = [put(f"n{n}", note="ab" * 50) for n in range(100)]
    await chat.write(*writes, put("last", note="ab" * extra))

    pages = [await chat.search("ab")]
    while token := pages[-1].next_page_token:
        pages.append(await chat.search("ab", page_token=token))

    assert {(page.total, page.capped) for page in pages} == {(5000, capped)}
    assert [len(page.hits) for page in pages] == [50, 50] + [1] * extra


async def test_the_longest_id_fits_in_a_page_token(chat):
    await chat.send(*(batch(name, put("\x01" * 200, note="xx")) for name in "ab"))
    first = await chat.search("xx", page_size=1)
    second = await chat.search("xx", page_size=1, page_token=first.next_page_token)
    assert [page.hits[0].conversation_id for page in (first, second)] == ["b", "a"]


async def test_bad_requests_name_their_cause(chat):
    await chat.write(put("a", note="😀" * 200), put("b", note="😀" * 200))
    token = (await chat.search("😀" * 200, page_size=1)).next_page_token
    for query in ("", "😀", "x" * 201):
        with refused("INVALID_ARGUMENT", "2 to 200 characters"):
            await chat.search(query)
    with refused("NOT_FOUND", "task-9"):
        await chat.search("xx", "task-9")
    for query, within, given in [("xx", "", token), ("😀" * 200, "task-1", token), ("xx", "", "?")]:
        with refused("INVALID_ARGUMENT", "page_token"):
            await chat.search(query, within, page_token=given)


async def test_a_command_comes_with_its_directory_and_says_if_it_is_cut(chat):
    patch = {"command": "apply \x1b[1mit", "directory": "/b", "diffs": [{"path": "f"}]}
    await chat.write(
        put("long", at=1, tool={"command": "apply " + "x" * 20_000}),
        put("patch", at=2, tool=patch, undone=True),
        put("said", at=3, user="apply"),
        put("printed", at=4, tool={"command": "ls", "output": "apply"}),
        directory="/a",
    )
    hits = (await chat.search("APPLY", commands_only=True)).hits
    assert [(h.command[:8], h.command_truncated, h.directory, h.undone) for h in hits] == [
        ("apply it", False, "/b", True),
        ("apply xx", True, "/a", False),
    ]


async def test_bad_filters_name_their_cause(chat):
    await chat.write(put("a", note="xx"), put("b", note="xx"))
    token = (await chat.search("xx", page_size=1)).next_page_token
    for fields, words in [
        ({"directory": "../app"}, "absolute path"),
        ({"and_queries": ["x"]}, "2 to 200"),
        ({"and_queries": ["xx"] * 11}, "at most 10"),
        ({"start_time": {"seconds": 2}, "end_time": {"seconds": 1}}, "swap"),
        ({"start_time": {"seconds": 1 << 60}}, "years 1 to 9999"),
        ({"agent": "codex", "page_token": token}, "page_token"),
    ]:
        with refused("INVALID_ARGUMENT", words):
            await chat.search("xx", **fields)


async def test_conversations_are_listed_with_the_same_filters(chat):
    for id, directory, agent, began in [
        ("ab", "/a", "x", 1),
        ("ac", "/a/b", "y", 5),
        ("b", "/ab", "y", 9),
    ]:
        described = {"directory": directory, "agent": agent, "create_time": {"seconds": began}}
        await chat.write(put("i", note="n", at=began + 2), to=id, **described)
    for fields, ids in [
        ({"directory": "/a"}, ["ac", "ab"]),
        ({"agent": "y", "machine": "laptop"}, ["b", "ac"]),
        ({"machine": "attic"}, []),
        ({"id_prefix": "a"}, ["ac", "ab"]),
        ({"start_time": {"seconds": 7}, "end_time": {"seconds": 9}}, ["ac"]),
    ]:
        assert [c.id for c in (await chat.conversations(**fields)).conversations] == ids
