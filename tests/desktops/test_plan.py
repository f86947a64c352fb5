from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from shiftboss_desktops.lifecycle.plan import (
    MAX_CREATING,
    STABLE_AFTER,
    Listing,
    Operation,
    Snapshot,
    Step,
    plan,
)
from shiftboss_desktops.providers.contract import Screen
from shiftboss_desktops.records import Made, Record, State

NOW = datetime(2026, 3, 2, 22, 0, tzinfo=UTC)
SECOND = timedelta(seconds=1)
SCREEN = Screen(5920, ":20", "/xauthority")
ENGINE = {"running": {"1": SCREEN}, "stopped": {"1": None}, "gone": {}}
ANY = tuple(ENGINE)


def desktop(state, id=1, **fields):
    record = Record(str(id), f"d{id}", "laptop", "local", "secret12", NOW, 1280, 800)
    return replace(record, **{"state": State[state], "made": Made.YES, **fields})


def snapshot(screens, *, limit=1, problem="", **fields):
    return Snapshot(NOW, "this boot", limit, {"local": Listing(screens, problem)}, **fields)


def outcomes(records, snapshot):
    steps = plan(records, snapshot)
    return {
        int(s.record.id): (s.record.state.name, s.operation and s.operation.name) for s in steps
    }


TABLE = [
    ("PENDING", {"made": Made.NO}, ANY, "CREATING", "CREATE"),
    ("CREATING", {"made": Made.PARTLY}, ANY, "CREATING", "CREATE"),
    ("CREATING", {}, ["stopped"], "STARTING", "START"),
    ("STARTING", {}, ANY, "STARTING", "START"),
    ("STOPPING", {}, ["running", "stopped"], "STOPPING", "STOP"),
    ("STOPPING", {}, ["gone"], "STOPPED", None),
    ("DELETING", {}, ANY, "DELETING", "DELETE"),
    ("DELETING", {"retry_at": NOW + SECOND}, ANY, "DELETING", None),
    ("DELETING", {"retry_at": NOW + 10 * SECOND}, ANY, "DELETING", None),
    ("DELETING", {"retry_at": NOW + 11 * SECOND}, ANY, "DELETING", "DELETE"),  # A clock set back.
    ("DELETING", {"retry_at": NOW + 20 * SECOND, "setbacks": 2}, ANY, "DELETING", None),
    ("FAILED", {"autostart": True}, ANY, "FAILED", None),
    ("QUEUED", {}, ["running"], "RUNNING", None),
    ("QUEUED", {}, ["stopped", "gone"], "STARTING", "START"),
    ("RUNNING", {}, ["running"], "RUNNING", None),
    ("RUNNING", {}, ["stopped"], "STOPPED", None),
    ("RUNNING", {"autostart": True}, ["gone"], "FAILED", None),
    ("STOPPED", {"autostart": True}, ["gone"], "FAILED", None),
    ("STOPPED", {"made": Made.NO}, ["gone"], "STOPPED", None),
    ("STOPPED", {}, ["running"], "RUNNING", None),
    ("STOPPED", {}, ["stopped"], "STOPPED", None),
    ("STOPPED", {"autostart": True}, ["stopped"], "STARTING", "START"),
    ("STOPPED", {"autostart": True, "retry_at": NOW}, ["stopped"], "STARTING", "START"),
    ("STOPPED", {"autostart": True, "retry_at": NOW + SECOND}, ["stopped"], "STOPPED", None),
    ("STOPPED", {"autostart": True, "stopped_in_boot": "this boot"}, ["stopped"], "STOPPED", None),
    ("STOPPED", {"autostart": True, "stopped_in_boot": "last"}, ["stopped"], "STARTING", "START"),
]


@pytest.mark.parametrize(
    ("record", "engine", "expected"),
    [
        pytest.param(desktop(state, **fields), e, (then, work), id=" ".join([state, *fields, e]))
        for state, fields, registry, then, work in TABLE
        for e in registry
    ],
)
def test_each_record_and_report_has_its_step(record, engine, expected):
    assert outcomes([record], snapshot(ENGINE[engine])) == {1: expected}


