"""The search for the entries that break a check, played against a model of the check."""

import itertools
import random
from collections import defaultdict

import pytest

from shiftboss_scheduler.decide.merge_batches import (
    MAX_BATCH,
    OUTCOMES_KEPT,
    BaseFails,
    Blame,
    Check,
    Land,
    Verdict,
    batch_size,
    next_move,
)


def play(count, passes):
    """Run a queue to its end. Return the base, the blamed entries, and the trees that were run."""
    base, queue, blamed, runs, outcomes = (), list(range(count)), [], [], []
    results = defaultdict(list)

    def verdict(tree):
        return Verdict(any(results[tree]), results[tree].count(False))

    while queue:
        trees = [(*base, *queue[: n + 1]) for n in range(len(queue))]
        size = batch_size(outcomes[-OUTCOMES_KEPT:])
        match next_move(verdict(base), list(map(verdict, trees)), size):
            case Check(count):
                runs.append(tree := (base, *trees)[count])
                assert not any(results[tree]), "a tree that has passed is checked again"
                results[tree].append(passes(tree, len(results[tree])))
            case Land(count):
                base, queue = trees[count - 1], queue[count:]
                assert any(results[base])
                outcomes += [False] * count
            case Blame():
                blamed.append(queue.pop(0))
                outcomes.append(True)
            case BaseFails(count):
                queue = queue[count:]
    return base, blamed, runs


def without(*culprits):
    return lambda tree, _earlier_runs: set(culprits).isdisjoint(tree)


@pytest.mark.parametrize(("culprit_count", "most_runs"), [(0, 1), (1, 9), (2, 16)])
def test_the_culprits_among_25_are_found_wherever_they_are(culprit_count, most_runs):
    for culprits in itertools.combinations(range(25), culprit_count):
        base, blamed, runs = play(25, without(*culprits))
        assert (tuple(blamed), len(base)) == (culprits, 25 - culprit_count)
        assert len(runs) <= most_runs


def test_of_two_entries_that_break_each_other_the_later_is_blamed():
    base, blamed, _ = play(9, lambda tree, _: not {2, 6} <= set(tree))
    assert (blamed, len(base)) == ([6], 8)


@pytest.mark.parametrize("seed", range(30))
def test_a_check_that_fails_at_most_once_for_each_good_tree_blames_only_culprits(seed):
    chance = random.Random(seed)
    count = chance.randint(1, 30)
    culprits = sorted(chance.sample(range(count), chance.randint(0, min(count, 4))))

    def passes(tree, earlier_runs):
        return set(culprits).isdisjoint(tree) and (earlier_runs > 0 or chance.random() < 0.6)

    base, blamed, _ = play(count, passes)
    assert (blamed, len(base)) == (culprits, count - len(culprits))


def test_a_base_that_fails_already_is_noticed_without_a_search_and_blames_nobody():
    base, blamed, runs = play(25, lambda tree, _: False)
    assert (base, blamed, len(runs)) == ((), [], 4)


def test_an_entry_that_mends_the_base_lands_with_its_batch():
    base, _, runs = play(5, lambda tree, _: 3 in tree)
    assert (len(base), len(runs)) == (5, 1)


@pytest.mark.parametrize(
    ("culprits", "good", "size"),
    [(0, 0, MAX_BATCH), (2, 0, MAX_BATCH), (3, 17, 5), (5, 15, 3), (10, 10, 1), (3, 0, 1)],
)
def test_batches_shrink_while_culprits_are_frequent(culprits, good, size):
    assert batch_size([True] * culprits + [False] * good) == size
