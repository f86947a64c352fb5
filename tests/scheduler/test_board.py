"""The board: cards, columns and blockers."""

import asyncio
import contextlib
import itertools
import random
import shutil
import sqlite3

import pytest
import sqlalchemy

from shiftboss.access.v1.roles_pb2 import ROLE_VIEWER
from shiftboss.scheduler.v1 import board_pb2 as pb
from shiftboss.scheduler.v1 import (
    board_pb2_grpc,
    review_pb2,
    scheduler_pb2,
    task_pb2,
    workspaces_pb2,
)
from shiftboss.scheduler.v1.column_pb2 import Column
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_PERSON, ACTOR_SCHEDULER
from shiftboss.scheduler.v1.work_pb2 import REVIEW_STATE_UNREVIEWED
from shiftboss_common.db.schema import migrate
from shiftboss_common.db.storage import open_database
from shiftboss_common.errors import NotFound
from shiftboss_common.rpc.etags import with_etag
from shiftboss_common.text.plain import enum_word
from shiftboss_common.times import from_timestamp
from shiftboss_scheduler.change import saving
from shiftboss_scheduler.decide.model import Policy
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.fleet.registry import Fleet
from shiftboss_scheduler.operations import board
from shiftboss_scheduler.service import MIGRATIONS
from shiftboss_scheduler.store import cards
from tests.scheduler.branch_statuses import branch_status
from tests.support.checks import refused

COLUMNS = ("now", "next", "later", "future", "awaiting", "done")
DEFERRALS = {(a, b) for a in ("now", "next") for b in ("later", "future", "awaiting")}


def column(word):
    return Column.Value(f"COLUMN_{word.upper()}")


def update(rig, id, **fields):
    request = pb.UpdateCardRequest(card={"task": id, **fields}, update_mask={"paths": list(fields)})
    return rig.board.UpdateCard(request)


def move(rig, id, word):
    return update(rig, id, column=column(word))


def card_of(rig, id):
    return rig.board.GetCard(pb.GetCardRequest(task=id))


async def path_of(rig, id):
    """Return the columns that a card has been moved to, oldest first."""
    card = await card_of(rig, id)
    return [enum_word(Column, row.to_column) for row in reversed(card.moves)]


async def listed(rig, **filters):
    return [card.task for card in (await rig.board.ListCards(pb.ListCardsRequest(**filters))).cards]


async def put_off(rig, id, times):
    for word in ("next", "later") * times:
        card = await move(rig, id, word)
    return card


async def test_a_new_card_is_in_next_or_where_it_is_put_and_has_no_history(rig):
    await rig.start(slots=0)
    await rig.create(title="One")
    await rig.create(column=column("future"), blockers=["not the caller's to set"])
    same = {"workspace": "default", "state": task_pb2.TASK_STATE_QUEUED}
    assert await card_of(rig, "1") == with_etag(
        pb.Card(task="1", column=column("next"), title="One", **same)
    )
    assert await card_of(rig, "2") == with_etag(
        pb.Card(task="2", column=column("future"), title="true", **same)
    )
    with refused("INVALID_ARGUMENT", "cannot be done"):
        await rig.create(column=column("done"))


async def test_only_a_move_from_now_or_next_to_a_put_off_column_is_a_deferral(rig, clock):
    await rig.start(slots=0)
    for source in COLUMNS:
        for target in COLUMNS:
            id = (await rig.create()).id
            before = await move(rig, id, source)
            clock.advance(5)
            card = await move(rig, id, target)
            if source == target:
                assert card == before
                continue
            assert card.deferral_count - before.deferral_count == ((source, target) in DEFERRALS)
            newest, *older = card.moves
            assert older == list(before.moves)
            assert (newest.from_column, newest.to_column) == (column(source), column(target))
            assert (newest.actor, newest.create_time) == (ACTOR_PERSON, card.last_move_time)
            assert from_timestamp(card.last_move_time) == clock.now()