@pytest.mark.parametrize("state", [state.name for state in State])
def test_nothing_changes_during_an_operation_or_while_the_provider_is_down(state):
    record = desktop(state, autostart=True)

    for screens in ENGINE.values():
        assert plan([record], snapshot(screens, in_progress={"1": Operation.STOP})) == [
            Step(record)
        ]
    assert plan([record], snapshot({}, problem="Start it.")) == [
        Step(replace(record, problem="Start it."))
    ]


def test_a_restart_by_hand_brings_its_new_port():
    [step] = plan([desktop("RUNNING", screen=Screen(1, ":1", ""))], snapshot({"1": SCREEN}))

    assert step.record.screen == SCREEN


@pytest.mark.parametrize(
    ("conditions", "reason"),
    [
        ({"limit": 1}, "laptop is at its limit of 1 running desktop"),
        ({"limit": 0, "gate_refusal": "it is red"}, "laptop is at its limit of 0 running desktops"),
        ({"limit": 2, "gate_refusal": "it is red"}, "it is red"),
    ],
)
@pytest.mark.parametrize("state", ["QUEUED", "STARTING"])
def test_a_waiter_keeps_its_time_and_is_told_why(state, conditions, reason):
    waiter = desktop(state, queued_at=NOW - SECOND)

    [step] = plan([waiter], snapshot({"1": None, "with no record": SCREEN}, **conditions))

    assert step == Step(replace(waiter, state=State.QUEUED, message=reason))


def test_the_oldest_start_first_and_one_with_no_time_last():
    times = {1: None, 2: NOW - SECOND, 3: NOW - 2 * SECOND}
    records = [desktop("QUEUED", id, queued_at=time) for id, time in times.items()]
    records.append(desktop("STOPPED", 4, autostart=True))

    def started(limit):
        found = outcomes(records, snapshot(dict.fromkeys("1234"), limit=limit))
        return [id for id, (_, operation) in found.items() if operation]

    assert [started(limit) for limit in range(1, 5)] == [[3], [3, 2], [3, 2, 4], [3, 2, 4, 1]]


@pytest.mark.parametrize(
    ("state", "operation"), [("STARTING", Operation.START), ("CREATING", Operation.CREATE)]
)
def test_one_that_is_on_its_way_up_holds_its_room(state, operation):
    records = [desktop(state, 1, queued_at=NOW - SECOND), desktop("QUEUED", 2, queued_at=NOW)]

    found = outcomes(records, snapshot({"2": None}, in_progress={"1": operation}))

    assert found[2] == ("QUEUED", None)


def test_a_desktop_on_a_silent_engine_still_counts():
    records = [desktop("RUNNING", 1, provider="container"), desktop("QUEUED", 2)]
    listings = {"container": Listing(problem="Start it."), "local": Listing({"2": None})}

    assert outcomes(records, Snapshot(NOW, "", 1, listings))[2] == ("QUEUED", None)


def test_only_a_few_are_made_at_once():
    records = [desktop("PENDING", id, made=Made.NO, queued_at=NOW) for id in range(1, 11)]

    steps = plan(records, snapshot({}))

    assert [step.operation for step in steps[:MAX_CREATING]] == [Operation.CREATE] * MAX_CREATING
    assert steps[MAX_CREATING:] == [Step(record) for record in records[MAX_CREATING:]]


@pytest.mark.parametrize(
    ("setbacks", "ran_for", "seconds"),
    [
        (0, SECOND, 0),
        (1, SECOND, 10),
        (3, STABLE_AFTER - SECOND, 40),
        (3, STABLE_AFTER, 0),
        (5000, SECOND, 300),
    ],
)
def test_autostart_backs_off_from_a_desktop_that_keeps_stopping(setbacks, ran_for, seconds):
    record = desktop("RUNNING", autostart=True, setbacks=setbacks, started_at=NOW - ran_for)

    [step] = plan([record], snapshot({"1": None}))

    assert step.record.retry_at == NOW + seconds * SECOND
