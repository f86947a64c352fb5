"""The stand-in's REST operations. Each gives the fields that matter, and no others."""

from dataclasses import dataclass, field
from urllib.parse import urlencode

from tests.support.forges.github.repository import TRIAGER, GitHubRepository, Pull
from tests.support.forges.site import OWNER, STRANGER, WRITER
from tests.support.repositories import git

_PEOPLE = (OWNER, WRITER, STRANGER, TRIAGER)
_LEGACY_ROLES = {"maintain": "write", "triage": "read"}
_MAX_BODY_CHARACTERS = 65536


class Refusal(Exception):
    """Any answer but a success."""

    def __init__(self, status, message, headers=None, **fields):
        self.status, self.headers = status, headers or {}
        self.fields = {"message": message, **fields}


def invalid(**error):
    return Refusal(422, "Validation Failed", errors=[{"code": "custom", **error}])


@dataclass
class Call:
    site: object
    login: str
    repo: GitHubRepository | None
    rest: str  # The path after the repository's name.
    query: dict
    body: object
    headers: dict = field(default_factory=dict)  # Of the reply.

    def url(self, repo=None):
        """Return the form of address that GitHub gives in links and redirects."""
        return f"{self.site.api}/repositories/{(repo or self.repo).id}"

    def page(self, entries):
        size = min(int(self.query.get("per_page", 30)), self.site.largest_page)
        number = int(self.query.get("page", 1))
        if len(entries) > number * size:
            query = urlencode({**self.query, "page": number + 1})
            self.headers["link"] = f'<{self.url()}{self.rest}?{query}>; rel="next"'
        return entries[(number - 1) * size : number * size]

    def issue(self, number):
        if number in self.repo.issues:
            return self.repo.issues[number]
        if number not in self.repo.moved:
            raise Refusal(404, "Not Found")
        if not self.repo.moved[number]:
            raise Refusal(410, "This issue was deleted")
        repo, new = self.repo.moved[number]
        location = self.url(repo) + self.rest.replace(str(number), str(new), 1)
        raise moved(location, is_write=self.body is not None)

    def pull(self, number):
        if not isinstance(self.repo.issues.get(number), Pull):
            raise Refusal(404, "Not Found")
        return self.repo.pull(number)

    def text(self):
        if len(body := self.body.get("body", "")) > _MAX_BODY_CHARACTERS:
            raise invalid(field="body", message="Body is too long (maximum is 65536 characters)")
        return body


def moved(location, *, is_write):
    return Refusal(307 if is_write else 301, "Moved Permanently", {"location": location})


def _user(login):
    if login is None:
        return None
    kind = "User" if login in _PEOPLE else "Bot" if login.endswith("[bot]") else "Organization"
    return {"login": login, "type": kind}


def _repository(repo):
    owner, name = repo.repository.owner, repo.repository.name
    return {"id": repo.id, "name": name, "full_name": f"{owner}/{name}", "owner": _user(owner)} | {
        "url": f"{repo.site.api}/repos/{owner}/{name}",
        "html_url": repo.repository.url,
    }


def _text(text):
    return {"id": text.id, "node_id": f"N{text.id}", "user": _user(text.author), "body": text.body}


def _dated(text):
    return _text(text) | {"created_at": text.created, "updated_at": text.updated}


def _numbered(repo, issue):
    kind = "pull" if isinstance(issue, Pull) else "issues"
    return _dated(issue) | {
        "number": issue.number,
        "html_url": f"{repo.repository.url}/{kind}/{issue.number}",
        "title": issue.title,
        "body": issue.body or None,
        "state": "open" if issue.is_open else "closed",
        "labels": [{"name": name} for name in issue.labels],
    }


def _issue(repo, issue):
    marker = {"pull_request": {}} if isinstance(issue, Pull) else {}
    return _numbered(repo, issue) | {"repository_url": _repository(repo)["url"]} | marker


def _pull(repo, pull):
    return _numbered(repo, pull) | {
        "draft": pull.is_draft,
        "base": {"ref": pull.target, "repo": _repository(repo)},
        "head": {"ref": pull.branch, "sha": pull.head, "repo": _repository(pull.source)},
        "merged_at": pull.updated if pull.merge_commit else None,
        "merge_commit_sha": pull.merge_commit or (pull.trial and pull.trial[1]) or None,
    }


