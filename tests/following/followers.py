"""Followed tasks of the scripted agent, which plays each line of a comment as a directive."""

import pytest

from shiftboss.scheduler.v1.review_pb2 import GetReviewRequest, OpenPullRequestRequest
from shiftboss_scheduler.forges.contract import Verdict
from shiftboss_scheduler.forges.remotes import parse_page
from tests.runner.repo_ops import Reviewer
from tests.runner.scripts import prompts
from tests.support.checks import eventually

slow = pytest.mark.slow
on_both = pytest.mark.parametrize("kind", ["github", pytest.param("gitea", marks=slow)])


def number(task):
    return parse_page(task.pull_request.url).number


def answering(*answers):
    """Return the directives that end a turn with these answers."""
    lines = (rf"\nAnswer {n}: {text}" for n, text in enumerate(answers, 1) if text)
    return f"say Done.{''.join(lines)}\nstop end_turn"


class Follower(Reviewer):
    def __init__(self, stack, host, forge, hosted):
        super().__init__(stack, host)
        self.stack, self.forge, self.hosted = stack, forge, hosted

    async def opened(self, prompt="edit code first", **fields):
        """Return a task once the forge has reported on its pull request."""
        task = await self.stack.submit(prompt, "scripted", **(fields or {"follow": True}))
        return await self.once(task, lambda now: now.forge_status.ci_state)

    def comment(self, task, *texts, **options):
        comments = [("code", 1, text) for text in texts]
        return self.hosted.review(number(task), Verdict.COMMENTED, "", comments, **options)

    async def follow(self, task):
        return await self.reviews.OpenPullRequest(OpenPullRequestRequest(id=task.id, follow=True))

    async def after_round(self, task, count=1):
        def is_over(now):
            return now.following.round_count == count and not now.following.round_state

        return await self.once(task, is_over)

    async def held(self, task, words):
        return await self.once(task, lambda now: words in now.following.hold)

    async def review_of(self, task):
        return await self.reviews.GetReview(GetReviewRequest(id=task.id))

    async def polled(self, task, times=3):
        """Return the task after several whole polls of the stand-in."""

        def count():
            return sum(str(one).endswith(f"/pulls/{number(task)}") for one in self.forge.requests)

        enough = count() + times + 1
        await eventually(lambda: count() >= enough)
        return await self.stack.get(task)

    def head(self, task):
        return next(p.head_commit for p in self.hosted.pulls() if p.number == number(task))

    def answers(self, task):
        return [posted.body for posted in self.hosted.answers(number(task))]

    def told(self, task):
        return prompts(self.stack, task)[1:]
