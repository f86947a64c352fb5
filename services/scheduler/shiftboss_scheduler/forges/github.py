"""A repository on github.com, on GitHub Enterprise Cloud (ghe.com) or on Enterprise Server."""

import re
from collections.abc import Sequence
from datetime import datetime
from urllib.parse import quote, urlsplit

from shiftboss_common.clock import Clock
from shiftboss_scheduler.forges import failures, github_checks
from shiftboss_scheduler.forges import github_shapes as shapes
from shiftboss_scheduler.forges.contract import (
    Check,
    Comment,
    ForgeError,
    Issue,
    Labelling,
    Pull,
    Repository,
    Review,
    Verdict,
)
from shiftboss_scheduler.forges.github_edits import Edits
from shiftboss_scheduler.forges.github_shapes import login_of
from shiftboss_scheduler.forges.http import Api

_HEADERS = {"accept": "application/vnd.github+json", "x-github-api-version": "2022-11-28"}


def connect(address: str, token: str, clock: Clock) -> Api:
    host = urlsplit(address).hostname or ""
    if host == "github.com" or host.endswith(".ghe.com"):
        # GitHub asks for a second between writes. Enterprise Server has no limits by default.
        return Api(f"https://api.{host}", token, clock, headers=_HEADERS, write_gap_seconds=1)
    return Api(f"{address}/api/v3", token, clock, headers=_HEADERS)


