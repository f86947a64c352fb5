"""Long lists of reviews: what they hold equals the plain definitions, and the work is linear."""

import random
from types import SimpleNamespace

import pytest

from shiftboss.scheduler.v1 import review_pb2 as pb
from shiftboss.scheduler.v1 import work_pb2
from shiftboss_scheduler.merges import predecessors
from shiftboss_scheduler.merges.predecessors import Ancestry
from shiftboss_scheduler.store import reviews, tasks
from tests.support.stored_reviews import add_copy, editing

ARCHIVED = {"archive_time": {"seconds": 1}}
MERGED = {"changes": {"review_state": work_pb2.REVIEW_STATE_MERGED}}


@pytest.fixture
async def first(rig):
    await rig.in_a_repository()
    return await rig.get(await rig.finish("first", passed=True))


async def test_overlaps_are_the_20_oldest_that_share_a_file(first, home):
    dice = random.Random(1)
    names = [
        *(f"src/{n}.py" for n in range(24)),
        'a "b"\\\n',
        "é",
        "\U0001f600",
        "\uff5e",
        "1",
        "[]",
    ]
    with editing(home) as db:
        paths, stored = {}, []
        for _ in range(120):
            own = set(dice.sample(names, dice.choice([0, 1, 1, 2, 4, 25])))
            fields = dice.choice([{}, {}, {}, ARCHIVED, {"project": "2"}])
            stored.append(task := add_copy(db, first, own, **fields))
            paths[task.id] = own
        overlaps, counts = reviews.Overlaps(db), set()
        for task in dice.sample(stored, len(stored)):
            plain = [
                pb.Overlap(task=other.id, paths=shared[:10], file_count=len(shared))
                for other in stored
                if other is not task and other.project == task.project
                if not other.HasField("archive_time")
                if (shared := sorted(paths[task.id] & paths[other.id]))
            ]
            assert overlaps.of(task) == plain[:20]
            counts.add(len(plain))
    assert min(counts) < 20 < max(counts)


async def test_finding_overlaps_takes_no_more_steps_beside_more_tasks(first, home):
    def steps_beside(more):
        for _ in range(more):
            task = add_copy(db, first, ["a", "b"])
        steps, driver = [], db.connection.dbapi_connection
        driver.set_progress_handler(lambda: steps.append(1), 1)
        assert len(reviews.Overlaps(db).of(task)) == 20
        driver.set_progress_handler(None, 1)
        return len(steps)

    with editing(home) as db:
        assert steps_beside(25) >= steps_beside(50)


async def test_predecessors_are_those_of_a_plain_walk(first, home):
    dice, lengths = random.Random(2), set()
    in_place = {"checkout": work_pb2.CHECKOUT_IN_PLACE}
    with editing(home) as db:
        for _ in range(8):
            stored = [first]
            for _ in range(30):
                recent = stored[-5:]
                after = [
                    one.id for one in dice.sample(recent, min(len(recent), dice.randint(1, 3)))
                ]
                stacked = {"base": dice.choice(recent).branch}
                fields = dice.choice([{}, {}, {}, {}, ARCHIVED, MERGED, in_place, stacked, stacked])
                paths = dice.choice([[], ["a"], ["b", "c"]])
                stored.append(add_copy(db, first, paths, after=after, **fields))
            ancestry, plain = Ancestry(SimpleNamespace(db=db)), Ancestry(SimpleNamespace(db=db))
            for task in dice.sample(stored, len(stored)):
                *before, _ = plain.in_order(task, set())
                ids = [one.id for one in before if one.changes.file_count]
                assert [one.id for one in ancestry.changes_in_order(task, set())] == [*ids, task.id]
                lengths.add(len(ids))
                if whole := ancestry.describe(task):
                    assert whole.tasks == [id for id in ids if id not in whole.left_out]
                    cut = ancestry.describe(task, 4)
                    assert cut.truncated == (len(ids) > 4) == (cut != whole)
                    assert len(cut.tasks) + len(cut.left_out) == min(len(ids), 4)
                    assert {*cut.tasks} <= {*whole.tasks} and {*cut.left_out} <= {*whole.left_out}
    assert min(lengths) < 4 < max(lengths)


async def test_a_list_names_the_20_nearest_predecessors_and_a_review_all(rig, first, home):
    with editing(home) as db:
        for number in range(1, 22):
            add_copy(db, first, [f"file-{number}"], after=[str(number)])
    *_, whole, cut = (await rig.reviews.ListReviews(pb.ListReviewsRequest())).reviews
    ids = [str(id) for id in range(1, 22)]

    assert (whole.predecessors.tasks, whole.predecessors.truncated) == (ids[:20], False)
    assert (cut.predecessors.tasks, cut.predecessors.truncated) == (ids[1:], True)
    full = (await rig.reviews.GetReview(pb.GetReviewRequest(id="22"))).predecessors
    assert (full.tasks, full.file_count, full.truncated) == (ids, 21, False)


async def test_a_predecessor_that_a_list_does_not_name_still_holds_a_task_back(rig, first, home):
    with editing(home) as db:
        rejected = add_copy(db, first, ["a"], **ARCHIVED)
        last = add_copy(db, first, ["b"], after=[rejected.id])
        for _ in range(25):
            last = add_copy(db, first, ["b"], after=[last.id])
    alone, *_, listed = (await rig.reviews.ListReviews(pb.ListReviewsRequest())).reviews

    assert alone.ready and not listed.predecessors.left_out
    assert (listed.ready, listed.hold) == (False, "builds on task 27, which is not ready")


@pytest.mark.parametrize("paths", [["a"], []], ids=["changed", "unchanged"])
async def test_a_chain_is_listed_with_linear_work(rig, first, home, monkeypatch, paths):
    calls = []

    def count(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: calls.append(name) or real(*given))

    async def calls_with(more):
        with editing(home) as db:
            for _ in range(more):
                add_copy(db, first, paths, after=[str(tasks.last_id(db))])
        calls.clear()
        await rig.reviews.ListReviews(pb.ListReviewsRequest(page_size=1000))
        return len(calls)

    count(predecessors, "_is_pending")
    count(Ancestry, "nearest_with_changes")
    short, middle, long = [await calls_with(25) for _ in range(3)]
    assert 0 < long - middle <= middle - short
