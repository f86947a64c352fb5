"""One repository on Gitea, as a `Forge`."""

import re
from dataclasses import replace
from datetime import datetime
from urllib.parse import quote, urljoin

from shiftboss_common.clock import Clock
from shiftboss_scheduler.forges import failures
from shiftboss_scheduler.forges.contract import (
    Check,
    Comment,
    ForgeError,
    Issue,
    Labelling,
    Outcome,
    Pull,
    Repository,
    Review,
    Verdict,
)
from shiftboss_scheduler.forges.gitea import shapes, writers
from shiftboss_scheduler.forges.gitea.labellings import Labellings
from shiftboss_scheduler.forges.gitea.polling import LabelledIssues
from shiftboss_scheduler.forges.gitea.shapes import API, PAGE
from shiftboss_scheduler.forges.http import MAX_PAGES, Api

_DRAFT = "WIP: "  # Gitea has no flag for a draft.
_LOG_CHARACTERS = 8000
_UNFORCED = '"is_force_push":false'  # In the JSON that is the body of a push's event.
_JOB_PAGE = re.compile(r"/actions/runs/[0-9]+/jobs/[0-9]+")
_VERDICTS = {
    "APPROVED": Verdict.APPROVED,
    "REQUEST_CHANGES": Verdict.CHANGES_REQUESTED,
    "COMMENT": Verdict.COMMENTED,
}
_OUTCOMES = dict.fromkeys(("success", "warning", "skipped"), Outcome.PASSED) | dict.fromkeys(
    ("failure", "error"), Outcome.FAILED
)


def connect(address: str, token: str, clock: Clock) -> Api:
    """Paths start at the forge's address, since an issue's history is outside its API."""
    return Api(address, token, clock)