@pytest.mark.parametrize(
    ("first", "second", "kept", "rows", "count"),
    [
        pytest.param([], [], [], 0, 0, id="none, twice"),
        pytest.param(["a", "b"], ["b", "a"], ["a", "b"], 1, 1, id="order"),
        pytest.param(["Straße"], ["STRASSE"], ["Straße"], 1, 1, id="case"),
        pytest.param([" a\u00a0"], ["a\n"], ["a"], 1, 1, id="outer spaces"),
        pytest.param(["a"], ["a", "A", " "], ["a"], 1, 1, id="repeats and blanks"),
        pytest.param(["a b"], ["a  b"], ["a  b"], 2, 2, id="inner spaces"),
        pytest.param(["a"], ["a", "b"], ["a", "b"], 2, 2, id="one more"),
        pytest.param(["a"], [], [], 2, 1, id="cleared"),
        pytest.param([], ["\x1b[31ma\nb"], ["a b"], 1, 1, id="made one plain line"),
    ],
)
async def test_a_set_of_blockers_is_recorded_only_if_it_differs(
    rig, first, second, kept, rows, count
):
    await rig.start(slots=0)
    await rig.create()
    await update(rig, "1", blockers=first)
    card = await update(rig, "1", blockers=second)
    assert (list(card.blockers), len(card.blocker_sets), card.blocked_count) == (kept, rows, count)
    assert (await rig.get("1")).blockers == kept
    assert not card.HasField("last_move_time")


async def pages_after(call, request_type, field, token):
    rows = []
    while token:
        page = await call(request_type(task="1", page_token=token, page_size=7))
        rows, token = [*rows, *getattr(page, field)], page.next_page_token
    return rows


@pytest.mark.parametrize("seed", range(2))
async def test_counts_cover_the_whole_history_and_pages_lose_no_row(rig, seed):
    dice, path, sets = random.Random(seed), ["next"], [frozenset()]
    await rig.start(slots=0)
    for _ in range(2):
        await rig.create()
    while min(len(path), len(sets)) < 80:
        word, texts = dice.choice(COLUMNS), dice.sample(["a", " A", "b ", "c"], dice.randrange(3))
        id = dice.choice("1112")
        await update(rig, id, column=column(word), blockers=texts)
        meant = frozenset(text.strip().lower() for text in texts)
        path += [word] * (id == "1" and word != path[-1])
        sets += [meant] * (id == "1" and meant != sets[-1])
    await rig.restart_scheduler()

    card, steps = await card_of(rig, "1"), list(itertools.pairwise(path))
    assert card.deferral_count == sum(step in DEFERRALS for step in steps)
    assert card.blocked_count == sum(map(bool, sets))
    assert len(card.moves) == len(card.blocker_sets) == 64
    await update(rig, "1", column=column("done"), blockers=["after the first page was read"])
    older = await pages_after(
        rig.board.ListCardMoves, pb.ListCardMovesRequest, "moves", card.moves_page_token
    )
    assert [(m.from_column, m.to_column) for m in [*card.moves, *older]] == [
        (column(source), column(target)) for source, target in reversed(steps)
    ]
    older = await pages_after(
        rig.board.ListBlockerSets,
        pb.ListBlockerSetsRequest,
        "blocker_sets",
        card.blocker_sets_page_token,
    )
    assert [{*map(str.lower, s.blockers)} for s in [*card.blocker_sets, *older]] == sets[:0:-1]
    with refused("INVALID_ARGUMENT", "page_token"):
        await rig.board.ListCardMoves(
            pb.ListCardMovesRequest(task="2", page_token=card.moves_page_token)
        )


@pytest.mark.parametrize("word", ["later", "future", "awaiting", "done"])
async def test_a_queued_task_waits_while_its_card_is_put_off_or_blocked(rig, word):
    await rig.start()
    await rig.create(column=column("later"), skip_queue=True)
    await update(rig, "1", column=column(word), blockers=["the key", "a review"])
    assert (await rig.until("1", "DEFERRED")).wait_reason == (
        f'its card is in {word}, and it is blocked by "the key" and 1 more;'
        " `shiftboss board move 1 next` and `shiftboss board unblock 1` let it start"
    )
    await move(rig, "1", "next")
    assert 'blocked by "the key" and 1 more' in (await rig.until("1", "BLOCKED")).wait_reason
    assert not rig.runner.assignments
    card = await update(rig, "1", blockers=[])
    assert (card.state, card.column) == (task_pb2.TASK_STATE_STARTING, column("now"))
    assert [row.actor for row in card.moves[:2]] == [ACTOR_SCHEDULER, ACTOR_PERSON]


