"""Chooses a merge queue's next move: what to check, what to land, or what to blame.

The queue's entries are applied to the base one on top of the other, which gives one tree for each
prefix of the queue. The longest prefix is checked first. If it fails, a binary search finds the
entry with which the failure begins, and each prefix that passes on the way lands at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass

MAX_BATCH = 200
OUTCOMES_KEPT = 20
# With fewer culprits than this, checking all the rest at once still takes the fewest runs.
_FREQUENT_FAILURES = 3
# A check may be flaky, so one failure proves nothing.
_CONFIRMING_FAILURES = 2


@dataclass(frozen=True)
class Verdict:
    """What is known of one tree. One pass outweighs any number of failures."""

    passed: bool = False
    failure_count: int = 0


@dataclass(frozen=True)
class Check:
    """Run the check on the base with the first `count` entries, which may be none."""

    count: int
    waiting: int  # How many entries wait for the result.
    confirms: bool = False  # The tree has failed once.


@dataclass(frozen=True)
class Land:
    count: int


@dataclass(frozen=True)
class Blame:
    """The first entry breaks the check."""


@dataclass(frozen=True)
class BaseFails:
    """The base fails by itself, and so it does with the first `count` entries."""

    count: int


def next_move(
    base: Verdict, prefixes: Sequence[Verdict], batch_size: int
) -> Check | Land | Blame | BaseFails:
    """Return the next move. `prefixes[n]` is the verdict on the base with n + 1 entries."""
    if passing := [n for n, verdict in enumerate(prefixes, 1) if verdict.passed]:
        return Land(passing[-1])
    if not (failing := [n for n, verdict in enumerate(prefixes, 1) if verdict.failure_count]):
        count = min(len(prefixes), batch_size)
        return Check(count, count)
    suspects = failing[0]
    if suspects == 1 and prefixes[0].failure_count < _CONFIRMING_FAILURES:
        return Check(1, 1, confirms=True)
    # A search would blame the first entry for the base's own failure.
    if not base.passed:
        if base.failure_count < _CONFIRMING_FAILURES:
            return Check(0, suspects, confirms=base.failure_count > 0)
        # The entries may be what mends the base, so their failure needs confirming too.
        if prefixes[failing[-1] - 1].failure_count < _CONFIRMING_FAILURES:
            return Check(failing[-1], failing[-1], confirms=True)
        return BaseFails(failing[-1])
    return Blame() if suspects == 1 else Check(suspects // 2, suspects // 2)


def batch_size(failed: Sequence[bool]) -> int:
    """Return how many entries to check at once, given which of the latest ones were culprits.

    While culprits are frequent, that is as many as have passed for each culprit.
    """
    if (culprits := sum(failed)) < _FREQUENT_FAILURES:
        return MAX_BATCH
    return max(1, (len(failed) - culprits) // culprits)
