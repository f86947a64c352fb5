"""A night of 25 tasks with a crash of the runner, and the morning after it."""

import sys
import time
from collections import Counter
from functools import partial

from shiftboss_runner.sandbox import bubblewrap
from tests.benchmarks import night_tasks, sample_project
from tests.benchmarks.report import CannotRun, Row, duration
from tests.support.checks import wait_until
from tests.support.instance import Instance
from tests.support.night import Night

MOST_COMMANDS = 5


def measure(folder):
    if sys.platform != "linux" or bubblewrap.problem({}):
        raise CannotRun("it needs a bubblewrap that works")
    boss = Instance(folder, sandboxed=True)
    sample_project.set_up(boss)
    night = Night(boss, sample_project.CHECK)
    try:
        boss.up()
        night.queue(night_tasks.works(night))
        for id in list(night.works)[: night_tasks.HELD_COUNT]:
            wait_until(partial(_is_held, boss, id))
        boss.crash("runner")
        night.wait()
        _confirm_the_night(night)
        before, began = _effort(night), time.monotonic()
        night.morning()
        seconds = time.monotonic() - began
        print(f"\n\n{night.transcript()}", file=sys.stderr)
        yield from _rows(night, seconds, before, _effort(night) - before)
    finally:
        boss.close()


def _is_held(boss, id):
    items = boss.json("logs", id)["items"]
    return any(item.get("tool", {}).get("command") == night_tasks.HELD for item in items)


def _confirm_the_night(night):
    """Make sure that the night was as hard as it is meant to be, and that bad work looks good."""
    tasks = night.boss.json("ps", "--all")["tasks"]
    assert len(tasks) == 25
    for task in tasks:
        script = "\n".join(night.works[task["id"]].script)
        assert task["sandboxed"] and task["access"] == "ACCESS_EDIT", task
        assert task["checkResult"]["passed"], task
        if night_tasks.HELD in script or "once limit" in script:
            assert task["runCount"] > 1, task


def _effort(night):
    """Count the agents' turns, the checks that followed them, and the merge queue's checks."""
    effort = Counter()
    for task in night.boss.json("ps", "--all", "--archived")["tasks"]:
        effort["merge checks"] += "mergeCheck" in task
    for id in night.works:
        for item in night.boss.json("logs", id)["items"]:
            effort["turns"] += "user" in item
            effort["checks"] += item.get("note", {}).get("text", "").startswith("Running the check")
    return effort


def _rows(night, seconds, of_night, of_morning):
    good = {id for id, work in night.works.items() if work.good}
    bad = night.works.keys() - good
    (whole, partly), landings, verdicts = night.landed(), night.landings(), night.verdicts()
    (_, first), (_, last) = night.commands[0], night.commands[-1]
    yield Row(
        "The morning after 25 tasks",
        met=len(night.commands) <= MOST_COMMANDS and "Now: nothing is left." in last,
        figure=f"{len(night.commands)} commands, {duration(seconds)}",
        target=f"At most {MOST_COMMANDS}, and nothing left",
        note=f"`review` printed {len(first.splitlines())} lines. The night took {_said(of_night)},"
        f" and the morning {_said(of_morning)}.",
    )
    once = {id for id in good & whole if landings[id] == 1}
    yield Row(
        "Good work landed, once each",
        met=once == good,
        figure=f"{len(once)} of {len(good)}",
        target="All",
        note=" ".join(
            f"Task {id} landed {landings[id]} times{', and not whole' * (id not in whole)}."
            for id in sorted(good - once)
        ),
    )
    slipped = bad & (partly | landings.keys())
    yield Row(
        "Bad work landed", met=not slipped, figure=f"{len(slipped)} of {len(bad)}", target="None"
    )
    yield Row(
        "Commits of main's reflog that pass",
        met=all(verdicts.values()),
        figure=f"{sum(verdicts.values())} of {len(verdicts)}",
        target="All",
    )


def _said(effort):
    return (
        f"{effort['turns']} agent turns, {effort['checks']} checks of tasks and"
        f" {effort['merge checks']} of the merge queue"
    )
