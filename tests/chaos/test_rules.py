"""Boundary cases of what the checker tolerates. breaks.py shows that it catches real bugs."""

import pytest

from tests.chaos import rules
from tests.chaos.history import History

TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1\n'


def history(*records):
    terms = {"is": "terms", "limits": {"machine": 2, "narrow": 1, "desktops": 2}}
    return History([terms, *records])


def fault(name, task=""):
    return {"is": "fault", "name": name, "task": task}


def change(kind, operation, key="a", **facts):
    return {"is": kind, "operation": operation, "key": key, "id": "1", **facts}


def made(key="a", workspace=""):
    facts = {"workspace": workspace, "fails": False, "lines": 3}
    return [change(kind, "shell task", key, **facts) for kind in ("asked", "acknowledged")]


def deeds(keys):
    return [{"is": "deed", "key": key, "run": key, "what": "printed"} for key in keys]


@pytest.mark.parametrize(
    ("before", "during", "after", "failure", "exit_code", "excused"),
    [
        ([], [fault("kill keeper")], [], "interrupted", 0, True),
        ([fault("kill keeper")], [], [], "interrupted", 0, False),
        ([], [], [fault("kill keeper")], "interrupted", 0, False),
        ([], [fault("kill runner"), fault("fill disk")], [], "interrupted", 0, False),
        ([], [fault("kill command", "1")], [], "error", 137, True),
        ([], [fault("kill command", "2")], [], "error", 137, False),
        ([fault("fill disk")], [], [], "desktop failed", 0, True),
        ([fault("fill disk"), {"is": "space"}], [], [], "desktop failed", 0, False),
    ],
)
def test_only_a_fault_of_the_right_kind_in_its_lifetime_excuses_a_failure(
    before, during, after, failure, exit_code, excused
):
    end = {"is": "event", "kind": "ended", "key": "a", "id": "1", "state": "failed", "reason": ""}
    end |= {"failure": failure, "exit_code": exit_code}
    told = history(*before, *made(), *during, {"is": "told", "key": "a"}, *after, end)

    assert (not list(rules.no_task_ended_without_cause(told))) == excused


@pytest.mark.parametrize(
    ("records", "exceeded"),
    [
        pytest.param(deeds("abab"), False, id="at the limit"),
        pytest.param(deeds("abcab"), True, id="one more"),
        pytest.param(deeds("abacb"), False, id="one after another"),
        pytest.param([*deeds("ab"), change("asked", "pause"), *deeds("cab")], False, id="frozen"),
        pytest.param(
            [*made("a", "narrow"), *made("b", "narrow"), *deeds("aba")], True, id="narrow"
        ),
        pytest.param([{"is": "screens", "count": 2}], False, id="desktops at the limit"),
        pytest.param([{"is": "screens", "count": 3}], True, id="one desktop more"),
    ],
)
def test_what_really_ran_is_held_against_the_limits(records, exceeded):
    assert bool(list(rules.no_limit_exceeded(history(*records)))) == exceeded


@pytest.mark.parametrize(
    ("heard", "faulty"),
    [
        pytest.param([(0, 2, "ab"), (2, 3, "c")], False, id="whole"),
        pytest.param([(0, 1, "a"), (1, 3, "c")], True, id="a gap"),
        pytest.param([(0, 2, "ab"), (2, 3, "bc")], True, id="a repeat"),
        pytest.param([(0, 2, "ax"), (2, 3, "c")], True, id="a change that was taken back"),
        pytest.param([(0, 2, "ab")], True, id="a missing end"),
    ],
)
def test_a_watch_must_hear_exactly_what_is_stored(heard, faulty):
    messages = [("tasks", *message) for message in heard] + [("tasks anew", 0, 3, "abc")]
    records = [
        {"is": "heard", "watch": watch, "after": after, "revision": last, "entries": [*entries]}
        for watch, after, last, entries in messages
    ]

    assert bool(list(rules.no_gap_or_repeat_in_a_watch(history(*records)))) == faulty


def test_a_traceback_is_reported_once_however_often_it_is_logged():
    log = {"is": "log", "name": "server.log", "text": f"one\n{TRACEBACK}two\n{TRACEBACK}"}

    [finding] = rules.no_crash(history(log))

    assert finding.startswith("server.log has 2 ") and finding.endswith("KeyError: 1")


@pytest.mark.parametrize(("off_seconds", "faulty"), [(1, False), (-3600, True)])
def test_a_shift_of_the_clock_must_reach_the_scheduler(off_seconds, faulty):
    seen = [{"is": "clock", "shift": 3600, "off_seconds": off_seconds}] * 10

    assert bool(list(rules.clock_was_shifted(history(*seen)))) == faulty


def test_a_trial_that_was_cut_short_does_not_pass():
    assert rules.REST in rules.check(history())
