"""What a test does on a forge, so that a scenario is written once for GitHub and Gitea.

Calls block, and return once the forge shows their effect. `by` is the user who acts. Each
repository has the same people, and ids are those that the client gives.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from shiftboss_scheduler.forges.contract import Outcome, Repository, Verdict

OWNER = "owner"  # Owns the repositories, and is the user whose token Shiftboss has.
WRITER = "writer"  # May push.
STRANGER = "stranger"  # May read, open issues, comment and review.


@dataclass(frozen=True)
class Posted:
    id: str
    author: str
    body: str


@dataclass(frozen=True)
class SeenPull:
    number: int
    title: str  # Without a prefix that marks a draft.
    body: str
    branch: str
    target: str
    head_commit: str
    is_open: bool
    is_draft: bool


class HostedRepository(Protocol):
    """A public repository whose branch `main` has one commit, with a README.md."""

    repository: Repository
    # For git to fetch from and push to, with no prompt.
    push_url: str

    def fork(self, organisation: str) -> "HostedRepository":
        """Fork into an organisation of OWNER's, which is made if it is new."""

    def commit(self, branch: str, files: dict[str, str]) -> str:
        """Commit on a branch, which starts from `main` if it is new. Return the commit."""

    def open_issue(self, title: str, body: str = "", *, by: str = OWNER) -> int: ...

    def edit_issue(
        self, number: int, *, title: str | None = None, body: str | None = None, by: str = OWNER
    ) -> None: ...

    def close(self, number: int) -> None:
        """Close an issue or a pull request."""

    def reopen(self, number: int, *, by: str = OWNER) -> None: ...

    def is_open(self, number: int) -> bool: ...

    def label(self, number: int, label: str, *, by: str = OWNER) -> None:
        """Put on a label, which is made if it is new. STRANGER has access only for that moment."""

    def unlabel(self, number: int, label: str, *, by: str = OWNER) -> None: ...

    def comment(self, number: int, body: str, *, by: str = OWNER) -> str: ...

    def edit_comment(self, id: str, body: str, *, by: str = OWNER) -> None: ...

    def comments(self, number: int) -> list[Posted]:
        """Return the conversation of an issue or a pull request, oldest first."""

    def pulls(self) -> list[SeenPull]:
        """Return all the pull requests, oldest first."""

    def review(
        self,
        number: int,
        verdict: Verdict | None,
        body: str = "",
        comments: Sequence[tuple[str, int, str]] = (),
        *,
        by: str = WRITER,
    ) -> str:
        """Review, with comments as (path, line, text). With no verdict, it stays pending."""

    def answers(self, number: int) -> list[Posted]:
        """Return OWNER's comments on a pull request, on its files and in its conversation."""

    def set_status(self, commit: str, name: str, outcome: Outcome, description: str = "") -> None:
        """Report a result of CI, as a commit status."""

    def merge(self, number: int, *, squash: bool = False) -> str:
        """Merge a pull request, and return the new commit of its target."""


class Site(Protocol):
    kind: str  # "github" or "gitea".
    address: str  # As in Repository.

    def token(self, login: str = OWNER) -> str: ...

    def new_repository(self) -> HostedRepository:
        """Make a repository of OWNER's, with a name of its own."""
