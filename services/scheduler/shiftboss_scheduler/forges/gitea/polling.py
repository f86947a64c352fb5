"""Keeps the list of a label's issues cheaply, although Gitea has no ETags."""

from collections.abc import Callable
from datetime import UTC, datetime

from shiftboss_scheduler.forges.gitea.shapes import PAGE, Issue
from shiftboss_scheduler.forges.http import Api

# `since` does not show that an issue or a label was deleted, or that a label was renamed.
_MOST_REUSES = 10


class LabelledIssues:
    """Reads the list again only if some issue has changed. An idle poll is one small request."""

    def __init__(self, api: Api, path: str, label: str, note: Callable[[Issue], None]) -> None:
        """`note` gets each issue that has changed, labelled or not."""
        self._api = api
        self._note = note
        self._path = path
        self._label = label
        self._issues: list[Issue] = []
        self._reuses_left = 0
        # By Gitea's clock, which counts seconds. The issues that changed in that second are kept,
        # so that another change in the same second shows as a difference.
        self._since = datetime(2000, 1, 1, tzinfo=UTC)
        self._latest: list[Issue] = []

    async def read(self) -> list[Issue]:
        since = self._since.isoformat()
        changed = await self._api.get(
            self._path, list[Issue], state="all", type="issues", since=since, limit=PAGE
        )
        for issue in changed:
            self._note(issue)
        if self._reuses_left and changed == self._latest and len(changed) < PAGE:
            self._reuses_left -= 1
            return self._issues
        # Gitea takes a comma for a separator, and ignores a label that it does not know.
        wanted = "" if "," in self._label else self._label
        found = await self._api.get_numbered(
            self._path, Issue, state="open", type="issues", labels=wanted, limit=PAGE
        )
        self._issues = [
            issue
            for _, issue in sorted({issue.number: issue for issue in found}.items())
            if any(label.name == self._label for label in issue.labels or ())
        ]
        self._since = max((issue.updated_at for issue in changed), default=self._since)
        self._latest = [issue for issue in changed if issue.updated_at == self._since]
        self._reuses_left = _MOST_REUSES
        return self._issues
