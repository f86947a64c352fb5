"""How much the fuzzers try. FUZZ_SCALE multiplies their examples, and FUZZ_SEED picks others."""

import os
import random

import pytest

SCALE = float(os.environ.get("FUZZ_SCALE", "1"))
SEED = int(os.environ.get("FUZZ_SEED", "0"))


def scaled(count):
    return max(1, round(count * SCALE))


def trials(count):
    """Yield a generator of random numbers for each example."""
    return (random.Random(f"{SEED}/{number}") for number in range(scaled(count)))


def time_limit(seconds):
    """Return the mark that turns a hang into a failure, at any scale."""
    return pytest.mark.timeout(seconds * max(1, SCALE))
