"""The merge queue's workload: a chain of two tasks and a third beside them, merged together."""

import asyncio
import contextlib
import re
from pathlib import Path

from shiftboss.scheduler.v1 import merge_pb2, review_pb2, scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_WORKTREE
from tests.chaos import processes
from tests.chaos.stories import ENDED, Story, TaskStory
from tests.support import landings
from tests.support.repositories import git, write

_LEFT = (
    merge_pb2.MERGE_STATE_UNSPECIFIED,
    merge_pb2.MERGE_STATE_LANDED,
    merge_pb2.MERGE_STATE_REFUSED,
)
_STALE_LOCK = re.compile(r"If none is running, delete (.*\.lock)\.")


class _Change(TaskStory):
    """One task of the story. It adds a file."""

    async def make(self, after=(), breaks=False):
        """Run the task, and return whether it has succeeded."""
        prompt = f"{self._deed(1)} && echo {self.key} >{self.key}"
        prompt += f" && echo no-{self.key} >needs-{self.key}" * breaks
        task = task_pb2.Task(title=self.key, agent="shell", prompt=prompt, after=after)
        task.directory, task.checkout = str(self._site.merged_repository), CHECKOUT_WORKTREE
        task.priority = task_pb2.PRIORITY_BLOCKING  # So that many faults meet a merge.
        request = scheduler_pb2.CreateTaskRequest(task=task, request_id=self.key)
        facts = {"workspace": "", "lines": 1, "fails": False}
        create = self._client.scheduler.CreateTask
        if not (
            made := await self._client.change("shell task", self.key, create, request, **facts)
        ):
            await asyncio.sleep(1)
            return False
        self.id = made.id
        task = await self._task_is(lambda task: task.state in ENDED)
        return task and task.state == task_pb2.TASK_STATE_SUCCEEDED

    async def review(self):
        """Read the task's diff, and return its commit."""
        request = review_pb2.GetDiffRequest(id=self.id)
        if diff := await self._client.call(self._client.reviews.GetDiff, request):
            self._site.record("shown", id=self.id, change=landings.change_in(diff.patch))
        return diff and diff.commit

    async def outcome(self):
        return await self._task_is(lambda task: task.merge.state in _LEFT)

    async def close(self):
        if self.id:
            await self._archive("archive")
        self._site.record("told", key=self.key)


class MergeStory(Story):
    async def tell(self):
        surroundings = (self._random, self._site, self._client, self._watches)
        self._changes = [_Change(self.key + letter, *surroundings) for letter in "abc"]
        first, second, third = self._changes
        rejects, breaks, commits = (self._chance(0.5) for _ in range(3))
        style = self._random.choice(merge_pb2.MergeStyle.values())
        wanted = [third] if await third.make(breaks=breaks) else []
        if await first.make() and await second.make(after=[first.id]):
            wanted += [second] if rejects else [first, second]
            if rejects:
                await first.close()
        reviewed = {one.id: commit for one in wanted if (commit := await one.review())}
        if wanted and len(reviewed) == len(wanted):
            request = review_pb2.BatchMergeTasksRequest(ids=reviewed, commits=reviewed)
            request.options.style = style
            if await self._client.call(self._client.reviews.BatchMergeTasks, request):
                self._client.acknowledge("merge", self.key)
            if commits:
                await self._linger(2)
                self._commit()
            for one in wanted:
                self._remove_stale_lock(await one.outcome())
        for one in self._changes:
            await one.close()

    def stuck_at(self):
        return " ".join(one.waits_for for one in self._changes)

    def _commit(self):
        """Commit as the user would. It fails while a landing holds the index."""
        repository, name = self._site.merged_repository, f"{self.key}-by-hand"
        write(repository, {name: f"{name}\n"})
        git(repository, "add", name, check=False)
        git(repository, "commit", "-qm", f"Add {name}", "--", name, check=False)

    def _remove_stale_lock(self, task):
        """Follow the advice of a refusal, or one killed git would stop all later merges."""
        found = task and _STALE_LOCK.search(task.merge.reason)
        if found and not any(member.role == "git" for member in processes.members(self._site)):
            with contextlib.suppress(FileNotFoundError):
                Path(found[1]).unlink()
