"""Finished tasks in a real repository, and the calls that review and archive them."""

from shiftboss.scheduler.v1 import review_pb2, scheduler_pb2, task_pb2, work_pb2
from shiftboss.scheduler.v1.review_pb2_grpc import ReviewServiceStub
from tests.support.checks import eventually


class Reviewer:
    def __init__(self, stack, host):
        self.stack = stack
        self.reviews = ReviewServiceStub(host.link("scheduler").channel)

    async def done(self, command, **fields):
        """Return a shell task that has succeeded in a worktree."""
        task = await self.stack.run(command, checkout=work_pb2.CHECKOUT_WORKTREE, **fields)
        assert task.state == task_pb2.TASK_STATE_SUCCEEDED, task.end_reason
        return task

    async def diff(self, task, page_token="", **fields):
        request = review_pb2.GetDiffRequest(id=task.id, page_token=page_token, **fields)
        return await self.reviews.GetDiff(request)

    async def merge(self, task, **fields):
        return await self.reviews.MergeTask(review_pb2.MergeTaskRequest(id=task.id, **fields))

    async def merge_as_shown(self, task):
        return await self.merge(task, commit=(await self.diff(task)).commit)

    async def merge_all(self, *tasks, **options):
        """Queue tasks at once, and return them once each has landed or was refused."""
        ids = [task.id for task in tasks]
        await self.reviews.BatchMergeTasks(
            review_pb2.BatchMergeTasksRequest(ids=ids, options=options)
        )
        return [await self.out_of_queue(task) for task in tasks]

    async def out_of_queue(self, task):
        return await self.once(task, lambda now: now.merge.HasField("end_time"))

    async def revert(self, task):
        return await self.reviews.RevertTask(review_pb2.RevertTaskRequest(id=task.id))

    async def pr(self, task):
        return await self.reviews.OpenPullRequest(review_pb2.OpenPullRequestRequest(id=task.id))

    async def refresh(self):
        return list(
            (await self.reviews.RefreshReviews(review_pb2.RefreshReviewsRequest())).problems
        )

    async def archive(self, task):
        """Archive a task, and return it once its teardown has finished or failed again."""
        request = scheduler_pb2.ArchiveTaskRequest(id=task.id)
        failures = (await self.stack.scheduler.ArchiveTask(request)).teardown.failure_count
        return await self.once(
            task, lambda t: not t.HasField("teardown") or t.teardown.failure_count > failures
        )

    async def torn_down(self, task):
        return await self.once(
            task, lambda t: t.HasField("archive_time") and not t.HasField("teardown")
        )

    async def unarchive(self, task):
        request = scheduler_pb2.UnarchiveTaskRequest(id=task.id)
        return await self.stack.scheduler.UnarchiveTask(request)

    async def once(self, task, condition):
        async def probe():
            return condition(now := await self.stack.get(task)) and now

        return await eventually(probe)
