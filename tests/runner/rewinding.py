"""Helpers that give the scripted agent several turns, and rewind them."""

from pathlib import Path

from shiftboss.scheduler.v1.review_pb2 import (
    GetReviewRequest,
    ListTurnsRequest,
    RewindTaskRequest,
)
from shiftboss.scheduler.v1.task_pb2 import TASK_STATE_SUCCEEDED
from tests.runner.scripts import begin
from tests.support.repositories import git


async def after_turns(stack, prompt, *messages, **fields):
    """Return a task that has had each message after it had succeeded."""
    task = await stack.ended(await begin(stack, prompt, **fields))
    for message in messages:
        assert task.state == TASK_STATE_SUCCEEDED, task.end_reason
        task = await answered(stack, task, message)
    return task


async def answered(stack, task, message):
    await stack.send(task, message)
    return await stack.ended(task)


async def in_one_run(stack, first, *messages, **fields):
    """Return a task whose messages waited, so that nothing was committed between its turns."""
    wait = "run until test -e go.local; do sleep 0.02; done"
    task = await stack.running(await begin(stack, wait, *first, **fields))
    for message in messages:
        await stack.send(task, message)
    Path(task.worktree, "go.local").touch()
    task = await stack.ended(task)
    assert (task.state, task.run_count) == (TASK_STATE_SUCCEEDED, 1), task.end_reason
    return task


async def rewind(reviewer, task, turn=0, **fields):
    return await reviewer.reviews.RewindTask(RewindTaskRequest(id=task.id, turn=turn, **fields))


async def rewound(reviewer, task, turn=0):
    await rewind(reviewer, task, turn)
    return await reviewer.stack.get(task)


async def turns(reviewer, task):
    return (await reviewer.reviews.ListTurns(ListTurnsRequest(task=task.id))).turns


async def review(reviewer, task):
    return await reviewer.reviews.GetReview(GetReviewRequest(id=task.id))


def changed(repo, task):
    assert git(repo, "rev-parse", task.branch) == task.changes.head_commit
    span = task.changes.start_commit, task.changes.head_commit
    return git(repo, "diff", "--name-only", *span).split()
