"""Lists the reviews, each with its flags."""

from shiftboss.scheduler.v1.review_pb2 import (
    CompareAttemptsResponse,
    ListReviewsRequest,
    ListReviewsResponse,
    Review,
)
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.rpc import requests
from shiftboss_scheduler.change import work
from shiftboss_scheduler.change.passes import described
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.merges.predecessors import Ancestry
from shiftboss_scheduler.merges.triage import Triage
from shiftboss_scheduler.store import reviews, tasks, workspaces

_MAX_PAGE_BYTES = 2 << 20
# With all of them, the list of a chain would grow with the square of its length.
_MAX_LISTED_PREDECESSORS = 20


class _Reviewing:
    def __init__(self, tx: Transaction, most_predecessors: int | None = None) -> None:
        self.ancestry = Ancestry(tx)
        self._most_predecessors = most_predecessors
        self._overlaps = reviews.Overlaps(tx.db)
        self._triage = Triage(tx, self.ancestry)
        self._mending = Triage(tx, self.ancestry, mends_conflicts=True)

    def review_of(self, task: Task) -> Review:
        status = self._triage.status(task)
        return Review(
            task=task,
            overlaps=self._overlaps.of(task),
            predecessors=self.ancestry.describe(task, self._most_predecessors),
            flags=status.flags,
            ready=status.ready,
            group=status.group,
            hold=status.hold,
            ready_once_mended=not status.ready and self._mending.status(task).ready,
        )


def page_of_reviews(tx: Transaction, request: ListReviewsRequest) -> ListReviewsResponse:
    size, scope = requests.page_size(request.page_size), (request.workspace, request.project)
    [past] = requests.read_page_token(request.page_token, [int], scope) or [0]
    if request.workspace:
        # A mistyped name must give an error, not an empty list.
        workspaces.get_workspace(tx.db, request.workspace)
    page, room = ListReviewsResponse(), _MAX_PAGE_BYTES
    reviewing = _Reviewing(tx, _MAX_LISTED_PREDECESSORS)
    for id in (id for id in reviews.awaiting(tx.db, request) if id > past):
        if len(page.reviews) == size or room < 0:
            page.next_page_token = requests.write_page_token([past], scope)
            break
        page.reviews.append(reviewing.review_of(reviewing.ancestry.task(str(id))))
        room, past = room - page.reviews[-1].ByteSize(), id
    return page


def review_of(tx: Transaction, id: str) -> Review:
    work.check_has_branch(task := described(tx, id))
    return _Reviewing(tx).review_of(task)


def compare_attempts(tx: Transaction, id: str) -> CompareAttemptsResponse:
    if not (ids := tasks.get(tx.db, id).attempts.tasks):
        raise FailedPrecondition(
            f"Task {id} is not one of several attempts; `shiftboss run --each` starts those.",
            reason="NOT_AN_ATTEMPT",
        )
    found = [described(tx, one) for one in ids if tasks.exists(tx.db, one)]
    return CompareAttemptsResponse(reviews=map(_Reviewing(tx).review_of, found))
