"""Reads a pull request's reviews and CI. Only what people with write access wrote gets through."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from shiftboss.internal.runner.v1.repo_ops_pb2 import ForgeComparison
from shiftboss.scheduler.v1 import following_pb2
from shiftboss.scheduler.v1.following_pb2 import CiState, ForgeStatus
from shiftboss_common.contracts.following import COMMENTS_PER_ROUND
from shiftboss_common.text.plain import one_line
from shiftboss_scheduler.following import answers
from shiftboss_scheduler.forges import markers
from shiftboss_scheduler.forges.contract import Check, Forge, Outcome, Pull, Review, Verdict
from shiftboss_scheduler.store.following import Asked, Ledger

_MOST_NAMES = 10
_NAME_CHARACTERS = 80
_CI_STATES = {  # The first that any job has is that of the whole.
    Outcome.FAILED: following_pb2.CI_STATE_FAILED,
    Outcome.PENDING: following_pb2.CI_STATE_PENDING,
    Outcome.PASSED: following_pb2.CI_STATE_PASSED,
}


@dataclass(frozen=True)
class Remark:
    """A review's own text, or one of its comments on a file."""

    asked: Asked
    body: str
    path: str = ""
    line: int = 0
    diff_hunk: str = ""
    start_line: int = 0


@dataclass
class Feedback:
    """What no round has covered yet."""

    remarks: list[Remark]
    failures: list[Check]
    withheld: list[Check] = field(default_factory=list)  # Failures that the agent must not see.
    comparison: ForgeComparison = field(default_factory=ForgeComparison)


class Reader:
    """A pull request during one poll."""

    def __init__(self, forge: Forge, pull: Pull, checks: list[Check]) -> None:
        self.forge = forge
        self.pull = pull
        self.failed = [check for check in checks if check.outcome == Outcome.FAILED]
        self._outcomes = {check.outcome for check in checks}
        self._reviews: list[Review] = []
        self._writers: dict[str, bool] = {}
        self.unverified: list[str] = []  # The ids of reviews whose authors may have write access.

    @classmethod
    async def of(cls, forge: Forge, pull: Pull) -> Self:
        reader = cls(forge, pull, await forge.checks(pull.head_commit))
        reviews = await forge.reviews(pull.number)
        if not reviews:
            return reader
        own = await forge.own_login()
        reader._writers = {own: True, forge.repository.owner: True}
        reader._reviews = [one for one in reviews if await reader._can_write(one.author)]
        others = [r for r in reviews if r not in reader._reviews and r.verdict != Verdict.APPROVED]
        # GitHub tells who may push only to those who may.
        if others and not await forge.can_write(own):
            reader.unverified = [review.id for review in others]
        return reader

    @property
    def is_ci_running(self) -> bool:
        return Outcome.PENDING in self._outcomes

    def status(self) -> ForgeStatus:
        reviews = self._reviews
        verdicts = {one.author: one.verdict for one in reviews if one.verdict != Verdict.COMMENTED}
        return ForgeStatus(
            ci_state=self._ci_state(),
            failed_jobs=_names(check.name for check in self.failed),
            approvers=_names(n for n, given in verdicts.items() if given == Verdict.APPROVED),
            objectors=_names(n for n, given in verdicts.items() if given != Verdict.APPROVED),
            # GitHub wraps each reply, ours too, in a review with no text.
            commenters=_names(r.author for r in reviews if r.body and r.author not in verdicts),
            conflicts=bool(self.pull.conflicts),
            unverified_review_count=len(self.unverified),
        )

    async def feedback(self, ledger: Ledger, quiet_reviews: set[str]) -> Feedback:
        """Return what is new. A review with nothing new joins `quiet_reviews`, and is not read."""
        remarks: list[Remark] = []
        answered: set[str] | None = None
        for review in self._reviews:
            if review.id in quiet_reviews or len(remarks) >= COMMENTS_PER_ROUND:
                continue
            new = [r for r in await self._remarks(review) if r.asked.key not in ledger.comments]
            if new and answered is None:  # A restored backup's ledger lacks the later answers.
                answered = await answers.posted(self.forge, self.pull.number)
            if new := [remark for remark in new if remark.asked.key not in (answered or ())]:
                remarks += new
            else:
                quiet_reviews.add(review.id)
        failures = [check for check in self.failed if check.id not in ledger.failures]
        return Feedback(remarks[:COMMENTS_PER_ROUND], failures)

    async def _remarks(self, review: Review) -> list[Remark]:
        # A stranger can reply in a writer's thread, which Gitea makes a part of the review.
        on_files = [
            Remark(
                Asked(c.id, c.author, is_review=False),
                c.body,
                c.path,
                c.line,
                c.diff_hunk,
                c.start_line,
            )
            for c in await self.forge.review_comments(self.pull.number, review)
            if _is_a_persons(c.body) and await self._can_write(c.author)
        ]
        if _is_a_persons(review.body) and (on_files or review.verdict != Verdict.APPROVED):
            return [Remark(Asked(review.id, review.author, is_review=True), review.body), *on_files]
        return on_files

    async def _can_write(self, login: str) -> bool:
        if login not in self._writers:
            self._writers[login] = bool(login) and await self.forge.can_write(login)
        return self._writers[login]

    def _ci_state(self) -> CiState.ValueType:
        states = (state for outcome, state in _CI_STATES.items() if outcome in self._outcomes)
        return next(states, following_pb2.CI_STATE_NONE)


def _is_a_persons(body: str) -> bool:
    return bool(body.strip()) and not markers.keys_in(body)


def _names(names: Iterable[str]) -> list[str]:
    return [one_line(name, _NAME_CHARACTERS) for name in dict.fromkeys(names)][:_MOST_NAMES]