class GitHub:
    """See Forge. Keep it between polls: it remembers who edited what."""

    def __init__(self, api: Api, repository: Repository) -> None:
        self.repository = repository
        self._api = api
        self._root = _path(repository)
        self._edits = Edits(api)

    async def own_login(self) -> str:
        return login_of(await self._api.get("/user", shapes.User))

    async def can_write(self, login: str) -> bool:
        # This leaves out bots, which pass on whatever a stranger gives them.
        if not re.fullmatch(r"[\w-]{1,100}", login, re.ASCII):
            return False
        path = f"{self._root}/collaborators/{login}/permission"
        try:
            found = await self._api.get(path, shapes.Permission)
        except ForgeError as error:
            if error.reason in ("FORGE_NOT_FOUND", "FORGE_REFUSED"):
                return False
            raise
        return found.permission in ("admin", "write")  # "maintain" is given as "write".

    async def labelled_issues(self, label: str) -> list[Issue]:
        # The filter ignores case, and splits a name at its commas.
        query = {} if "," in label else {"labels": label}
        found = await self._api.get_linked(
            f"{self._root}/issues", shapes.Issue, key="", per_page=100, direction="asc", **query
        )
        issues = [_issue(entry) for entry in found if not entry.pull_request]
        return [issue for issue in issues if issue.is_open and label in issue.labels]

    async def issue(self, number: int) -> Issue:
        found = await self._api.get(f"{self._root}/issues/{number}", shapes.Issue)
        name = f"{self.repository.url}/issues/{number}"
        if found.pull_request:
            message = f"{name} is a pull request. Give an issue's number."
            raise ForgeError(message, reason="FORGE_NOT_FOUND")
        # A redirect leads to this repository's new name, or to the issue's new repository.
        if found.repository_url != self._api.url + self._root:
            ours = await self._api.get(self._root, shapes.Repository)
            if found.repository_url != ours.url:
                raise ForgeError(f"{name} has moved to {found.html_url}.", reason="FORGE_NOT_FOUND")
        if found.number != number:
            raise ForgeError(f"{name} has moved to {found.html_url}.", reason="FORGE_NOT_FOUND")
        return _issue(found)

    async def labelling(self, issue: Issue, label: str) -> Labelling | None:
        path = f"{self._root}/issues/{issue.number}/events"
        events = await self._api.get_linked(path, shapes.Event)
        last = reopener = None
        for event in sorted(events, key=lambda event: (event.created_at, event.id)):
            if event.label and event.label.name == label:
                last, reopener = event, None
            elif event.event == "reopened":
                reopener = login_of(event.actor)
        if not last or last.event != "labeled":
            return None
        editors = await self._edits.of_issue(self.repository, issue, last.created_at)
        stands = all([await self.can_write(editor) for editor in editors])
        return Labelling(str(last.id), login_of(last.actor), last.created_at, stands, reopener)

    async def comments(self, number: int) -> list[Comment]:
        path = f"{self._root}/issues/{number}/comments"
        return await self._attributed(await self._api.get_linked(path, shapes.Comment))

    async def add_comment(self, number: int, body: str) -> Comment:
        path = f"{self._root}/issues/{number}/comments"
        made = await self._api.write("POST", path, shapes.Comment, {"body": body})
        return _comment(made, login_of(made.user))

    async def edit_comment(self, id: str, body: str) -> None:
        path = f"{self._root}/issues/comments/{quote(id, safe='')}"
        await self._api.write("PATCH", path, shapes.Comment, {"body": body})

    async def pull(self, number: int) -> Pull:
        found = await self._api.get(f"{self._root}/pulls/{number}", shapes.Pull)
        if found.number != number:
            raise failures.nonsense(self._api.host, "another pull request")
        return _pull(found)

    async def find_pull(self, head: Repository, branch: str, commit: str = "") -> Pull | None:
        source = await self._api.get(_path(head), shapes.Repository)
        name, state = f"{source.owner.login}:{branch}", "all" if commit else "open"
        found = await self._api.get_linked(
            f"{self._root}/pulls", shapes.Pull, head=name, state=state
        )
        # An organisation can own both a repository and its fork, which the filter confuses.
        ours = [
            _pull(pull)
            for pull in found
            if pull.head.repo and (pull.head.repo.id, pull.head.ref) == (source.id, branch)
        ]
        if opened := next((pull for pull in ours if pull.is_open), None):
            return opened
        ended = next((pull for pull in ours if pull.head_commit == commit), None)
        return await self.pull(ended.number) if ended else None  # A list does not tell of a merge.

    async def pulls_updated(self, since: datetime) -> list[Pull]:
        query = {"state": "all", "sort": "updated", "direction": "desc", "per_page": "100"}
        found = await self._api.get_leading(
            f"{self._root}/pulls", shapes.Pull, lambda pull: pull.updated_at >= since, **query
        )
        return [_pull(pull) for pull in found]

    async def may_have_had(self, pull: Pull, commit: str, since: datetime) -> bool:
        path = f"{self._root}/compare/{pull.head_commit}...{quote(commit, safe='')}"
        if not (await self._api.get(path, shapes.Comparison, per_page=1)).total_commits:
            return True
        # Only those who may push can move a branch here, as the bots that update dependencies do.
        if pull.source == str((await self._api.get(self._root, shapes.Repository)).id):
            return False
        path = f"{self._root}/issues/{pull.number}/events"
        events = await self._api.get_linked(path, shapes.Event)
        return any(e.event == "head_ref_force_pushed" and e.created_at >= since for e in events)

    async def open_draft(
        self, head: Repository, branch: str, *, target: str, title: str, body: str
    ) -> Pull:
        fields: dict[str, object] = {"title": title, "body": body, "base": target, "head": branch}
        if head != self.repository:
            source = await self._api.get(_path(head), shapes.Repository)
            fields |= {"head": f"{source.owner.login}:{branch}", "head_repo": source.full_name}
            if source.owner.type == "Organization":
                # The default is true, which GitHub allows only for a person's fork.
                fields["maintainer_can_modify"] = False
        path = f"{self._root}/pulls"
        try:
            return _pull(await self._api.write("POST", path, shapes.Pull, fields | {"draft": True}))
        except ForgeError as error:
            if error.http_status != 422 or "Draft pull requests are not" not in str(error):
                raise
        # Some plans have no drafts in private repositories.
        return _pull(await self._api.write("POST", path, shapes.Pull, fields))

    async def reviews(self, number: int) -> list[Review]:
        found = await self._api.get_linked(f"{self._root}/pulls/{number}/reviews", shapes.Review)
        submitted = [review for review in found if review.state in Verdict.__members__]
        authors = await self._untrusted_editors([review for review in submitted if review.body])
        return [
            Review(str(r.id), authors.get(r.id, login_of(r.user)), Verdict[r.state], r.body)
            for r in submitted
        ]

    async def review_comments(self, number: int, review: Review) -> list[Comment]:
        found = await self._file_comments(number)
        return await self._attributed(
            [comment for comment in found if str(comment.pull_request_review_id) == review.id]
        )

    async def reply(self, number: int, comment: Comment, body: str) -> None:
        for found in await self._file_comments(number):
            if str(found.id) == comment.id:
                first = found.in_reply_to_id or found.id  # A reply cannot be replied to.
                path = f"{self._root}/pulls/{number}/comments/{first}/replies"
                await self._api.write("POST", path, shapes.FileComment, {"body": body})
                return

    async def replies(self, number: int) -> list[Comment]:
        found = await self._file_comments(number)
        return await self._attributed([comment for comment in found if comment.in_reply_to_id])

    async def checks(self, commit: str) -> list[Check]:
        return await github_checks.checks(self._api, self._root, commit, self._is_own)

    async def log_end(self, check: Check) -> str:
        return await github_checks.log_end(self._api, self._root, check)

    async def _is_own(self, run: shapes.WorkflowRun) -> bool:
        """Anyone can start a run on our pull request, with a review that its log shows."""
        if run.actor and run.actor.type == "Bot":  # Such as one that keeps branches up to date.
            return run.event in ("push", "pull_request")
        actor = login_of(run.actor)
        return actor == await self.own_login() or await self.can_write(actor)

    async def _file_comments(self, number: int) -> list[shapes.FileComment]:
        # One list serves all the reviews, and a review's own list has no line numbers.
        path = f"{self._root}/pulls/{number}/comments"
        return await self._api.get_linked(path, shapes.FileComment)

    async def _attributed(self, found: Sequence[shapes.Comment]) -> list[Comment]:
        authors = await self._untrusted_editors([c for c in found if c.updated_at != c.created_at])
        return [_comment(c, authors.get(c.id, login_of(c.user))) for c in found]

    async def _untrusted_editors(self, texts: Sequence[shapes.Text]) -> dict[int, str]:
        """Return, by id, the editors of writers' texts who may not push, such as bots."""
        # Strangers' texts are not trusted anyway, and their edits must not hold up the list.
        writers = {name for name in {login_of(t.user) for t in texts} if await self.can_write(name)}
        texts = [text for text in texts if login_of(text.user) in writers]
        editors = await self._edits.of_comments(texts)
        return {
            text.id: editor
            for text in texts
            for editor in editors[text.id]
            if editor not in writers and not await self.can_write(editor)
        }


