"""Follows `after` to the tasks whose work a task starts from."""

from collections.abc import Iterable

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss.scheduler.v1.work_pb2 import CHECKOUT_IN_PLACE, REVIEW_STATE_NO_CHANGES
from shiftboss_common.contracts.task_states import ENDED, is_merged, only_ran_on_work
from shiftboss_scheduler.change.transaction import Transaction
from shiftboss_scheduler.store import dependencies, tasks


class Chains:
    """The dependencies within one transaction, which may include tasks that are not saved yet."""

    def __init__(self, tx: Transaction, unsaved: Iterable[Task] = ()) -> None:
        self._tx = tx
        self._tasks = {task.id: task for task in unsaved}
        # Without this, a batch that is one long chain would take quadratic time.
        self._sources: dict[tuple[str, str, bool], list[Task]] = {}

    def task(self, id: str) -> Task:
        if id not in self._tasks:
            self._tasks[id] = tasks.get(self._tx.db, id)
        return self._tasks[id]

    def sources(self, task: Task, project: str = "") -> list[Task]:
        """Return the nearest tasks before `task` that have, or will have, a branch in a project.

        Work flows through every other link: one that works in place or in another project, and a
        command that changed nothing. The project is the task's own by default.
        """
        return self._search(task, project or task.project, past_unchanged=True)

    def nearest_branches(self, task: Task) -> list[Task]:
        """Return the `sources`, without those behind a branch that ended unchanged."""
        return self._search(task, task.project, past_unchanged=False)

    def _search(self, task: Task, project: str, *, past_unchanged: bool) -> list[Task]:
        found: dict[str, Task] = {}
        seen, unseen = {task.id}, list(reversed(task.after))
        while unseen:
            if (id := unseen.pop()) in seen:
                continue
            seen.add(id)
            other = self.task(id)
            has_branch = has_branch_in(other, project) and not only_ran_on_work(other)
            if has_branch:
                found[id] = other
            # A branch that has no work of its own has no pull request to stack the next one on.
            if has_branch and not (past_unchanged and ended_unchanged(other)):
                continue
            if (known := self._sources.get((id, project, past_unchanged))) is not None:
                found |= {source.id: source for source in known}
            else:
                unseen += reversed(other.after)
        sources = self._sources[task.id, project, past_unchanged] = list(found.values())
        return sources

    def passed_on(self, link: Task) -> list[str]:
        """Return the ids of the tasks whose unmerged work only flows through `link`."""
        earlier, unseen = dict[str, Task](), list(link.after)
        while unseen:
            if (id := unseen.pop()) not in earlier:
                earlier[id] = self.task(id)
                unseen += earlier[id].after
        projects = {other.project for other in earlier.values() if other.HasField("changes")}
        return [
            source.id
            for project in sorted(projects)
            if not has_branch_in(link, project)
            for source in self.sources(link, project)
            if source.changes.file_count and not is_merged(source)
        ]

    def waiting_behind(self, task: Task) -> dict[str, list[str]]:
        """Return the `after` of each queued task that runs after `task`, directly or not."""
        found, unseen = dict[str, list[str]](), [task.id]
        while unseen:
            for id in map(str, dependencies.queued_followers(self._tx.db, unseen.pop())):
                if id not in found:
                    found[id] = list(self.task(id).after)
                    unseen.append(id)
        return found


def has_branch_in(task: Task, project: str) -> bool:
    return task.project == project and task.checkout != CHECKOUT_IN_PLACE


def ended_unchanged(task: Task) -> bool:
    return task.state in ENDED and task.changes.review_state == REVIEW_STATE_NO_CHANGES