@pytest.mark.parametrize(
    ("end", "paths", "path"),
    [
        pytest.param("SUCCEEDED", None, ["now", "done"], id="in place"),
        pytest.param("SUCCEEDED", [], ["now", "done"], id="changed nothing"),
        pytest.param("SUCCEEDED", ["a.py"], ["now"], id="to be reviewed"),
        pytest.param("FAILED", [], ["now"], id="failed"),
    ],
)
async def test_a_card_is_done_when_its_task_succeeds_with_nothing_to_review(rig, end, paths, path):
    await rig.start()
    await rig.begin()
    await rig.runner.end(
        "1", end, branch_status=None if paths is None else branch_status("1", *paths)
    )
    assert await path_of(rig, "1") == path


async def test_a_merge_or_the_archive_makes_a_card_done_and_unarchiving_brings_it_back(rig):
    await rig.in_a_repository()
    merged, dropped = await rig.finish("a.py"), await rig.finish("b.py")
    merging = rig.reviews.MergeTask(review_pb2.MergeTaskRequest(id=merged))
    by_hand = branch_status(merged, "a.py", merge_commit="m")
    await rig.runner.do(merged, "PREVIEW_MERGE", branch_status=by_hand)
    await rig.runner.do(
        merged, "TEARDOWN", branch_status=branch_status(merged, gone=True, merge_commit="m")
    )
    await merging
    await rig.archive(dropped)
    assert [await path_of(rig, id) for id in (merged, dropped)] == [["now", "done"]] * 2
    assert (await listed(rig), await listed(rig, show_archived=True)) == ([], [merged, dropped])

    await rig.runner.do(
        dropped, "TEARDOWN", branch_status=branch_status(dropped, "b.py", gone=True)
    )
    await asyncio.gather(
        rig.unarchive(dropped),
        rig.runner.do(dropped, "RESTORE", branch_status=branch_status(dropped, "b.py")),
    )
    assert await path_of(rig, dropped) == ["now", "done", "next"]


async def test_a_task_that_is_revived_leaves_done_but_one_that_is_only_requeued_does_not(rig):
    await rig.start()
    await rig.begin()
    await rig.runner.end("1")
    await rig.send("1", "One more thing.")
    assert await path_of(rig, "1") == ["now", "done", "next", "now"]

    await rig.runner.assigned("1", 2)
    await move(rig, "1", "done")
    await rig.runner.report("1", "RUNNING", agent_conversation_id="talk-1")
    assert (await rig.until("1", "RUNNING")).column == column("done")
    await rig.runner.end("1", "SUSPENDED")
    await rig.until("1", "DEFERRED")


async def test_a_card_that_someone_moved_stays_there_while_its_task_changes(rig):
    await rig.start()
    await rig.create()
    await rig.runner.end("1")
    await move(rig, "1", "awaiting")
    await rig.edit("1", title="Renamed")
    assert await path_of(rig, "1") == ["now", "done", "awaiting"]


async def test_each_change_of_a_card_is_one_event(rig):
    await rig.start(slots=0)
    await rig.create()
    for _ in range(2):
        await update(rig, "1", column=column("later"), blockers=["a"])
    [event] = await rig.events(kinds=[scheduler_pb2.TASK_EVENT_KIND_UPDATED])
    assert (event.task.column, event.task.blockers) == (column("later"), ["a"])
    assert event.task.wait_code == task_pb2.WAIT_CODE_DEFERRED


async def test_cards_are_listed_by_column_workspace_and_how_often_they_were_put_off(rig, home):
    await rig.start(slots=0)
    await rig.spaces.CreateWorkspace(workspaces_pb2.CreateWorkspaceRequest(workspace={"id": "w"}))
    for workspace in ("", "", "", "", "w"):
        await rig.create(workspace=workspace)
    assert not (await put_off(rig, "1", 2)).chronic
    for text in "abc":
        blocked = await update(rig, "2", blockers=[text])
    assert blocked.chronic and (await put_off(rig, "5", 3)).chronic
    await put_off(rig, "3", 4)
    await put_off(rig, "4", 3)
    assert not (await move(rig, "4", "done")).chronic

    assert await listed(rig, chronic=True) == ["2", "3", "5"]
    assert await listed(rig, column=column("later"), newest_first=True) == ["5", "3", "1"]
    assert await listed(rig, workspace="w") == ["5"]
    first = await rig.board.ListCards(pb.ListCardsRequest(page_size=3))
    assert (first.total_size, first.cards[0].deferral_count, len(first.cards[0].moves)) == (5, 2, 0)
    assert await listed(rig, page_token=first.next_page_token) == ["4", "5"]
    with refused("NOT_FOUND", "workspace"):
        await listed(rig, workspace="typo")
    with sqlalchemy.create_engine(f"sqlite:///{home.database('scheduler')}").connect() as db:
        worst, total = cards.chronic(db, "default", 1)
        db.invalidate()
    assert ([card.task for card in worst], total) == (["3"], 2)