def _path(repository: Repository) -> str:
    return f"/repos/{quote(repository.owner, safe='')}/{quote(repository.name, safe='')}"


def _issue(found: shapes.Issue) -> Issue:
    return Issue(
        number=found.number,
        url=found.html_url,
        title=found.title,
        body=found.body or "",
        author=login_of(found.user),
        is_open=found.state == "open",
        labels=[label.name for label in found.labels],
        update_time=found.updated_at,
    )


def _comment(found: shapes.Comment, author: str) -> Comment:
    common = (str(found.id), author, found.body, found.created_at)
    if not isinstance(found, shapes.FileComment):
        return Comment(*common)
    # A line on the left is one that the pull request removes, so the branch has no such line.
    line = 0 if found.side == "LEFT" else found.line or found.original_line or 0
    start = found.start_line if found.line else found.original_start_line
    start_line = start if start and start < line and found.start_side != "LEFT" else 0
    return Comment(*common, found.path, line, found.diff_hunk, start_line)


def _pull(found: shapes.Pull) -> Pull:
    return Pull(
        number=found.number,
        url=found.html_url,
        target=found.base.ref,
        is_open=found.state == "open",
        head_commit=found.head.sha,
        # Before the merge, this field names a trial merge.
        merge_commit=found.merge_commit_sha or "" if found.merged_at else "",
        conflicts=None if found.mergeable is None else not found.mergeable,
        author=login_of(found.user),
        create_time=found.created_at,
        source=str(found.head.repo.id) if found.head.repo else "",
        branch=found.head.ref,
    )
