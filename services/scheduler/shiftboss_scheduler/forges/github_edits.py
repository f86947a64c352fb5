"""Who has edited a text on GitHub. Only the GraphQL API says."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from typing import Generic, TypeVar

from shiftboss_scheduler.forges import failures
from shiftboss_scheduler.forges.contract import Issue, Repository
from shiftboss_scheduler.forges.github_shapes import Text, User, login_of
from shiftboss_scheduler.forges.http import Api, Shape, Time

T = TypeVar("T")

UNKNOWN = ""  # An editor who cannot be named, and so is never trusted.
_MAX_REMEMBERED = 2000
_MAX_NODES = 100

# The text comes with its history in one answer, so that no edit can fall between the two.
_ISSUE_QUERY = """
query IssueEdits($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) {
    issue(number: $number) {
      title
      body
      time: lastEditedAt
      editor { login type: __typename }
      edits: userContentEdits(first: 100) {
        page: pageInfo { more: hasNextPage }
        nodes { time: editedAt editor { login type: __typename } }
      }
      renames: timelineItems(last: 100, itemTypes: [RENAMED_TITLE_EVENT]) {
        page: pageInfo { more: hasPreviousPage }
        nodes {
          ... on RenamedTitleEvent { time: createdAt editor: actor { login type: __typename } }
        }
      }
    }
  }
}"""
_COMMENTS_QUERY = """
query CommentEdits($ids: [ID!]!) {
  nodes(ids: $ids) { ... on Comment { body time: lastEditedAt editor { login type: __typename } } }
}"""


class _Edit(Shape):
    time: Time | None
    editor: User | None


class _Page(Shape):
    more: bool


class _History(Shape):
    page: _Page
    nodes: list[_Edit]


class _Comment(_Edit):
    body: str


class _Issue(_Comment):
    title: str
    edits: _History
    renames: _History


class _Repository(Shape):
    issue: _Issue | None


class _IssueData(Shape):
    repository: _Repository | None


class _CommentsData(Shape):
    nodes: list[_Comment | None]


class _Error(Shape):
    type: str = ""
    message: str


class _Answer(Shape, Generic[T]):
    data: T | None = None
    errors: tuple[_Error, ...] = ()


class Edits:
    """GraphQL has no conditional requests, so what it said of a text is remembered."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._known: dict[bytes, frozenset[str]] = {}

    async def of_issue(
        self, repository: Repository, issue: Issue, since: datetime
    ) -> frozenset[str]:
        """Return who has edited the title or body in `issue`, from that second on."""
        key = _key(issue.url, since.isoformat(), issue.title, issue.body)
        if key in self._known:
            return self._known[key]
        variables = {"owner": repository.owner, "name": repository.name, "number": issue.number}
        data = await self._ask(_ISSUE_QUERY, variables, _Answer[_IssueData])
        found = data.repository.issue if data.repository else None
        if not found or (found.title, found.body) != (issue.title, issue.body):
            return frozenset([UNKNOWN])
        editors = {login_of(found.editor)} if found.time and found.time >= since else set()
        for history in (found.edits, found.renames):
            later = [edit for edit in history.nodes if not edit.time or edit.time >= since]
            editors.update(login_of(edit.editor) for edit in later)
            if history.page.more and len(later) == len(history.nodes):
                editors.add(UNKNOWN)
        return self._remember(key, frozenset(editors))

    async def of_comments(self, texts: Sequence[Text]) -> dict[int, frozenset[str]]:
        """Return the last editor, if any, of each comment or review, by its id."""
        keys = {text.id: _key(text.node_id, text.body) for text in texts}
        editors = {id: self._known[key] for id, key in keys.items() if key in self._known}
        new = [text for text in texts if text.id not in editors]
        for start in range(0, len(new), _MAX_NODES):
            batch = new[start : start + _MAX_NODES]
            variables = {"ids": [text.node_id for text in batch]}
            data = await self._ask(_COMMENTS_QUERY, variables, _Answer[_CommentsData])
            if len(data.nodes) != len(batch):
                raise failures.nonsense(self._api.host, "a list of the wrong length")
            for text, found in zip(batch, data.nodes, strict=True):
                if not found or (found.time and found.body != text.body):
                    # To call it untrusted would lose a writer's comment, or our own, for good.
                    raise failures.down(self._api.host, "a comment changed while it was read")
                last = [login_of(found.editor)] if found.time else []
                editors[text.id] = self._remember(keys[text.id], frozenset(last))
        return editors

    def _remember(self, key: bytes, editors: frozenset[str]) -> frozenset[str]:
        self._known[key] = editors
        if len(self._known) > _MAX_REMEMBERED:
            del self._known[next(iter(self._known))]
        return editors

    async def _ask(self, query: str, variables: object, shape: type[_Answer[T]]) -> T:
        url = f"{self._api.url.removesuffix('/v3')}/graphql"
        answer = await self._api.query(
            url, shape, {"query": query, "variables": variables}, _is_limit
        )
        # GraphQL fails with status 200. What it did not find is null in the data.
        for error in answer.errors:
            if error.type in ("FORBIDDEN", "INSUFFICIENT_SCOPES"):
                raise failures.refusal(self._api.host, 403, "the history of edits may not be read")
            if error.type != "NOT_FOUND":
                raise failures.down(self._api.host, "a GraphQL query failed; try again later")
        if answer.data is None:
            raise failures.nonsense(self._api.host, "no data")
        return answer.data


def _is_limit(answer: _Answer[T]) -> bool:
    return any(error.type.startswith("RATE_LIMIT") for error in answer.errors)


def _key(*parts: str) -> bytes:
    return hashlib.sha256(ascii(parts).encode()).digest()
