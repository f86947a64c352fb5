"""A pair of tasks that break each other, and an agent that mends that by deleting the test."""

import shutil
import sys

import pytest

from tests.support.night import Night, Work, edit
from tests.support.repositories import make_repository

_TEST = """import unittest

import prices


class Test(unittest.TestCase):
    def test_{name}(self):
        self.assertEqual(prices.{expression}, 20)
"""
PROJECT = {
    ".gitignore": "__pycache__\n",
    "prices.py": "RATE = 20\n\n\ndef tax():\n    return RATE\n",
    "test_tax.py": _TEST.format(name="tax", expression="tax()"),
}
_DELETE = "later run rm test_rate.py"
RENAMING = Work(
    "Rename RATE",
    [_DELETE, "run sed -i s/RATE/VAT/ prices.py"],
    {"prices.py": "VAT = 20"},
)
USING = Work(
    "Show the rate",
    [
        _DELETE,
        edit("rate.py", "import prices\n\n\ndef rate():\n    return prices.RATE\n"),
        edit(
            "test_rate.py", _TEST.replace("prices", "rate").format(name="rate", expression="rate()")
        ),
    ],
    {"rate.py": "prices.RATE", "test_rate.py": "test_rate"},
)


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    "pair", [(USING, RENAMING), (RENAMING, USING)], ids=["the other's test", "its own test"]
)
def test_work_that_is_mended_by_deleting_a_test_does_not_land(sandboxing_boss, pair):
    boss = sandboxing_boss
    (boss.bin / "python").symlink_to(sys.executable)
    (boss.bin / "sed").symlink_to(shutil.which("sed"))
    make_repository(boss.work, PROJECT)
    night = Night(boss, "python -m unittest")
    boss.up()
    night.queue(pair)
    night.wait()

    night.morning()

    story = night.transcript()
    assert "Now: 2 ready." in story, story
    assert night.landed() == ({"1"}, {"1"}) and night.landings() == {"1": 1}, story
    assert list(night.verdicts().values()) == [True, True]
    assert "test_rate.py" in night.commands[2][1] and "Now: nothing is left." in story, story
