"""In random histories, the base never goes red, and only what was shown lands.

A seed fixes the user's choices but not their timing. MERGE_SEEDS=100 tries more seeds.
"""

import os
from random import Random

import pytest

from tests.runner.random_merges import RandomUser
from tests.support import landings

QUICK = (3, 4)  # Each rejects a predecessor, and merges what builds on it.
SLOW = range(5, 5 + int(os.environ.get("MERGE_SEEDS", "12")))
HISTORIES = [
    *((seed, 1) for seed in QUICK),
    *(pytest.param(seed, 3, marks=[pytest.mark.slow, pytest.mark.timeout(600)]) for seed in SLOW),
]


@pytest.mark.parametrize(("seed", "rounds"), HISTORIES)
async def test_every_landing_passes_and_is_what_was_shown(stack, reviewer, seed, rounds):
    user = RandomUser(stack, reviewer, Random(seed))

    try:
        await user.play(rounds)
    finally:
        print(*user.diary, *landings.reflog(user.repo), sep="\n")

    moves = landings.read(user.repo)
    print("Landed", [step["task"] for move in moves for step in move["steps"]], user.refusals)
    assert not list(landings.failing(moves))
    assert not list(landings.unshown(moves, user.shown))
    for move in moves:
        assert user.commits.isdisjoint(move["gained"]), "a dropped commit is back"
        for step in move["steps"]:
            assert step["before"] != step["after"], f"task {step['task']} landed twice"
            if step["revert"]:
                assert step["task"] in user.reverted
            elif step["task"] in user.rejected:
                assert move["number"] < user.rejected[step["task"]], "rejected work landed"
    landed = {step["task"] for move in moves for step in move["steps"]}
    for task in (await user.tasks()).values():
        assert task.id in landed or not task.changes.merge_commit, f"task {task.id} never landed"
    assert "GIT_FAILED" not in user.refusals
