"""The rules of following that need no forge."""

import pytest

from shiftboss.scheduler.v1.machines_pb2 import Machine
from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_OFF
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.following import ANSWER_CHARACTERS, answers_in
from shiftboss_scheduler.decide.following import sandbox_problem

BROKEN = Machine(name="old", sandbox_enabled=False, sandbox_problem="no bubblewrap")
SOUND = Machine(name="new", sandbox_enabled=False)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "I did it.\nAnswer 1: Yes.\n\nAnd more.\nAnswer 2: No.",
            {1: "Yes.\n\nAnd more.", 2: "No."},
        ),
        (
            "**Answer 1:** Yes.\n- **Answer 2**: No.\n## Answer to comment 3:\nSo.",
            {1: "Yes.", 2: "No.", 3: "So."},
        ),
        ("The answer 1: is inside a line.\nAnswer 2:\nAnswer 999: Too many.", {}),
        ("Answer 1: " + "x" * 5000, {1: "x" * ANSWER_CHARACTERS}),
    ],
    ids=["plain", "markdown", "none", "long"],
)
def test_answers_are_found_by_their_numbers(message, expected):
    assert answers_in(message) == expected


@pytest.mark.parametrize(
    ("fields", "machines", "has_problem"),
    [
        ({}, [BROKEN], True),
        ({}, [BROKEN, SOUND], False),
        ({"pinned_machine": "old"}, [BROKEN, SOUND], True),
        ({"sandbox": SANDBOX_MODE_OFF}, [BROKEN], False),
    ],
)
def test_a_round_needs_a_machine_that_can_make_a_sandbox(fields, machines, has_problem):
    problem = sandbox_problem(Task(agent="claude", **fields), machines)
    assert problem == "none can be made on old: no bubblewrap" * has_problem
