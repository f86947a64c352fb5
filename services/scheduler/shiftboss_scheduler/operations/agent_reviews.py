"""Asks for a second agent's review of a finished task, or for a ranking of its attempts."""

from shiftboss.scheduler.v1.review_pb2 import RequestReviewRequest
from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_common.contracts.task_states import awaits_review
from shiftboss_scheduler.change import agent_reviews
from shiftboss_scheduler.change.idempotency import once
from shiftboss_scheduler.change.passes import described
from shiftboss_scheduler.dispatcher import Dispatcher
from shiftboss_scheduler.operations.reviews import Reviews
from shiftboss_scheduler.store import tasks
from shiftboss_scheduler.validate import task_fields
from shiftboss_scheduler.validate.preflight import Preflight


async def request_review(dispatcher: Dispatcher, request: RequestReviewRequest) -> Task:
    task_fields.check_reviewer(request.agent)
    task = await dispatcher.read(lambda tx: tasks.with_inputs(tx.db, tasks.get(tx.db, request.id)))
    if request.rank or awaits_review(task):  # Otherwise the change says what is wrong.
        await Preflight(dispatcher.fleet).reviewer(task, request.agent)
        # A person may have just committed to a branch.
        await Reviews(dispatcher).look_again(task.attempts.tasks if request.rank else [task.id])
    return await dispatcher.change_then(
        once(lambda tx: agent_reviews.on_request(tx, request)),
        lambda tx, _: described(tx, task.id),
    )
