import random

import pytest

from shiftboss_runner.keeper.tracker import Row, members


def row(session, *, parent=1, started=5.0, marked=False):
    return Row(started, parent, session, marked)


@pytest.mark.parametrize(
    ("table", "known", "expected"),
    [
        pytest.param({10: row(10), 11: row(10)}, {10: 5.0}, {10, 11}, id="a member's session"),
        pytest.param(
            {11: row(10), 12: row(10)}, {10: 4.0, 11: 5.0}, {11, 12}, id="its leader has ended"
        ),
        pytest.param({10: row(10), 11: row(10)}, {10: 4.0}, set(), id="the pid was reused"),
        pytest.param({11: row(10)}, {10: 4.0}, set(), id="reused by a daemon that forked twice"),
        pytest.param({11: row(1, marked=True), 12: row(1)}, {}, {11}, id="launchd's session"),
        pytest.param(
            {7: row(7), 11: row(7, parent=7, marked=True)}, {}, {11}, id="started by a stranger"
        ),
        pytest.param(
            {10: row(10), 11: row(11, parent=10), 12: row(11)},
            {10: 5.0},
            {10, 11, 12},
            id="a child's session",
        ),
    ],
)
def test_which_processes_are_a_runs(table, known, expected):
    assert members(table, known) == expected


@pytest.mark.parametrize("seed", range(20))
def test_no_stranger_is_taken_however_pids_are_reused(seed):
    chance = random.Random(seed)
    table, ours, seen = {2: row(2, started=0), 3: row(3, started=0)}, {2}, {2: 0}
    for now in range(1, 500):
        pid = chance.choice(list(table))
        free = set(range(4, 16)) - table.keys() - {found.session for found in table.values()}
        step = chance.choice(["fork", "fork", "setsid", "exit", "exit", "scan"])
        if step == "fork" and free:
            child = chance.choice(sorted(free))
            table[child] = row(table[pid].session, parent=pid, started=now)
            ours = ours | {child} if pid in ours else ours - {child}
        elif step == "setsid":
            table[pid] = table[pid]._replace(session=pid)
        elif step == "exit" and pid > 3:
            del table[pid]
            table = {p: r._replace(parent=1) if r.parent == pid else r for p, r in table.items()}
        elif step == "scan":
            found = members(table, seen)
            assert {p for p, r in table.items() if r.session == 2} <= found <= ours
            seen |= {p: table[p].start_time for p in found}