def _file_comment(repo, pull, comment):
    fields = _dated(comment) | {
        "pull_request_review_id": comment.review.id,
        "path": comment.path,
        "side": comment.side,
        "diff_hunk": comment.hunk,
        "original_line": comment.line,
    }
    if comment.start_line:
        fields |= {"original_start_line": comment.start_line, "start_side": comment.side}
    if comment.parent:
        fields["in_reply_to_id"] = comment.parent
    # GitHub gives an outdated comment a line of null, which its description forbids.
    if comment.commit == pull.head or not git(
        repo.path, "diff", "--name-only", comment.commit, pull.head, "--", comment.path
    ):
        fields["line"] = comment.line
        if comment.start_line:
            fields["start_line"] = comment.start_line
    return fields


def _of_commit(entries, commit):
    return [fields for at, fields in entries if at == commit]


def own_user(call):
    return _user(call.login)


def get_repository(call):
    return _repository(call.repo)


def permission(call, username):
    if call.repo.roles.get(call.login) not in ("admin", "maintain", "write"):
        raise Refusal(403, "Must have push access to view collaborator permission.")
    if username not in _PEOPLE:
        raise Refusal(404, f"{username} is not a user")
    role = call.repo.roles.get(username, "read")
    return {"permission": _LEGACY_ROLES.get(role, role), "role_name": role, "user": _user(username)}


def list_issues(call):
    wanted = set(filter(None, call.query.get("labels", "").lower().split(",")))
    issues = [
        issue
        for issue in call.repo.issues.values()
        if issue.is_open and wanted <= {name.lower() for name in issue.labels}
    ]
    if call.query.get("direction") != "asc":
        issues.reverse()
    return [_issue(call.repo, issue) for issue in call.page(issues)]


def get_issue(call, issue_number):
    return _issue(call.repo, call.issue(issue_number))


def list_events(call, issue_number):
    events = call.page(call.issue(issue_number).events)
    return [event | {"actor": _user(event["actor"])} for event in events]


def list_comments(call, issue_number):
    return [_dated(comment) for comment in call.page(call.issue(issue_number).comments)]


def create_comment(call, issue_number):
    id = call.repo.comment(call.issue(issue_number).number, call.text(), by=call.login)
    return _dated(call.site.texts[int(id)])


def update_comment(call, comment_id):
    comment = call.site.texts.get(comment_id)
    if not any(comment in issue.comments for issue in call.repo.issues.values()):
        raise Refusal(404, "Not Found")
    call.repo.edit_comment(comment_id, call.text(), by=call.login)
    return _dated(comment)


def get_pull(call, pull_number):
    pull, mergeable = call.pull(pull_number), None
    if pull.is_open:
        commits = (call.repo.tip(pull.target), pull.head)
        if pull.trial and pull.trial[0] == commits:
            mergeable = bool(pull.trial[1])
        else:  # The first request only starts the trial.
            pull.trial = (commits, call.repo.try_merge(pull))
    return _pull(call.repo, pull) | {"mergeable": mergeable, "merged": bool(pull.merge_commit)}


def list_pulls(call):
    pulls = [
        pull
        for pull in reversed(call.repo.all_pulls())
        if (pull.is_open or call.query.get("state") == "all")
        and call.query.get("head") in (None, f"{pull.source.repository.owner}:{pull.branch}")
    ]
    if call.query.get("sort") == "updated":
        pulls.sort(key=lambda pull: pull.updated, reverse=call.query.get("direction") == "desc")
    return [_pull(call.repo, pull) for pull in call.page(pulls)]


def compare(call, base, head):
    count = git(call.repo.path, "rev-list", "--count", f"{base}..{head}", check=False)
    if not count:
        raise Refusal(404, "Not Found")
    return {"total_commits": int(count)}