class Gitea:
    def __init__(self, api: Api, repository: Repository) -> None:
        self.repository = repository
        self._api = api
        self._path = f"{API}/repos/{repository.owner}/{repository.name}"
        self._login = ""
        self._labellings = Labellings(api, repository, self.can_write)
        self._labelled: dict[str, LabelledIssues] = {}
        self._unmergeable: dict[int, tuple[str, str]] = {}  # The commits, by pull request.

    async def own_login(self) -> str:
        self._login = self._login or (await self._api.get(f"{API}/user", shapes.User)).login
        return self._login

    async def can_write(self, login: str) -> bool:
        return await writers.can_write(self._api, self.repository, login, await self.own_login())

    async def labelled_issues(self, label: str) -> list[Issue]:
        if label not in self._labelled:
            path, note = f"{self._path}/issues", self._labellings.note
            self._labelled[label] = LabelledIssues(self._api, path, label, note)
        return [self._issue(found) for found in await self._labelled[label].read()]

    async def issue(self, number: int) -> Issue:
        found = await self._api.get(f"{self._path}/issues/{number}", shapes.Issue)
        if found.pull_request:
            raise ForgeError(
                f"Number {number} of {self.repository.url} is a pull request; name an issue.",
                reason="FORGE_NOT_FOUND",
            )
        return self._issue(found)

    async def labelling(self, issue: Issue, label: str) -> Labelling | None:
        return await self._labellings.latest(issue, label)

    async def comments(self, number: int) -> list[Comment]:
        path = f"{self._path}/issues/{number}"
        try:
            found = await self._api.get(
                f"{path}/comments", list[shapes.Comment]
            )  # It has no pages.
        except ForgeError as error:
            if error.http_status == 500:  # Its answer for an issue that was deleted.
                await self._api.get(path, shapes.Issue)
            raise
        return [_comment(comment) for comment in found]

    async def add_comment(self, number: int, body: str) -> Comment:
        path = f"{self._path}/issues/{number}/comments"
        return _comment(await self._api.write("POST", path, shapes.Comment, {"body": body}))

    async def edit_comment(self, id: str, body: str) -> None:
        path = f"{self._path}/issues/comments/{int(id)}"
        await self._api.write("PATCH", path, shapes.Comment, {"body": body})

    async def pull(self, number: int) -> Pull:
        pull = self._pull(await self._api.get(f"{self._path}/pulls/{number}", shapes.Pull))
        return replace(pull, head_commit=await self._head(number)) if pull.merge_commit else pull

    async def _head(self, number: int) -> str:
        # The head that Gitea gives follows the branch even after the end. This ref does not.
        path = f"{self._path}/git/refs/pull/{number}/head"
        refs = await self._api.get(path, list[shapes.Reference])
        if len(refs) != 1:
            raise failures.nonsense(self._api.host, "no head for a pull request")
        return refs[0].object.sha

    async def find_pull(self, head: Repository, branch: str, commit: str = "") -> Pull | None:
        name, path = f"{head.owner}/{head.name}".lower(), f"{self._path}/pulls"
        for found in await self._api.get_numbered(path, shapes.Pull, state="open", limit=PAGE):
            source = found.head
            if source.ref == branch and source.repo and source.repo.full_name.lower() == name:
                return self._pull(found)
        if commit:  # Only the latest, since Gitea cannot filter by branch.
            query = {"state": "closed", "sort": "recentupdate", "limit": str(PAGE)}
            for found in await self._api.get(path, list[shapes.Pull], **query):
                if found.head.sha == commit:
                    return await self.pull(found.number)
        return None

    async def pulls_updated(self, since: datetime) -> list[Pull]:
        query = {"state": "all", "sort": "recentupdate", "limit": str(PAGE)}
        found = await self._api.get_leading(
            f"{self._path}/pulls", shapes.Pull, lambda pull: pull.updated_at >= since, **query
        )
        return [self._listed(pull) for pull in found]

    async def may_have_had(self, pull: Pull, commit: str, since: datetime) -> bool:
        path = f"{self._path}/compare/{await self._head(pull.number)}...{quote(commit, safe='')}"
        if not (await self._api.get(path, shapes.Comparison)).total_commits:
            return True
        # A push while it is closed leaves no event.
        return any(
            event.type == "reopen" or (event.type == "pull_push" and _UNFORCED not in event.body)
            for event in await self._labellings.timeline(pull.number)
            if event.created_at >= since
        )

    async def open_draft(
        self, head: Repository, branch: str, *, target: str, title: str, body: str
    ) -> Pull:
        source = branch if head == self.repository else f"{head.owner}:{branch}"
        fields = {"head": source, "base": target, "title": _DRAFT + title, "body": body}
        return self._pull(await self._api.write("POST", f"{self._path}/pulls", shapes.Pull, fields))

    async def reviews(self, number: int) -> list[Review]:
        path = f"{self._path}/pulls/{number}/reviews"
        return [
            Review(str(found.id), found.author, _VERDICTS[found.state], found.body)
            for found in await self._api.get_numbered(path, shapes.Review, limit=PAGE)
            if found.state in _VERDICTS and not found.dismissed
        ]

    async def review_comments(self, number: int, review: Review) -> list[Comment]:
        path = f"{self._path}/pulls/{number}/reviews/{int(review.id)}/comments"
        found = await self._api.get(path, list[shapes.Comment])
        return [_comment(comment) for comment in sorted(found, key=lambda comment: comment.id)]

    async def reply(self, number: int, comment: Comment, body: str) -> None:
        # Only a review can write in a thread, and that would also submit the user's pending one.
        link = f"{self.repository.url}/pulls/{number}#issuecomment-{int(comment.id)}"
        await self.add_comment(number, f"In reply to [this comment]({link}):\n\n{body}")

    async def replies(self, number: int) -> list[Comment]:
        return await self.comments(number)

    async def checks(self, commit: str) -> list[Check]:
        path = f"{self._path}/commits/{quote(commit, safe='')}/status"
        checks: dict[str, Check] = {}
        for page in range(1, MAX_PAGES + 1):
            found = await self._api.get(path, shapes.Statuses, page=page, limit=PAGE)
            if not found.statuses:
                return [checks[name] for name in sorted(checks)]
            checks |= {status.context: self._check(commit, status) for status in found.statuses}
        raise failures.too_long(self._api.host)

    async def log_end(self, check: Check) -> str:
        if not _JOB_PAGE.fullmatch(check.url.removeprefix(self.repository.url)):
            return ""
        try:
            path = await self._log_path(check)
            return await self._api.text_end(path, _LOG_CHARACTERS) if path else ""
        except ForgeError as error:
            if error.http_status in (303, 403, 404):
                return ""
            raise

    async def _log_path(self, check: Check) -> str:
        """A status links to a job's page, which does not have the id by which the API knows it."""
        actions, commit = f"{self._path}/actions", check.id.partition("-")[0]
        try:
            runs = await self._api.get(f"{actions}/runs", shapes.Runs, head_sha=commit, limit=PAGE)
        except ForgeError as error:
            if error.http_status not in (403, 404):
                raise
            # Only an owner may list runs. The page's own log takes no token, but may be public.
            return f"{check.url.removeprefix(self.repository.address)}/logs"
        for run in runs.workflow_runs or ():
            if check.url.startswith(f"{run.html_url}/"):
                found = await self._api.get(
                    f"{actions}/runs/{run.id}/jobs", shapes.Jobs, limit=PAGE
                )
                for job in found.jobs or ():
                    if job.html_url == check.url:
                        return f"{actions}/jobs/{job.id}/logs"
        return ""

    def _issue(self, found: shapes.Issue) -> Issue:
        return Issue(
            number=found.number,
            # Not Gitea's own link, which has its ROOT_URL, and so perhaps an address with no token.
            url=f"{self.repository.url}/issues/{found.number}",
            title=found.title,
            body=found.body,
            author=found.author,
            is_open=found.state == "open",
            labels=tuple(label.name for label in found.labels or ()),
            update_time=found.updated_at,
        )

    def _pull(self, found: shapes.Pull) -> Pull:
        return replace(self._listed(found), conflicts=self._conflicts(found))

    def _listed(self, found: shapes.Pull) -> Pull:
        return Pull(
            number=found.number,
            url=f"{self.repository.url}/pulls/{found.number}",
            target=found.base.ref,
            is_open=found.state == "open",
            head_commit=found.head.sha,
            merge_commit=(found.merge_commit_sha or found.head.sha) if found.merged else "",
            conflicts=None,
            author=found.author,
            create_time=found.created_at,
            source=found.head.repo.full_name if found.head.repo else "",
            branch=found.head.label,
            target_commit=found.base.sha,
        )

    def _conflicts(self, found: shapes.Pull) -> bool | None:
        """`mergeable` is also false for every draft, and while Gitea checks after a push."""
        before = self._unmergeable.pop(found.number, None)
        if found.mergeable or found.state != "open" or found.merge_base == found.base.sha:
            return False
        if found.draft:
            return None
        self._unmergeable[found.number] = commits = (found.base.sha, found.head.sha)
        return True if before == commits else None

    def _check(self, commit: str, status: shapes.Status) -> Check:
        url = status.target_url
        return Check(
            id=f"{commit}-{status.id}",  # Gitea numbers each commit's statuses from 1.
            name=status.context,
            outcome=_OUTCOMES.get(status.status, Outcome.PENDING),
            description=status.description,
            url=urljoin(self.repository.address, url) if url.startswith("/") else url,
        )


def _comment(found: shapes.Comment) -> Comment:
    return Comment(
        id=str(found.id),
        author=found.author,
        body=found.body,
        create_time=found.created_at,
        path=found.path,
        line=found.position,
        diff_hunk=found.diff_hunk,
    )
