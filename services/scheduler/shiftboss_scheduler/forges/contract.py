"""What Shiftboss needs of a forge, whether it is GitHub, Gitea or Forgejo.

All text from a forge is untrusted. A client checks each answer's shape, and raises ForgeError
rather than return a part of a list.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import Protocol

from shiftboss_common.errors import FailedPrecondition


class ForgeError(FailedPrecondition):
    """A call failed. The message names the cause and the way out, and never the token."""

    def __init__(
        self, message: str, *, reason: str, retry_time: datetime | None = None, http_status: int = 0
    ) -> None:
        """`reason` is FORGE_DOWN, FORGE_LIMITED, FORGE_TOKEN, FORGE_NOT_FOUND or FORGE_REFUSED."""
        super().__init__(message, reason=reason)
        self.retry_time = retry_time  # When a rate limit ends.
        self.http_status = http_status  # Of a refusal.


@dataclass(frozen=True)
class Repository:
    address: str  # Of the forge's pages, such as "https://github.com", with no final slash.
    owner: str
    name: str

    @property
    def url(self) -> str:
        return f"{self.address}/{self.owner}/{self.name}"


@dataclass(frozen=True)
class Issue:
    number: int
    url: str
    title: str
    body: str
    author: str
    is_open: bool
    labels: Sequence[str]
    update_time: datetime


@dataclass(frozen=True)
class Labelling:
    """The latest time that a label was put on an issue."""

    id: str
    actor: str
    time: datetime
    # Whether the title and body are known to be as they were then, or edited only by writers.
    text_stands: bool
    reopener: str | None = None  # Who last reopened the issue, if anyone has since.


@dataclass(frozen=True)
class Comment:
    id: str
    author: str  # Or whoever edited it last, if that is someone else who may not push.
    body: str
    create_time: datetime
    # For a comment on a pull request's file. The line is 0 if it is unknown.
    path: str = ""
    line: int = 0
    diff_hunk: str = ""
    start_line: int = 0  # If it is on several lines, which end with `line`.


@dataclass(frozen=True)
class Pull:
    number: int
    url: str
    target: str
    is_open: bool
    head_commit: str
    merge_commit: str  # Empty unless it is merged.
    conflicts: bool | None  # None while the forge is working that out.
    author: str
    create_time: datetime
    source: str  # Identifies the repository of its branch. Empty if that is deleted.
    branch: str
    target_commit: str = ""  # The target's tip, if the forge reports its present one.


class Verdict(Enum):
    APPROVED = auto()
    CHANGES_REQUESTED = auto()
    COMMENTED = auto()


@dataclass(frozen=True)
class Review:
    """A review that was submitted, and not dismissed."""

    id: str
    author: str
    verdict: Verdict
    body: str


class Outcome(Enum):
    PENDING = auto()
    PASSED = auto()
    FAILED = auto()
    CANCELLED = auto()  # It ended with no verdict on the code.


@dataclass(frozen=True)
class Check:
    """The latest result of one of CI's jobs or statuses on a commit."""

    id: str  # Differs for each run of the job.
    name: str
    outcome: Outcome
    description: str
    url: str


class Forge(Protocol):
    """One repository on a forge, as the user. Polling an unchanged one should cost little."""

    repository: Repository

    async def own_login(self) -> str: ...

    async def can_write(self, login: str) -> bool:
        """Return whether someone may push. It is False if the forge will not say.

        A failure that may pass, such as a rate limit, is raised: it is no answer.
        """

    async def labelled_issues(self, label: str) -> list[Issue]:
        """Return the open issues that have exactly this label, without pull requests.

        A list can shift between its pages, so ask `issue` before acting on one that is missing.
        """

    async def issue(self, number: int) -> Issue:
        """FORGE_NOT_FOUND if it is deleted, in another repository, or a pull request."""

    async def labelling(self, issue: Issue, label: str) -> Labelling | None:
        """`text_stands` is about the title and body in `issue`."""

    async def comments(self, number: int) -> list[Comment]:
        """Return the comments on an issue or a pull request's conversation, oldest first."""

    async def add_comment(self, number: int, body: str) -> Comment: ...

    async def edit_comment(self, id: str, body: str) -> None: ...

    async def pull(self, number: int) -> Pull: ...

    async def find_pull(self, head: Repository, branch: str, commit: str = "") -> Pull | None:
        """Return the open pull request from a branch of this repository, or of a fork.

        If there is none, return a merged or closed one whose head is `commit`.
        """

    async def pulls_updated(self, since: datetime) -> list[Pull]:
        """Return the pull requests, open or not, that have changed since a time."""

    async def may_have_had(self, pull: Pull, commit: str, since: datetime) -> bool:
        """Return whether it contains a commit, or may have dropped commits since a time."""

    async def open_draft(
        self, head: Repository, branch: str, *, target: str, title: str, body: str
    ) -> Pull: ...

    async def reviews(self, number: int) -> list[Review]: ...

    async def review_comments(self, number: int, review: Review) -> list[Comment]: ...

    async def reply(self, number: int, comment: Comment, body: str) -> None:
        """Answer a review's comment, in its thread if the forge can, unless it is deleted."""

    async def replies(self, number: int) -> list[Comment]:
        """Return all the comments that `reply` may have made, so that a repeat can be avoided."""

    async def checks(self, commit: str) -> list[Check]:
        """Leave out the failures that strangers are known to have started."""

    async def log_end(self, check: Check) -> str:
        """Return the last 8,000 characters of a job's log, or "" if the forge gives none."""
