"""A model of a runner's repository, in which a tree is the list of the tasks that it holds."""

import asyncio

from shiftboss.internal.runner.v1 import repo_ops_pb2
from shiftboss.internal.runner.v1.repo_ops_pb2 import BranchStatus, MergeStep
from tests.scheduler.branch_statuses import branch_status


def tree_of(ids):
    return " ".join(["tree", *ids])


class ModelRepo:
    """Answers the merge queue's operations and runs its checks, through a rig's runner."""

    def __init__(self, rig):
        self.rig = rig
        self.base = []  # The tasks that have landed.
        self.check = "make test"
        self.passes = lambda ids: True
        self.conflicts = lambda id, ids: []
        self.late_paths = {}
        self.holds = set()  # What it leaves for the test to do: "check", or a kind of operation.
        self.checks = []  # The check tasks that it has run.
        self._seen = set()

    async def run(self):
        runner = self.rig.runner
        while True:
            for op in list(runner.ops):
                kind = repo_ops_pb2.RepoOpKind.Name(op.kind).removeprefix("REPO_OP_KIND_")
                if kind not in self.holds:
                    runner.ops.remove(op)
                    await self.answer(op)
            for task in [a.task for a in runner.assignments if a.task.HasField("merge_check")]:
                if task.id not in self._seen and "check" not in self.holds:
                    self._seen.add(task.id)
                    await self._run_check(task)
            await asyncio.sleep(0.002)

    async def answer(self, op):
        answers = {
            repo_ops_pb2.REPO_OP_KIND_PREVIEW_MERGE: self._preview,
            repo_ops_pb2.REPO_OP_KIND_PLAN_MERGES: self._plan,
            repo_ops_pb2.REPO_OP_KIND_LAND_MERGES: self._land,
        }
        await self.rig.runner.answer(op, **answers.get(op.kind, lambda op: {})(op))

    def _preview(self, op):
        task = op.task
        late = self.late_paths.get(task.id, [])
        commit = "abcdef1" if late else task.changes.head_commit
        if late and op.reviewed_commit not in ("", commit):
            return {"problem": "It has changed.", "problem_reason": "WORK_CHANGED"}
        return {"commit": commit, "late_paths": late, "size": task.changes}

    def _plan(self, op):
        ids, steps = list(self.base), []
        for task in (entry.task for entry in op.entries):
            if paths := self.conflicts(task.id, ids):
                commits = [{"task": id} for id in ids]
                steps.append(MergeStep(conflicting_paths=paths, conflicting_commits=commits))
            elif set(task.merge.after) <= set(ids):
                ids = _applied(ids, task)
                steps.append(MergeStep(commit="c", tree=tree_of(ids)))
            else:
                steps.append(MergeStep())
        return {"base_tree": tree_of(self.base), "check": self.check, "steps": steps}

    def _land(self, op):
        ids, steps = self.base, []
        for task in (entry.task for entry in op.entries):
            ids = _applied(ids, task)
            status = BranchStatus(branch=task.branch, changes=task.changes)
            status.changes.merge_commit = "" if task.merge.revert else "m"
            status.changes.revert_commit = "r" if task.merge.revert else ""
            steps.append(MergeStep(branch_status=status))
        if tree_of(ids) != op.checked_tree:
            return {"problem": "The base has moved.", "problem_reason": "BASE_MOVED"}
        self.base = ids
        return {"steps": steps}

    async def _run_check(self, task):
        self.checks.append(task)
        passed = self.passes(task.merge_check.tree.split()[1:])
        await self.rig.runner.end(
            task.id,
            "SUCCEEDED" if passed else "FAILED",
            exit_code=int(not passed),
            last_message="" if passed else "1 failed",
            check_result={"passed": passed, "tree": task.merge_check.tree},
        )

    async def mend(self, id, run_count, *paths, flags=()):
        """End a run of a task that was sent back, and return the run's assignment."""
        assignment = await self.rig.runner.assigned(id, run_count)
        status = branch_status(id, *paths, flags=flags)
        status.changes.head_commit += f"-{run_count}"
        taken = assignment.order.message.id
        await self.rig.runner.end(
            id, branch_status=status, taken_message=taken, check_result={"passed": True}
        )
        return assignment


def _applied(ids, task):
    if task.merge.revert:
        return [id for id in ids if id != task.id]
    return ids if task.id in ids else [*ids, task.id]
