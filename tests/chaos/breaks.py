"""One deliberate bug for each rule, to show that the rule can fail. Each is planted in a copy."""

import os
import shutil
from dataclasses import dataclass

from shiftboss.scheduler.v1.merge_pb2 import MERGE_STYLE_SQUASH
from tests.chaos.box import ROOT
from tests.chaos.running import PATIENCE_SECONDS

_SCHEDULER = "services/scheduler/shiftboss_scheduler"
_RUNNER = "services/scheduler/shiftboss_runner"
_DESKTOPS = "services/desktops/shiftboss_desktops"
_COMMON = "services/common/shiftboss_common"


@dataclass(frozen=True)
class Break:
    bug: str
    path: str
    edits: dict[str, str]
    fault: str = "clock forward"  # The cheapest fault, for a bug that shows without any.
    faults: int = 3
    patience_seconds: float = PATIENCE_SECONDS

    def edited(self, text):
        for old, new in self.edits.items():
            if text.count(old) != 1:
                raise LookupError(f"{self.path} must hold {old!r} once; update this break.")
            text = text.replace(old, new)
        return text

    def plant(self, folder):
        """Copy the services with the bug in them, and return the PYTHONPATH for that."""
        copy = shutil.copytree(ROOT / "services", folder / "services")
        (folder / self.path).write_text(self.edited((ROOT / self.path).read_text()))
        return os.pathsep.join(
            map(str, [*copy.iterdir(), ROOT / "gateway", ROOT / "protos/generated"])
        )


BREAKS = {
    "no task lost": Break(
        "some new tasks are taken for repeats of the request before",
        f"{_SCHEDULER}/change/admission.py",
        {
            "    if earlier := tasks.ids_for_request(tx.db, request_id):\n": """\
    if str(request_id).endswith("2"):
        request_id = f"{request_id[:-1]}1"
    if earlier := tasks.ids_for_request(tx.db, request_id):
"""
        },
        faults=10,
    ),
    "no task ended without cause": Break(
        "a new runner gives up the commands that it should adopt",
        f"{_RUNNER}/runs/lifecycle.py",
        {"return await shell.follow(run, keeper)": "return runner_stopped(run)"},
        "kill runner",
    ),
    "no message lost": Break(
        "a message for a task that has not ended is acknowledged and dropped",
        f"{_SCHEDULER}/change/follow_ups.py",
        {"    sent = to_ti": '    if not task.HasField("end_time"): return\n    sent = to_ti'},
        faults=10,
    ),
    "no item lost": Break(
        "the runner counts items as delivered before chat has answered",
        f"{_RUNNER}/output/uploader.py",
        {"batch.append((feed, *found))": "batch.append((feed, *found)); feed.cursor = found[1]"},
        "kill server",
    ),
    "no gap or repeat in a watch": Break(
        "a watch of desktops resumes one event early",
        f"{_DESKTOPS}/store/events.py",
        {"    first = True\n": "    first, after = True, after and after - 1\n"},
        faults=1,
    ),
    "the index equals a scan": Break(
        "the indexer passes over each seventh item",
        "services/chat/shiftboss_chat/store/trigrams.py",
        {"WHERE {chosen} ORDER BY item": "WHERE {chosen} AND item % 7 ORDER BY item"},
        faults=1,
    ),
    "the base never goes red": Break(
        "a check that has failed counts as passed",
        f"{_SCHEDULER}/decide/merge_batches.py",
        {"if verdict.passed]": "if verdict.passed or verdict.failure_count]"},
    ),
    "only what was shown lands": Break(
        "a task lands with the last commit of its predecessor, even a rejected one",
        f"{_RUNNER}/repo_ops/merges/entries.py",
        {"start_commit, merge.work": 'start_commit + "~" * len(self.task.after), merge.work'},
    ),
    "each task lands once or not at all": Break(
        "a landing is made again, as if its answer had been lost",
        f"{_RUNNER}/repo_ops/merges/landing.py",
        {
            "        await _write_and_move(repos, first, pending, base)\n": """\
        await _write_and_move(repos, first, pending, base)
        await _write_and_move(repos, first, pending[-1:], await entries.base_of(git, first))
""",
            # Only a squash writes a commit that changes nothing.
            "        if item.tree != tip.tree:\n": f"""\
        merge.options.style = {MERGE_STYLE_SQUASH}
        if True:
""",
        },
    ),
    "no command run twice": Break(
        "a command that was cut short is restarted, as an agent that crashed is",
        f"{_SCHEDULER}/change/reports.py",
        {"if task.failure_code in RESTARTABLE_FAILURES:": "if not task.HasField('exit_code'):"},
        "kill keeper",
        faults=10,
    ),
    "no limit exceeded": Break(
        "a workspace is full one task too late",
        f"{_SCHEDULER}/decide/rules.py",
        {"in_workspace[shape.workspace]) < limit:": "in_workspace[shape.workspace]) <= limit:"},
        faults=15,
    ),
    "no process left": Break(
        "a keeper ends nothing that its command has left",
        f"{_RUNNER}/keeper/keep.py",
        {"        self._clear_up()\n": "", "    cgroups.remove()\n": ""},
    ),
    "no cgroup left": Break(
        "the cgroups of a keeper that was killed are not removed",
        f"{_RUNNER}/keeper/strays.py",
        {"    cgroups.remove()\n": ""},
        "kill keeper",
        faults=6,
    ),
    "no worktree left": Break(
        "a teardown moves the worktree aside, and does not delete it",
        f"{_RUNNER}/repo_ops/teardowns.py",
        {"known))\n    await asyncio.to_thread(delete_folder, doomed)\n": "known))\n"},
        faults=1,
    ),
    "no desktop left": Break(
        "a desktop's record is deleted, and the desktop runs on",
        f"{_DESKTOPS}/providers/local.py",
        {"await _in_thread(self._desktop(id).delete)": "pass"},
        faults=1,
    ),
    "no spool left": Break(
        "a run's spool is never removed",
        f"{_RUNNER}/runs/lifecycle.py",
        {"    run.spool.remove()\n": ""},
        faults=1,
    ),
    "all comes to rest": Break(
        "resuming a task lifts no pause",
        f"{_SCHEDULER}/change/pausing.py",
        {"        lift(tx, task, ran_out=False)\n": "        pass\n"},
        faults=10,
        patience_seconds=30,
    ),
    "no crash": Break(
        "a server that is down counts as a bug",
        f"{_COMMON}/loops.py",
        {"exc_info=cause is None)": "exc_info=True)"},
        "kill server",
        faults=1,
    ),
}
