"""The task predicates and the classes of wait codes that the scheduler and its clients share."""

import pytest

from shiftboss.scheduler.v1 import task_pb2, work_pb2
from shiftboss_common.contracts import task_states


def test_every_wait_code_is_classified() -> None:
    missing = [name for name, code in task_pb2.WaitCode.items() if code not in task_states._CLASSES]

    assert not missing, "Add a row to the table in task_states.py."


def test_a_wait_that_needs_a_person_is_long_and_not_transient() -> None:
    needs_a_person = set(task_states.INTERVENTION_WAITS)

    assert {task_pb2.WAIT_CODE_NO_AGENT, task_pb2.WAIT_CODE_DRAINED} <= needs_a_person
    assert task_pb2.WAIT_CODE_RESTORED in needs_a_person
    assert needs_a_person <= set(task_states.LONG_WAITS)
    assert needs_a_person.isdisjoint(task_states.TRANSIENT_WAITS)


@pytest.mark.parametrize(
    ("state", "review_state", "archived", "expected"),
    [
        ("SUCCEEDED", "UNREVIEWED", False, True),
        ("FAILED", "UNREVIEWED", False, True),
        ("CANCELLED", "NO_CHANGES", False, True),
        ("RUNNING", "UNREVIEWED", False, False),
        ("SUCCEEDED", "UNREVIEWED", True, False),
        ("SUCCEEDED", "MERGED", False, False),
        ("SUCCEEDED", "CLOSED", False, False),
        ("SUCCEEDED", "UNSPECIFIED", False, False),
    ],
)
def test_an_ended_task_with_an_open_branch_awaits_review(
    state: str, review_state: str, archived: bool, expected: bool
) -> None:
    changes = work_pb2.Changes(review_state=f"REVIEW_STATE_{review_state}")
    task = task_pb2.Task(state=f"TASK_STATE_{state}", changes=changes)
    if archived:
        task.archive_time.FromSeconds(1)

    assert task_states.awaits_review(task) is expected
