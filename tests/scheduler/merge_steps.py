"""Steps that the tests of the merge queue share."""

from shiftboss.scheduler.v1 import merge_pb2
from shiftboss.scheduler.v1 import review_pb2 as pb
from shiftboss_common.contracts.task_states import in_merge_queue


async def enqueue(rig, *ids, validate_only=False, commits=None, only_ready=False, **options):
    request = pb.BatchMergeTasksRequest(
        ids=ids,
        options=options,
        validate_only=validate_only,
        commits=commits,
        only_ready=only_ready,
    )
    return list((await rig.reviews.BatchMergeTasks(request)).outcomes)


async def left(rig, *ids):
    """Return the tasks' entries, once all have left the queue."""
    return [(await rig.once(id, lambda task: not in_merge_queue(task))).merge for id in ids]


async def in_state(rig, id, state):
    wanted = merge_pb2.MergeState.Value(f"MERGE_STATE_{state}")
    return await rig.once(id, lambda task: task.merge.state == wanted)


def merge(rig, id, **fields):
    return rig.reviews.MergeTask(pb.MergeTaskRequest(id=id, **fields))


async def listed(rig, **fields):
    return list((await rig.reviews.ListMerges(pb.ListMergesRequest(**fields))).tasks)


async def reviews(rig):
    return list((await rig.reviews.ListReviews(pb.ListReviewsRequest())).reviews)


async def ready(rig):
    return [review.task.id for review in await reviews(rig) if review.ready]
