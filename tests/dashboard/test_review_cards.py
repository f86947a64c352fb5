"""A review's card, for a task that has more predecessors than a list names."""

import pytest

from shiftboss.scheduler.v1.review_pb2 import Review
from shiftboss_dashboard.rendering.templating import _environment


@pytest.mark.parametrize("truncated", [False, True])
def test_a_card_merges_only_if_it_names_every_predecessor(truncated):
    changes = {"head_commit": "c3", "file_count": 1, "review_state": "REVIEW_STATE_UNREVIEWED"}
    task = {"id": "3", "state": "TASK_STATE_SUCCEEDED", "after": ["2"], "changes": changes}
    before = {"tasks": ["2"], "commits": {"2": "c2"}, "truncated": truncated}
    review = Review(task=task, predecessors=before)

    card = _environment.get_template("task_parts.html").module.review(review.task, review, True)

    assert ("predecessorCommits.2" in card, "Brings along" in card) == (not truncated,) * 2
    assert ("Review and merge" in card, "Builds on more than 1" in card) == (truncated,) * 2
