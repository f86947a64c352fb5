"""Property tests of turning a command's bytes into items, with small size limits."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from google.protobuf.timestamp_pb2 import Timestamp
from hypothesis import given
from hypothesis import strategies as st

from shiftboss.chat.v1.item_pb2 import Item
from shiftboss.internal.chat.v1.ingest_pb2 import ItemWrite
from shiftboss.internal.runner.v1.runner_pb2 import Assignment
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_chat.store.item_writes import Draft
from shiftboss_runner.keeper import contract
from shiftboss_runner.keeper.output import CappedOutput
from shiftboss_runner.output import chunks, feed
from shiftboss_runner.output.spool import SPOOLS, ItemLog, Spool, find_in_spools

ATOMS = [b"a", b"long" * 4, b" ", b"\n", b"\r", b"\0", b"\xff", "é".encode(), "😀".encode() * 3]


@st.composite
def arrivals(draw):
    """Return some output, cut at any bytes."""
    data = b"".join(draw(st.lists(st.sampled_from(ATOMS), min_size=5, max_size=40)))
    cuts = sorted(draw(st.lists(st.integers(0, len(data)), max_size=8)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


@contextlib.contextmanager
def small_sizes():
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setattr(chunks, "USUAL_BYTES", 6)
        patch.setattr(chunks, "LONGEST_BYTES", 20)
        patch.setattr(feed, "LONGEST_BYTES", 20)
        patch.setattr(feed, "_OUTPUT_BATCH_BYTES", 26)
        yield Path(folder)


def stored(pieces, crashes=()):
    """Return what chat stores for output in pieces, with a runner restart after some pieces."""
    drafts = {}
    with small_sizes() as folder:
        spool = Spool(folder, Assignment(run="r", task=Task(agent="shell")))
        reader = feed.Feed(spool)
        for at, piece in enumerate([*pieces, b""]):
            with (folder / contract.OUTPUT).open("ab") as output:
                output.write(piece)
            reader = feed.Feed(spool) if at in crashes else reader
            reader.output_final = at == len(pieces)
            while batch := reader.next_batch():
                for write in batch[0].writes:
                    drafts.setdefault(write.item.id, Draft()).apply(write)
                reader.cursor = batch[1]
        assert not reader.behind
    items = [draft.result(Timestamp()) for draft in drafts.values()]
    assert all(item.complete for item in items)
    return [(item.id, item.command_output.text) for item in items if item.run]


@given(arrivals(), st.sets(st.integers(0, 9)))
def test_items_are_the_same_however_the_bytes_arrive_and_nothing_is_lost(pieces, crashes):
    data = b"".join(pieces)

    items = stored(pieces, crashes)

    assert items == stored([data])
    assert "".join(text for _, text in items) == data.decode(errors="replace")


@given(st.lists(st.text("ab é", max_size=6), max_size=20))
def test_a_line_of_usual_length_is_never_cut(lines):
    items = stored(["".join(f"{line}\n" for line in lines).encode()])

    assert all(text.endswith("\n") for _, text in items)


@given(arrivals(), st.integers(2, 200))
def test_the_limit_keeps_the_start_and_the_end_and_counts_the_rest(pieces, limit):
    data = b"".join(pieces)
    with tempfile.TemporaryDirectory() as folder:
        descriptor = os.open(folder, os.O_RDONLY)
        output = CappedOutput(descriptor, limit)
        for piece in pieces:
            output.write(piece)
        omitted = output.finish()
        os.close(descriptor)
        paths = (Path(folder, name) for name in (contract.OUTPUT, contract.OUTPUT_END))
        start, end = (path.read_bytes() if path.exists() else b"" for path in paths)

    assert omitted == max(0, len(data) - limit)
    assert (start, end) == (data[: len(start)], data[len(start) + omitted :])


@pytest.mark.parametrize("damage", [b"\x09", b"\x09\0\0\0abc", b"\0" * 64, b"\x01\0\0\0\xff"])
def test_a_record_that_a_crash_cut_short_is_dropped(tmp_path, damage):
    path = tmp_path / "items"
    ItemLog(path).append([ItemWrite(item=Item(id="before"))])
    path.write_bytes(path.read_bytes() + damage)

    log = ItemLog(path)
    log.append([ItemWrite(item=Item(id="after"))])

    (before, after), end = log.read(0, 1000)
    assert (before.item.id, after.item.id, end) == ("before", "after", log.size)
    assert before.version < after.version


def test_a_run_that_ends_during_a_search_of_the_spools_fails_nothing(home):
    for run in ("1-1", "2-1", "3-1"):
        (home.folder(SPOOLS) / run / "check").mkdir(parents=True)
        (home.folder(SPOOLS) / run / "orders").touch()
    search = find_in_spools(home, "orders")
    assert next(search).exists()

    shutil.rmtree(home.folder(SPOOLS))

    assert list(search) == []
