"""A project whose check, set-up and teardown each leave a line in a journal."""

import json

from shiftboss.scheduler.v1 import merge_pb2, review_pb2
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_runner.host import worktree_files
from tests.support.repositories import write

_LEFT = (merge_pb2.MERGE_STATE_LANDED, merge_pb2.MERGE_STATE_REFUSED)
FILES = {"README": "hello\n", ".gitignore": ".shiftboss.toml\n.env\n*.cache\n__pycache__\n"}


class CheckedProject:
    def __init__(self, stack, reviewer, journal):
        self.repo = stack.make_repository(FILES)
        self._stack, self._reviewer, self._journal = stack, reviewer, journal
        journal.touch()
        self.configure()

    def configure(self, check="true", set_up="true", **others):
        """Write .shiftboss.toml. Its commands do nothing in the worktrees of ordinary tasks."""
        commands = {"check": check, "set_up": set_up, "teardown": "true"}
        for name, command in commands.items():
            noted = f"echo {name} $SHIFTBOSS_TASK_ID >>{self._journal}"
            others[name] = f"case $PWD in */checks-*) {noted}; {command};; esac"
        lines = (f"{name} = {json.dumps(value)}\n" for name, value in others.items())
        write(self.repo, {".shiftboss.toml": "".join(lines)})

    def steps(self):
        """Return the names of the commands that have run since the last call."""
        return [name for name, _ in self.steps_with_ids()]

    def steps_with_ids(self):
        lines = self._journal.read_text().splitlines()
        self._journal.write_text("")
        return [tuple(line.split()) for line in lines]

    def worktrees(self, home=None):
        found = (home or self._stack.home).path.glob("worktrees/*/checks-*/")
        return sorted(path for path in found if path.suffix != worktree_files.SUFFIX)

    async def queue(self, *tasks, **options):
        request = review_pb2.BatchMergeTasksRequest(ids=[t.id for t in tasks], options=options)
        answer = await self._reviewer.reviews.BatchMergeTasks(request)
        assert all(outcome.queued for outcome in answer.outcomes), answer

    async def outcome(self, task):
        return await self._reviewer.once(task, lambda now: now.merge.state in _LEFT)

    async def landed(self, task):
        task = await self.outcome(task)
        assert task.merge.state == merge_pb2.MERGE_STATE_LANDED, task.merge
        return task

    async def land(self, command, **fields):
        """Run a command as a task, and return the task once it has landed."""
        await self.queue(task := await self._reviewer.done(command, **fields))
        return await self.landed(task)

    async def check_of(self, task):
        """Return a task's latest check, once it has one."""
        task = await self._reviewer.once(task, lambda now: now.merge.check_task)
        return await self._stack.get(Task(id=task.merge.check_task))
