"""A fork repeats its origin's replies, whose tokens were spent once."""

import json
import random

import pytest

from tests.chat.formats import made_up
from tests.chat.importing.histories import Claude


def claude_log(session, replies):
    claude = Claude(session, origin="a")
    return claude.user("go") + b"".join(claude.says(f"reply {n}") for n in range(replies))


def codex_log(*ids, totals):
    """Return the log of the first thread, which is a fork of the second, and so on."""
    headers = [
        made_up.wrapped("session_meta", id=id, forked_from_id=origin)
        for id, origin in zip(ids, (*ids[1:], None), strict=True)
    ]
    usages = ({"input_tokens": total, "output_tokens": total // 10} for total in totals)
    counts = [made_up.event("token_count", info={"total_token_usage": usage}) for usage in usages]
    records = [*headers, made_up.said("user", "go"), *counts]
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


async def tokens(chat, *ids):
    found = [await chat.conversation(id) for id in ids]
    return [(each.input_tokens, each.output_tokens) for each in found]


@pytest.mark.parametrize("together", [True, False])
async def test_an_unmarked_fork_counts_only_its_own_replies(imports, chat, together):
    imports.write(claude_log("a", 2), "a.jsonl")
    if not together:
        await imports.run()
    imports.write(claude_log("b", 3), "b.jsonl")
    await imports.run()
    assert await tokens(chat, "claude-a", "claude-b") == [(20, 6), (10, 3)]

    imports.write(claude_log("b", 5), "b.jsonl")  # It has grown.
    imports.write(claude_log("b", 4), "c.jsonl")  # An older copy.
    await imports.run()
    assert await tokens(chat, "claude-a", "claude-b") == [(20, 6), (30, 9)]

    imports.write(claude_log("a", 1), "a.jsonl")  # It was rewritten.
    await imports.run()
    assert await tokens(chat, "claude-a", "claude-b") == [(10, 3), (30, 9)]


async def test_forks_of_codex_count_once_and_alike_threads_each(imports, chat):
    imports.write(codex_log("a", totals=(100, 300)), "a.jsonl")
    imports.write(codex_log("b", "a", totals=(100, 300, 700)), "b.jsonl")
    imports.write(codex_log("c", "b", "a", totals=(100, 300, 700, 1500)), "c.jsonl")
    imports.write(codex_log("d", totals=(100, 300)), "d.jsonl")

    await imports.run()

    found = await tokens(chat, *(f"codex-{id}" for id in "abcd"))
    assert found == [(300, 30), (400, 40), (800, 80), (300, 30)]


async def test_the_sum_is_the_same_in_any_order(imports, chat, small_batches):
    chance, lengths = random.Random(7), dict.fromkeys("abc", 0)
    for _ in range(6):
        session = chance.choice("abc")
        lengths[session] += chance.randint(1, 3)
        imports.write(claude_log(session, lengths[session]), f"{session}.jsonl")
        await imports.run()
        found = await tokens(chat, *(f"claude-{id}" for id, n in lengths.items() if n))
        assert sum(sent for sent, _ in found) == 10 * max(lengths.values())
