"""A user who queues, rejects, merges and reverts at random, and works on `main` meanwhile."""

import asyncio
import contextlib
from collections import Counter

import grpc

from shiftboss.scheduler.v1 import merge_pb2, review_pb2, scheduler_pb2, task_pb2, work_pb2
from tests.support import landings, resolver
from tests.support.checks import eventually
from tests.support.repositories import git

_LIBRARIES = ("library-1", "library-2")
_FILES = {name: f"{name}\n" for name in (*_LIBRARIES, "shared", "notes")}
_LONGEST_PAUSE_SECONDS = 0.3
_STUCK = (task_pb2.WAIT_CODE_DEPENDENCY_FAILED, task_pb2.WAIT_CODE_CONFLICT)


class RandomUser:
    def __init__(self, stack, reviewer, random):
        self.repo = stack.make_repository(_FILES | landings.SETTINGS)
        self.diary = []
        self.shown = {}  # The diffs that were read of each task that may land.
        self.rejected = {}  # For each task, how long the reflog was when it was turned down.
        self.reverted = set()
        self.commits = set()
        self.refusals = Counter()
        self._stack, self._reviewer, self._random = stack, reviewer, random
        self._tasks = {}  # By the name that each one writes.
        self._uncommitted = {}  # The file of each line.
        self._names = (f"w{number:03}" for number in range(1000))

    async def play(self, rounds):
        meddlings = [self._commit, self._edit, self._edit, self._drop, self._reword]
        meddlings += [self._reject, self._revert, self._merge]
        for _ in range(rounds):
            for _ in range(self._random.randint(3, 5)):
                await self._run_task()
                if self._chance(0.4):
                    await self._random.choice(meddlings)()
            for act in (self._reject, self._drop, self._merge, self._merge):
                if act == self._merge or self._chance(0.5):
                    await act()
            for _ in range(self._random.randint(0, 3)):
                await asyncio.sleep(self._random.uniform(0, _LONGEST_PAUSE_SECONDS))
                await self._random.choice(meddlings)()
            await self._rest()
            if self._chance(0.5):
                await self._revert()
            if self._chance(0.7):
                await self._commit_edits()
        await self._rest()

    async def tasks(self):
        return {name: await self._stack.get(task) for name, task in self._tasks.items()}

    def _chance(self, share):
        return self._random.random() < share

    def _note(self, *words):
        self.diary.append(" ".join(map(str, words)))
        for line, file in self._uncommitted.items():
            assert line in (self.repo / file).read_text(), f"{line} is gone from {file}"

    async def _rest(self):
        async def is_empty():
            await asyncio.sleep(0.1)
            request = review_pb2.ListMergesRequest()
            return not (await self._reviewer.reviews.ListMerges(request)).tasks

        await eventually(is_empty)
        for task in (await self.tasks()).values():
            if task.merge.refusal_code:
                self.refusals[task.merge.refusal_code] += 1
                self._note("refused:", task.merge.reason)
        self._note("at rest")

    async def _run_task(self):
        name, random = next(self._names), self._random
        succeeded = [
            earlier
            for earlier, task in self._tasks.items()
            if task.state == task_pb2.TASK_STATE_SUCCEEDED and task.id not in self.rejected
        ][-3:]
        after = random.sample(succeeded, min(len(succeeded), random.choice((0, 0, 1, 1, 2))))
        steps = [f"echo {name} >{name}"]
        if self._chance(0.3):
            steps.append(f"git add {name} && git commit -qm 'Add {name}'")
        needed = random.choice([*_LIBRARIES, *after])
        others = [f"echo {name} >>shared"] * 3 + [f"echo {needed} >needs-{name}"] * 2
        steps.append(random.choice([*others, f"rm -f {random.choice(_LIBRARIES)}", "true"]))
        prompt, agent = " && ".join(steps), "shell"
        fields = {"after": [self._tasks[other].id for other in after], "title": name}
        if self._chance(0.3):
            mend = resolver.command("shared", name)
            prompt, agent = f"always run {mend}\nrun {prompt}", "scripted"
        task = await self._stack.submit(
            prompt, agent, checkout=work_pb2.CHECKOUT_WORKTREE, **fields
        )
        self._tasks[name] = await self._settled(task)
        self._note("task", task.id, "after", fields["after"], agent, steps)
        if after and self._chance(0.15):
            await self._fail(self._tasks[after[0]])

    async def _settled(self, task):
        """Wait for a task's end. Cancel it if its predecessors have failed, or conflict."""
        now = await self._reviewer.once(
            task, lambda now: now.HasField("end_time") or now.wait_code in _STUCK
        )
        return now if now.HasField("end_time") else await self._stack.cancel(task)

    async def _fail(self, task):
        """Have an agent fail in a later turn, once another task has built on its work."""
        if task.agent != "shell" and task.id not in self.shown:
            await self._stack.send(task, "stop refusal")
            await self._reviewer.once(task, lambda now: now.state == task_pb2.TASK_STATE_FAILED)
            self.rejected[task.id] = len(landings.reflog(self.repo))
            self._note("failed", task.id)

    async def _candidates(self):
        """Return the tasks that have succeeded, are not turned down, and are not in `main`."""
        present = git(self.repo, "ls-tree", "--name-only", "main").split()
        return [
            task
            for name, task in (await self.tasks()).items()
            if task.state == task_pb2.TASK_STATE_SUCCEEDED
            and not (name in present or task.id in self.rejected)
        ]

    async def _reject(self):
        if not (tasks := [t for t in await self._candidates() if not t.HasField("archive_time")]):
            return
        built_on = {id for task in tasks for id in task.after}
        task = self._random.choice([task for task in tasks if task.id in built_on] or tasks)
        with _unless_refused():
            request = scheduler_pb2.ArchiveTaskRequest(id=task.id)
            await self._stack.scheduler.ArchiveTask(request)
            self.rejected[task.id] = len(landings.reflog(self.repo))
            self._note("archived", task.id)

    async def _merge(self):
        tasks = await self._candidates()
        style = self._random.choice(merge_pb2.MergeStyle.values())
        options = merge_pb2.MergeOptions(style=style, send_back=self._chance(0.5))
        request = review_pb2.BatchMergeTasksRequest(options=options)
        with _unless_refused():
            for task in self._random.sample(tasks, min(len(tasks), self._random.randint(1, 4))):
                request.ids.append(task.id)
                for id in (await self._read(task.id, request)).predecessors.tasks:
                    await self._read(id, request)
            if request.ids:
                answer = await self._reviewer.reviews.BatchMergeTasks(request)
                queued = [outcome.task.id for outcome in answer.outcomes if outcome.queued]
                self._note("merge", request.ids, "queued", queued, *str(options).split())

    async def _read(self, id, request):
        diff = await self._reviewer.diff(task := task_pb2.Task(id=id))
        # In the middle of a resolution, the diff has conflict markers.
        if (await self._stack.get(task)).HasField("end_time") and "<<<<<<<" not in diff.patch:
            request.commits[id] = diff.commit
            if diff.patch:
                self.shown.setdefault(id, []).append(landings.change_in(diff.patch))
        return diff

    async def _revert(self):
        if tasks := [task for task in (await self.tasks()).values() if task.changes.merge_commit]:
            request = review_pb2.RevertTaskRequest(id=self._random.choice(tasks).id, no_wait=True)
            with _unless_refused():
                await self._reviewer.reviews.RevertTask(request)
                self.reverted.add(request.id)
                self._note("revert", request.id)

    def _git(self, *arguments):
        """Run git as the user. It may fail, as when a landing holds the index."""
        git(self.repo, *arguments, check=False)
        newest = [entry.split()[1] for entry in landings.reflog(self.repo) if "\tcommit" in entry]
        self.commits.update(newest)
        self._note("git", *arguments)

    async def _commit(self):
        name = next(self._names)
        await self._append(self._random.choice((name, name, "shared")), name)
        await self._commit_edits()

    async def _edit(self):
        name = next(self._names)
        await self._append(file := self._random.choice((name, "notes", "shared")), name)
        if self._chance(0.3):
            self._git("add", file)

    async def _append(self, file, line):
        # Git itself loses an edit that comes between its look at a file and its write.
        lock = self.repo / ".git/index.lock"

        def locked():
            with contextlib.suppress(FileExistsError):
                lock.touch(exist_ok=False)
                return True

        await eventually(locked)
        with (self.repo / file).open("a") as opened:
            opened.write(f"{line}\n")
        lock.unlink()
        self._uncommitted[line] = file
        self._note("wrote", line, "to", file)

    async def _commit_edits(self):
        if files := sorted(set(self._uncommitted.values())):
            self._git("add", *files)
            self._git("commit", "-qm", f"Write {' '.join(self._uncommitted)}", "--", *files)
            committed = git(self.repo, "grep", "-h", "-e", "", "main").splitlines()
            self._uncommitted = {k: v for k, v in self._uncommitted.items() if k not in committed}

    async def _drop(self):
        self._git("reset", "-q", "--keep", f"HEAD~{self._random.choice((1, 1, 2))}")

    async def _reword(self):
        if git(self.repo, "rev-parse", "main") in self.commits:
            self._git("commit", "-q", "--amend", "--only", "-m", f"Reword {next(self._names)}")


@contextlib.contextmanager
def _unless_refused():
    try:
        yield
    except grpc.aio.AioRpcError as error:
        if error.code() != grpc.StatusCode.FAILED_PRECONDITION:
            raise
