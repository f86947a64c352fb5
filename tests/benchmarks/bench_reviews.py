"""Listing many reviews beside few: ones that share their files, and ones that form a chain."""

import contextlib
import time
from statistics import median

from shiftboss.scheduler.v1.review_pb2 import ListReviewsRequest
from shiftboss_client import Client
from shiftboss_common.home import Home
from shiftboss_scheduler.store import tasks
from tests.benchmarks.report import Row, duration
from tests.benchmarks.timing import interleaved
from tests.support.instance import Instance
from tests.support.repositories import ISOLATED, make_repository
from tests.support.stored_reviews import add_copy, editing

SHARING, CHAINED = (20, 200), (100, 1000)
FILES = [f"module_{number:02}.py" for number in range(30)]
DEFAULT_PAGES, LARGEST_PAGES = 0, 1000
TRIALS = 21
MOST_TIMES = 12


def sharing(db, first):
    add_copy(db, first, FILES)


def chained(db, first):
    last = tasks.last_id(db)
    add_copy(db, first, [f"step_{last}.py"], after=[str(last)])


def unchanged(db, first):
    add_copy(db, first, [], after=[str(tasks.last_id(db))])


@contextlib.contextmanager
def server(folder, count, add):
    """Yield a server's reviews: of one real task, and of the copies that `add` makes of it."""
    instance = Instance(folder)
    instance.environment |= ISOLATED
    repository = make_repository(folder / "repository", {"README": "first\n"})
    try:
        instance.up()
        run = ("run", "-a", "shell", "--worktree", f"touch {' '.join(FILES)}")
        instance("wait", id := instance(*run, cwd=repository).stdout.strip())
        with editing(Home(instance.home)) as db:
            first = tasks.get(db, id)
            for _ in range(count - 1):
                add(db, first)
        yield Client(instance.home).reviews
    finally:
        instance.close()


def listing(reviews, page_size):
    request, found = ListReviewsRequest(page_size=page_size), []
    while True:
        page = reviews.ListReviews(request)
        found += page.reviews
        if not page.next_page_token:
            return found
        request.page_token = page.next_page_token


def compare(folder, counts, add, is_right, page_sizes):
    """Return the times of the two sides, for each page size."""

    def trial(side):
        reviews, count, page_size = side
        began = time.perf_counter()
        found = listing(reviews, page_size)
        seconds = time.perf_counter() - began
        assert len(found) == count and is_right(found[-1]), found[-1]
        return seconds

    with contextlib.ExitStack() as stack:
        servers = {
            count: stack.enter_context(server(folder / f"{add.__name__}-{count}", count, add))
            for count in counts
        }
        times = []
        for size in page_sizes:
            sides = [(reviews, count, size) for count, reviews in servers.items()]
            interleaved(2, trial, *sides)
            times.append([median(one) for one in interleaved(TRIALS, trial, *sides)])
        return times


def row(work, counts, times, other_pages, other_times):
    (short, long), (other_short, other_long) = times, other_times
    return Row(
        work,
        met=long <= MOST_TIMES * short,
        figure=f"{duration(long)}, {long / short:.1f} times",
        target=f"{MOST_TIMES} times the {duration(short)} of {counts[0]}",
        note=f"In pages of {other_pages}: {duration(other_long)},"
        f" {other_long / other_short:.1f} times.",
    )


def measure(folder):
    def shares_all(review):
        return {one.file_count for one in review.overlaps} == {len(FILES)}

    def ends_chain(review):
        return review.predecessors.tasks[-1] == review.task.after[0]

    def builds_on_first(review):
        return review.predecessors.tasks == ["1"]

    sizes = DEFAULT_PAGES, LARGEST_PAGES
    default, largest = compare(folder, SHARING, sharing, shares_all, sizes)
    work = f"Listing {SHARING[1]} reviews that share {len(FILES)} files"
    yield row(work, SHARING, default, "1,000", largest)
    for add, is_right, what in (
        (chained, ends_chain, "reviews"),
        (unchanged, builds_on_first, "that changed nothing"),
    ):
        default, largest = compare(folder, CHAINED, add, is_right, sizes)
        yield row(f"Listing a chain of {CHAINED[1]:,} {what}", CHAINED, largest, "100", default)