def create_pull(call):
    repo, given = call.repo, call.body
    owner, _, branch = given["head"].rpartition(":")
    if "head_repo" in given:
        source = call.site.names.get(tuple(given["head_repo"].split("/")))
    elif owner in ("", repo.repository.owner):
        source = repo
    else:
        forks = [other for other in call.site.names.values() if other.parent is repo]
        source = next((fork for fork in forks if fork.repository.owner == owner), None)
    if not (source and (head := source.tip(branch))):
        raise invalid(field="head", code="invalid")
    if not (base := repo.tip(given["base"])):
        raise invalid(field="base", code="invalid")
    by_organisation = source is not repo and source.repository.owner not in _PEOPLE
    if by_organisation and given.get("maintainer_can_modify", True):
        raise invalid(
            message="fork_collab Fork collab can't be granted by someone without permission"
        )
    if head in git(repo.path, "rev-list", base).split():
        raise invalid(message=f"No commits between {given['base']} and {branch}")
    same = (source, branch, given["base"])
    if any(p.is_open and (p.source, p.branch, p.target) == same for p in repo.all_pulls()):
        raise invalid(message=f"A pull request already exists for {given['head']}.")
    if (draft := given.get("draft", False)) and not repo.has_drafts:
        raise invalid(message="Draft pull requests are not supported in this repository.")
    number = repo.open_pull(*same, given["title"], call.text(), draft=draft, by=call.login)
    return _pull(repo, repo.pull(number)) | {"mergeable": None, "merged": False}


def _is_visible(call, review):
    return review.state != "PENDING" or review.author == call.login


def list_reviews(call, pull_number):
    reviews = [review for review in call.pull(pull_number).reviews if _is_visible(call, review)]
    return [_text(review) | {"state": review.state} for review in call.page(reviews)]


def list_file_comments(call, pull_number):
    pull = call.pull(pull_number)
    comments = [comment for comment in pull.file_comments if _is_visible(call, comment.review)]
    return [_file_comment(call.repo, pull, comment) for comment in call.page(comments)]


def create_reply(call, pull_number, comment_id):
    pull = call.pull(pull_number)
    if not any(c.id == comment_id and not c.parent for c in pull.file_comments):
        raise Refusal(404, "Parent comment not found")
    id = call.repo.reply(pull_number, comment_id, call.text(), by=call.login)
    return _file_comment(call.repo, pull, call.site.texts[int(id)])


def list_check_runs(call, ref):
    runs = _of_commit(call.repo.check_runs, ref)[::-1]
    return {"total_count": len(runs), "check_runs": call.page(runs)}


def combined_status(call, ref):
    latest = list({s["context"]: s for s in _of_commit(call.repo.statuses, ref)}.values())
    states = {status["state"] for status in latest} or {"pending"}
    state = next(state for state in ("failure", "pending", "success") if state in states)
    return {"state": state, "total_count": len(latest), "statuses": call.page(latest)}


def list_workflow_runs(call):
    runs = _of_commit(call.repo.workflow_runs, call.query["head_sha"])[::-1]
    return {"total_count": len(runs), "workflow_runs": call.page(runs)}


def job_log(call, job_id):
    if job_id not in call.repo.logs:
        raise Refusal(404, "Not Found")
    if call.repo.logs[job_id] is None:
        raise Refusal(410, "Gone")
    location = f"{call.site.storage}/logs/{call.repo.id}/{job_id}?signature=secret"
    raise Refusal(302, "Found", {"location": location})


OPERATIONS = {
    "actions/download-job-logs-for-workflow-run": job_log,
    "actions/list-workflow-runs-for-repo": list_workflow_runs,
    "checks/list-for-ref": list_check_runs,
    "issues/create-comment": create_comment,
    "issues/get": get_issue,
    "issues/list-comments": list_comments,
    "issues/list-events": list_events,
    "issues/list-for-repo": list_issues,
    "issues/update-comment": update_comment,
    "pulls/create": create_pull,
    "pulls/create-reply-for-review-comment": create_reply,
    "pulls/get": get_pull,
    "pulls/list": list_pulls,
    "pulls/list-review-comments": list_file_comments,
    "pulls/list-reviews": list_reviews,
    "repos/compare-commits": compare,
    "repos/get": get_repository,
    "repos/get-collaborator-permission-level": permission,
    "repos/get-combined-status-for-ref": combined_status,
    "users/get-authenticated": own_user,
}
