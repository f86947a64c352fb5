"""The merge queue: its check runs and agent turns beside merging one at a time, and long chains."""

import itertools
import json
import statistics
import time

from shiftboss.scheduler.v1 import merge_pb2, review_pb2, scheduler_pb2, task_pb2, work_pb2
from shiftboss_client import Client
from shiftboss_client.tasks import get_task
from shiftboss_scheduler.decide import merge_batches
from shiftboss_scheduler.decide.merge_batches import Blame, Check, Land, Verdict
from tests.benchmarks.report import Row, duration
from tests.support import resolver, scripted_agent
from tests.support.instance import Instance
from tests.support.repositories import ISOLATED, files_at, git, make_repository

TASKS = 25
MOST_RUNS = {0: 1, 1: 9, 2: 16}  # By the number of culprits.
CONFLICTING, MOST_TURNS = 5, 4
SHORT, LONG, TIMES_AS_LONG, ROUNDS = 8, 80, 10, 3
_PATIENCE_SECONDS = 600
_LEFT = (merge_pb2.MERGE_STATE_LANDED, merge_pb2.MERGE_STATE_REFUSED)


class Project:
    """A new repository. Its check leaves a line in `runs`, and fails if a file is named bad-*."""

    def __init__(self, client, folder):
        self._client = client
        self.runs, self.turns = folder / "runs", folder / "turns"
        check = f"echo >>{self.runs}; ! cat bad-* 2>&-"
        files = {".shiftboss.toml": f"check = {json.dumps(check)}\n", "shared": "first\n"}
        self.repo = make_repository(folder / "repository", files)

    def add(self, prompt, agent="shell", after=()):
        task = task_pb2.Task(prompt=prompt, agent=agent, after=after, directory=str(self.repo))
        task.checkout, task.access = work_pb2.CHECKOUT_WORKTREE, task_pb2.ACCESS_FULL
        task.memory_bytes = 1 << 20
        return self._client.scheduler.CreateTask(scheduler_pb2.CreateTaskRequest(task=task)).id

    def wait(self, ids, reached):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for id in ids:
            while not reached(get_task(self._client, id)):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"task {id} got no further")
                time.sleep(0.1)

    def finish(self, ids):
        self.wait(ids, lambda task: task.state == task_pb2.TASK_STATE_SUCCEEDED)

    def merge(self, ids, *, together, send_back=False):
        self.finish(ids)
        for batch in [ids] if together else [[id] for id in ids]:
            request = review_pb2.BatchMergeTasksRequest(ids=batch, options={"send_back": send_back})
            self._client.reviews.BatchMergeTasks(request, timeout=_PATIENCE_SECONDS)
            self.wait(batch, lambda task: task.merge.state in _LEFT)

    def time_merge(self, id):
        began = time.perf_counter()
        request = review_pb2.MergeTaskRequest(id=id)
        self._client.reviews.MergeTask(request, timeout=_PATIENCE_SECONDS)
        return time.perf_counter() - began

    def added_files(self):
        return files_at(self.repo, "main") - {".shiftboss.toml", "shared"}


def lines_in(path):
    return path.read_text().count("\n")


def predicted_runs(culprits):
    """Play the queue's own choices without running anything. It only finds the worst positions."""
    waiting, landed, runs = list(range(1, TASKS + 1)), (), 0
    verdicts = {}
    while waiting:
        trees = [(*landed, *waiting[:count]) for count in range(len(waiting) + 1)]
        base, *prefixes = (verdicts.get(tree, Verdict()) for tree in trees)
        match merge_batches.next_move(base, prefixes, merge_batches.MAX_BATCH):
            case Check(count):
                tree, runs = trees[count], runs + 1
                failures = verdicts.get(tree, Verdict()).failure_count + 1
                passed = set(tree).isdisjoint(culprits)
                verdicts[tree] = Verdict(passed, 0 if passed else failures)
            case Land(count):
                landed, waiting = trees[count], waiting[count:]
            case Blame():
                del waiting[0]
    return runs


def worst(count):
    return max(itertools.combinations(range(1, TASKS + 1), count), key=predicted_runs)


def check_runs(project, culprits, *, together):
    names = [f"{'bad' if n in culprits else 'good'}-{n}" for n in range(1, TASKS + 1)]
    project.merge([project.add(f"echo {name} >{name}") for name in names], together=together)
    assert project.added_files() == {name for name in names if name.startswith("good")}
    return lines_in(project.runs)


def agent_turns(project, *, together):
    lines = [f"line-{number}" for number in range(CONFLICTING)]
    scripts = [
        f"always run echo >>{project.turns}; {resolver.command('shared', line)}\n"
        f"run echo {line} >>shared"
        for line in lines
    ]
    ids = [project.add(script, "scripted") for script in scripts]
    project.merge(ids, together=together, send_back=True)
    assert sorted(git(project.repo, "show", "main:shared").split()) == ["first", *lines]
    return lines_in(project.turns) - CONFLICTING  # Each task's first turn is its work.


def chain_seconds(project, length):
    ids = []
    for number in range(length):
        ids.append(project.add(f"echo {number} >good-{number}", after=ids[-1:]))
    project.finish(ids)
    seconds = project.time_merge(ids[-1])
    assert len(project.added_files()) == length
    project.wait(ids, lambda task: task.HasField("archive_time") and not task.HasField("teardown"))
    return seconds


def counts(new_project):
    cases = {
        "all good": [()],
        "one culprit": sorted({(1,), (TASKS // 2 + 1,), (TASKS,), worst(1)}),
        "two culprits": sorted({(TASKS // 3, 2 * TASKS // 3), worst(2)}),
    }
    for name, placings in cases.items():
        runs = {one: check_runs(new_project(), one, together=True) for one in placings}
        hardest = max(runs, key=runs.get)
        each = (f"{count} at {' and '.join(map(str, at))}" for at, count in runs.items() if at)
        yield Row(
            f"Check runs for {TASKS} tasks, {name}",
            met=runs[hardest] <= MOST_RUNS[len(hardest)],
            figure=str(runs[hardest]),
            peer=f"One at a time {check_runs(new_project(), hardest, together=False)}",
            target=f"At most {MOST_RUNS[len(hardest)]}",
            note=", ".join(each),
        )
    turns = agent_turns(new_project(), together=True)
    yield Row(
        f"Agent turns for {CONFLICTING} that conflict in one file",
        met=turns <= MOST_TURNS,
        figure=str(turns),
        peer=f"One at a time {agent_turns(new_project(), together=False)}",
        target=f"At most {MOST_TURNS}",
    )


def chains(new_project):
    rounds = [[chain_seconds(new_project(), n) for n in (SHORT, LONG)] for _ in range(ROUNDS)]
    short, long = map(statistics.median, zip(*rounds, strict=True))
    yield Row(
        f"Landing a chain of {LONG}",
        met=long <= TIMES_AS_LONG * short,
        figure=f"{duration(long)}, {long / short:.1f} times",
        target=f"{TIMES_AS_LONG} times the {duration(short)} of {SHORT}",
    )


def measure(folder, parts=(counts, chains)):
    instance, numbers = Instance(folder), itertools.count()
    client = Client(instance.home)
    instance.environment |= ISOLATED
    instance.configure(f"[agents.scripted]\ncommand = {json.dumps(scripted_agent.command())}")
    try:
        instance.up()
        for part in parts:
            yield from part(lambda: Project(client, folder / f"project-{next(numbers)}"))
    finally:
        instance.close()
