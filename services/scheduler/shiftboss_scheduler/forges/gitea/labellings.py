"""Finds who labelled an issue, and whether its text is still what they saw.

An edit of the title is an event of the timeline. An edit of the body is not: the API shows only
that `updated_at` has moved, as it does for a comment, with which an author could cover the edit.
"""

import contextlib
import re
from collections.abc import Awaitable, Callable
from datetime import datetime

from shiftboss_scheduler.forges.contract import ForgeError, Issue, Labelling, Repository
from shiftboss_scheduler.forges.gitea import shapes
from shiftboss_scheduler.forges.gitea.shapes import API, PAGE, Event
from shiftboss_scheduler.forges.http import Api

_ADDED = "1"
_TIME = re.compile(r' datetime="([^"]+)"')  # A user's name is escaped, so it cannot match.
# The releases that are known to record edits through the API in the history too.
_FULL_HISTORY = re.compile(r"1\.(2[5-9]|[3-9][0-9])\.")
_MOST_REMEMBERED = 1000


class Labellings:
    def __init__(
        self, api: Api, repository: Repository, can_write: Callable[[str], Awaitable[bool]]
    ) -> None:
        self._api = api
        self._name = f"{repository.owner}/{repository.name}"
        self._can_write = can_write
        # The hash of the body at each labelling, for when a comment has since moved `updated_at`.
        self._bodies: dict[int, int] = {}
        # By issue: the hash of the body that was last read, and `updated_at` at its first reading.
        self._read: dict[int, tuple[int, datetime]] = {}

    def note(self, issue: shapes.Issue) -> None:
        """Remember a body as it was read, to compare it with the one that is labelled later."""
        now = hash(issue.body), issue.updated_at
        known = self._read.pop(issue.number, now)
        self._read[issue.number] = known if known[0] == now[0] else now
        if len(self._read) > _MOST_REMEMBERED:
            del self._read[next(iter(self._read))]

    async def latest(self, issue: Issue, label: str) -> Labelling | None:
        events = await self.timeline(issue.number)
        of_label = [e for e in events if e.type == "label" and e.label and e.label.name == label]
        if not of_label or (event := of_label[-1]).body != _ADDED:
            return None
        renamers = {e.author for e in events if e.type == "change_title" and e.id > event.id}
        stands = all([await self._can_write(login) for login in renamers])
        stands = stands and await self._body_stands(issue, event)
        reopeners = (e.author for e in reversed(events) if e.type == "reopen" and e.id > event.id)
        return Labelling(
            str(event.id), event.author, event.created_at, stands, next(reopeners, None)
        )

    async def timeline(self, number: int) -> list[Event]:
        # Gitea drops references from private repositories after it has cut a page, so anyone can
        # make an empty page that hides the rest. Without `page`, it gives the whole timeline.
        path = f"{API}/repos/{self._name}/issues/{number}/timeline"
        paged = await self._api.get_numbered(path, Event, limit=PAGE)
        whole = await self._api.get(path, shapes.Timeline)
        by_id = {event.id: event for event in (*paged, *(whole.root or ()))}
        return [by_id[id] for id in sorted(by_id)]

    async def _body_stands(self, issue: Issue, labelled: Event) -> bool:
        # The caller may have read the issue before this labelling.
        if not await self._current(issue):
            return False
        if await self._can_write(issue.author) or self._bodies.get(labelled.id) == hash(issue.body):
            return True
        edit_times = await self._edit_times(issue.number)
        if any(time >= labelled.created_at for time in edit_times or ()):
            return False
        if not (now := await self._current(issue)):
            return False
        # A label's time is a whole second, so only an earlier reading rules out a quick edit.
        _, first_read = self._read[issue.number]
        untouched = first_read < labelled.created_at and now.updated_at <= labelled.created_at
        if not (untouched or (edit_times is not None and await self._has_full_history())):
            return False
        self._bodies[labelled.id] = hash(issue.body)
        if len(self._bodies) > _MOST_REMEMBERED:
            del self._bodies[next(iter(self._bodies))]
        return True

    async def _current(self, issue: Issue) -> shapes.Issue | None:
        """Return the issue as it is now, unless its text differs."""
        now = await self._api.get(f"{API}/repos/{self._name}/issues/{issue.number}", shapes.Issue)
        self.note(now)
        return now if (now.title, now.body) == (issue.title, issue.body) else None

    async def _edit_times(self, number: int) -> list[datetime] | None:
        """Return when the body was edited, or None if Gitea does not say.

        Only its pages have this, and they take no token, so the repository must be public. A
        revision that its author has deleted is still listed.
        """
        path = f"/{self._name}/issues/{number}/content-history/list"
        try:
            history = await self._api.get(path, shapes.History, comment_id=0)
        except ForgeError as error:
            if error.http_status in (303, 401, 403, 404):
                return None
            raise
        # The oldest revision is the text with which the issue was opened.
        found = [_TIME.findall(revision.name) for revision in (history.results or [])[:-1]]
        with contextlib.suppress(ValueError):
            times = [datetime.fromisoformat(time) for [time] in found]
            return times if all(time.tzinfo for time in times) else None
        return None

    async def _has_full_history(self) -> bool:
        found = await self._api.get(f"{API}/version", shapes.Version)
        return bool(_FULL_HISTORY.match(found.version))