async def test_a_bad_update_is_refused_whole(rig, host):
    await rig.start(slots=0)
    await rig.create()
    before, later = await card_of(rig, "1"), column("later")
    for fields, words in [
        ({"column": 0}, "COLUMN_NOW"),
        ({"column": 9}, "COLUMN_NOW"),
        ({"column": later, "blockers": ["x" * 201]}, "over 200"),
        ({"column": later, "blockers": map(str, range(21))}, "at most 20"),
    ]:
        with refused("INVALID_ARGUMENT", words):
            await update(rig, "1", **fields)
    with refused("NOT_FOUND", "no task"):
        await move(rig, "2", "later")
    with refused("INVALID_ARGUMENT", "UpdateCard"):
        await rig.edit("1", column=later)
    viewer = board_pb2_grpc.BoardServiceStub(host.link("scheduler", ROLE_VIEWER).channel)
    with refused("PERMISSION_DENIED", "viewer"):
        await viewer.UpdateCard(pb.UpdateCardRequest(card={"task": "1", "column": later}))
    assert await viewer.GetCard(pb.GetCardRequest(task="1")) == before
    assert (await rig.edit("1", column=before.column, title="Read, and sent back")).column


async def test_an_orchestrator_has_no_card(tmp_path, clock):
    def start_one(tx):
        task = task_pb2.Task(id="1", orchestrator=True, state=task_pb2.TASK_STATE_RUNNING)
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_CREATED)
        saving.record(tx, task, scheduler_pb2.TASK_EVENT_KIND_PLACED)
        assert not (task.column or list(cards.moves(tx.db, "1", None, 9)))
        assert board.page_of_cards(tx, pb.ListCardsRequest()) == pb.ListCardsResponse()
        with pytest.raises(NotFound, match="has no card"):
            board.whole_card(tx, "1")

    async with open_database(tmp_path / "scheduler.db", MIGRATIONS) as database:
        await Dispatcher(database, Fleet([], clock), clock, Policy()).change_without_pass(start_one)


async def test_the_database_refuses_to_rewrite_a_ledger(rig, home):
    await rig.start(slots=0)
    await rig.create()
    await update(rig, "1", column=column("later"), blockers=["a"])
    with contextlib.closing(sqlite3.connect(home.database("scheduler"))) as db:
        for ledger in ("moves", "blocker_sets"):
            for statement in (f"DELETE FROM {ledger}", f"UPDATE {ledger} SET task_id = 1"):
                with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                    db.execute(statement)


async def test_tasks_from_before_the_board_get_their_columns(tmp_path):
    earlier, path = tmp_path / "migrations", tmp_path / "scheduler.db"
    earlier.mkdir()
    for file in MIGRATIONS.glob("*.py"):
        if file.stem <= "20261225T1400_desktop_claims":
            shutil.copy(file, earlier)
    migrate(path, earlier)
    queued, running, succeeded = (
        task_pb2.TaskState.Value(f"TASK_STATE_{name}")
        for name in ("QUEUED", "RUNNING", "SUCCEEDED")
    )
    old = [(queued, None), (running, None), (succeeded, None), (succeeded, REVIEW_STATE_UNREVIEWED)]
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        for id, (state, review_state) in enumerate(old, start=1):
            record = task_pb2.Task(id=str(id), state=state, title="\0é", run_count=255)
            db.execute(
                "INSERT INTO tasks (id, state, review_state, record, wait_code, queue_time,"
                " priority, workspace, project, agent) VALUES (?, ?, ?, ?, 0, 0, 0, '', '', '')",
                (id, state, review_state, record.SerializeToString()),
            )
    async with open_database(path, MIGRATIONS) as database:
        found = await database.read(
            lambda db: cards.page(db, pb.ListCardsRequest(), past=None, size=9)
        )
    assert [(enum_word(Column, card.column), card.title) for card in found] == [
        (word, "\0é") for word in ("next", "now", "done", "now")
    ]
