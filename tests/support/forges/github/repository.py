"""A repository on the stand-in: its state, and what a test does to it. See HostedRepository."""

import functools
import os
import re
import subprocess
from dataclasses import dataclass, field

from shiftboss_scheduler.forges.contract import Outcome, Repository
from tests.support.forges.site import OWNER, WRITER, Posted, SeenPull
from tests.support.repositories import ISOLATED, git

TRIAGER = "triager"  # May label, and not push.
BOT = "writer[bot]"  # May label and edit. In GraphQL, its login is that of WRITER.
_CLOSES = re.compile(
    r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +([\w./-]*)#([0-9]+)", re.IGNORECASE
)
_STATES = {Outcome.PENDING: "pending", Outcome.PASSED: "success", Outcome.FAILED: "failure"}


@dataclass(kw_only=True, eq=False)
class Text:
    """`kind` is its type in GraphQL. `edits` has each edit of the body, as (time, editor)."""

    kind: str
    id: int
    author: str | None  # None for a deleted account.
    body: str
    created: str
    updated: str
    edits: list = field(default_factory=list)


@dataclass(kw_only=True, eq=False)
class Review(Text):
    state: str


@dataclass(kw_only=True, eq=False)
class FileComment(Text):
    review: Review
    path: str
    line: int
    side: str
    commit: str
    hunk: str
    parent: int | None = None
    start_line: int | None = None


@dataclass(kw_only=True, eq=False)
class Issue(Text):
    number: int
    title: str
    is_open: bool = True
    labels: list = field(default_factory=list)
    events: list = field(default_factory=list)
    comments: list = field(default_factory=list)


@dataclass(kw_only=True, eq=False)
class Pull(Issue):
    source: "GitHubRepository"
    branch: str
    target: str
    is_draft: bool
    head: str = ""
    merge_commit: str = ""
    trial: tuple = ()  # The commits of the latest trial merge, and its result.
    reviews: list = field(default_factory=list)
    file_comments: list = field(default_factory=list)


def _data(text):
    return f"data {len(text.encode())}\n{text}\n"


def _locked(method):
    @functools.wraps(method)
    def locked(self, *args, **kwargs):
        with self.site.lock:
            return method(self, *args, **kwargs)

    return locked


class GitHubRepository:
    def __init__(self, site, owner, name, parent=None):
        self.site, self.parent, self.id = site, parent, site.new_id()
        self.repository = Repository(site.address, owner, name)
        self.roles = {OWNER: "admin", WRITER: "write", TRIAGER: "triage"}
        self.has_drafts = True
        self.issues = {}  # With the pull requests, by number.
        self.moved = {}  # A transferred issue's (repository, number), or None for a deleted one.
        self.statuses, self.check_runs, self.workflow_runs, self.logs = [], [], [], {}
        self._path = None
        site.names[owner, name] = self
        if parent:
            self._path = site.folder / f"{self.id}.git"
            git(site.folder, "clone", "-q", "--bare", "--template=", parent.path, self._path)

    @property
    @_locked
    def path(self):
        """Return the bare repository. It is made on demand, since many tests need only issues."""
        if not self._path:
            self._path = self.site.folder / f"{self.id}.git"
            git(self.site.folder, "init", "-q", "--bare", "--template=", "-b", "main", self._path)
            self.commit("main", {"README.md": f"# {self.repository.name}\n"})
        return self._path

    @property
    def push_url(self):
        return f"{self.repository.url}.git"

    def fork(self, organisation, name=None):
        """A fork can have the owner of its parent, if it has another name."""
        return GitHubRepository(self.site, organisation, name or self.repository.name, self)

    @_locked
    def rename(self, owner, name):
        """Rename or transfer. The old name stays, as a redirect."""
        self.repository = Repository(self.site.address, owner, name)
        self.site.names[owner, name] = self

    @_locked
    def commit(self, branch, files):
        start = self.tip(branch) or self.tip("main")
        script = [
            f"commit refs/heads/{branch}\ncommitter Ada <ada@example.com> now\n",
            _data("Change some files"),
            start and f"from {start}\n",
            *(f"M 100644 inline {name}\n{_data(text)}" for name, text in files.items()),
        ]
        subprocess.run(
            ["git", "-C", self.path, "fast-import", "--quiet", "--date-format=now"],
            input="".join(script).encode(),
            env={"PATH": os.environ["PATH"], **ISOLATED},
            check=True,
        )
        return self.tip(branch)

    def tip(self, branch):
        return git(self.path, "rev-parse", "-q", "--verify", f"refs/heads/{branch}", check=False)

    @_locked
    def open_issue(self, title, body="", *, by=OWNER, labels=()):
        """`labels` are those of an issue template, which anyone's issue gets."""
        issue = self._add(Issue, by, title, body)
        for name in labels:
            issue.labels.append(name)
            self._event(issue, "labeled", by, issue.created, label={"name": name})
        return issue.number

    @_locked
    def edit_issue(self, number, *, title=None, body=None, by=OWNER):
        issue = self.issues[number]
        if title is not None:
            self._event(issue, "renamed", by, rename={"from": issue.title, "to": title})
            issue.title = title
        if body is not None:
            self._edit(issue, body, by)

    @_locked
    def move_issue(self, number, to=None):
        """Transfer an issue to another repository, or else delete it."""
        issue, self.moved[number] = self.issues.pop(number), None
        if to:
            issue.number = to._next_number()
            to.issues[issue.number], self.moved[number] = issue, (to, issue.number)

    @_locked
    def close(self, number):
        self.issues[number].is_open, self.issues[number].updated = False, self.site.tick()

    @_locked
    def reopen(self, number, *, by=OWNER):
        self.issues[number].is_open = True
        self._event(self.issues[number], "reopened", by)

    def is_open(self, number):
        return self.issues[number].is_open

    @_locked
    def label(self, number, label, *, by=OWNER):
        if label not in self.issues[number].labels:
            self.issues[number].labels.append(label)
            self._event(self.issues[number], "labeled", by, label={"name": label})

    @_locked
    def unlabel(self, number, label, *, by=OWNER):
        self.issues[number].labels.remove(label)
        self._event(self.issues[number], "unlabeled", by, label={"name": label})

    @_locked
    def comment(self, number, body, *, by=OWNER):
        made = self._text(Text, "IssueComment", by, body)
        self.issues[number].comments.append(made)
        self.issues[number].updated = made.created
        return str(made.id)

    @_locked
    def edit_comment(self, id, body, *, by=OWNER):
        """Edit a comment of any kind, or a review."""
        self._edit(self.site.texts[int(id)], body, by)

    @_locked
    def delete_comment(self, id):
        text = self.site.texts.pop(int(id))
        for issue in self.issues.values():
            for comments in (issue.comments, getattr(issue, "file_comments", [])):
                comments[:] = [comment for comment in comments if comment is not text]

    @_locked
    def comments(self, number):
        return [Posted(str(c.id), c.author, c.body) for c in self.issues[number].comments]

    @_locked
    def open_pull(self, source, branch, target, title, body="", *, draft=False, by=OWNER):
        fields = {"source": source, "branch": branch, "target": target, "is_draft": draft}
        return self.pull(self._add(Pull, by, title, body, **fields).number).number

    @_locked
    def pull(self, number):
        """Return a pull request, whose head follows its branch while it is open."""
        pull = self.issues[number]
        if pull.is_open and (tip := pull.source.tip(pull.branch)) not in ("", pull.head):
            git(self.path, "fetch", "-q", pull.source.path, f"+{tip}:refs/pull/{number}/head")
            if pull.head and git(self.path, "rev-list", f"{tip}..{pull.head}"):
                self._event(pull, "head_ref_force_pushed", pull.author)
            elif pull.head:
                pull.updated = self.site.tick()
            pull.head = tip
        return pull

    @_locked
    def all_pulls(self):
        return [self.pull(n) for n, issue in self.issues.items() if isinstance(issue, Pull)]

    def pulls(self):
        return [
            SeenPull(p.number, p.title, p.body, p.branch, p.target, p.head, p.is_open, p.is_draft)
            for p in self.all_pulls()
        ]

    @_locked
    def review(self, number, verdict, body="", comments=(), *, by=WRITER, side="RIGHT"):
        pull = self.pull(number)
        state = verdict.name if verdict else "PENDING"
        review = self._text(Review, "PullRequestReview", by, body, state=state)
        pull.reviews.append(review)
        for path, line, text in comments:
            diff = git(self.path, "diff", f"{pull.target}...{pull.head}", "--", path)
            place = {"path": path, "line": line, "side": side, "commit": pull.head}
            self._file_comment(pull, review, text, hunk=diff[diff.index("@@") :], **place)
        return str(review.id)

    @_locked
    def set_review_state(self, id, state):
        """Submit a pending review, or dismiss one with "DISMISSED"."""
        self.site.texts[int(id)].state = state

    @_locked
    def reply(self, number, id, body, *, by=WRITER):
        """Answer in a thread. As on GitHub, the answer comes in a review of its own."""
        review = self.site.texts[int(self.review(number, None, by=by))]
        review.state, first = "COMMENTED", self.site.texts[int(id)]
        place = {key: getattr(first, key) for key in ("path", "line", "side", "commit", "hunk")}
        return str(self._file_comment(self.pull(number), review, body, parent=first.id, **place).id)

    @_locked
    def answers(self, number):
        pull = self.issues[number]
        found = sorted([*pull.comments, *pull.file_comments], key=lambda comment: comment.id)
        return [Posted(str(c.id), c.author, c.body) for c in found if c.author == OWNER]

    @_locked
    def set_status(self, commit, name, outcome, description="", url=None):
        fields = {"context": name, "state": _STATES[outcome], "description": description or None}
        self.statuses.append((commit, {"id": self.site.new_id(), "target_url": url, **fields}))

    @_locked
    def run_workflow(self, commit, jobs, *, log=None, workflow=1, app="github-actions", **cause):
        """Report check runs as {name: conclusion}, with None for one in progress.

        Each job has the same `log`, which has expired if it is None. The `cause` can have the
        run's `event` and its `actor`.
        """
        suite = self.site.new_id()
        run = {"check_suite_id": suite, "workflow_id": workflow}
        actor = cause.get("actor", OWNER)
        run["event"] = cause.get("event", "pull_request")
        run["actor"] = {"login": actor, "type": "Bot" if actor == BOT else "User"}
        if app == "github-actions":
            self.workflow_runs.append((commit, run))
        for name, conclusion in jobs.items():
            id = self.site.new_id()
            status = "completed" if conclusion else "in_progress"
            fields = {"id": id, "name": name, "status": status, "conclusion": conclusion}
            fields["html_url"] = f"{self.repository.url}/runs/{id}"
            fields |= {"app": {"slug": app}, "check_suite": {"id": suite}}
            self.check_runs.append((commit, fields))
            if app == "github-actions":
                self.logs[id] = log

    def try_merge(self, pull, *, squash=False):
        """Return the commit that a merge would make, or "" if it conflicts."""
        base = self.tip(pull.target)
        merged = git(self.path, "merge-tree", "--write-tree", base, pull.head, check=False)
        if "\n" in merged:  # The conflicts follow the tree.
            return ""
        parents = ["-p", base] if squash else ["-p", base, "-p", pull.head]
        return git(self.path, "commit-tree", *parents, "-m", f"Merge #{pull.number}", merged)

    @_locked
    def merge(self, number, *, squash=False):
        pull = self.pull(number)
        pull.merge_commit = self.try_merge(pull, squash=squash)
        assert pull.merge_commit, "the pull request conflicts"
        git(self.path, "update-ref", f"refs/heads/{pull.target}", pull.merge_commit)
        self.close(number)
        if pull.target == "main":
            own = f"{self.repository.owner}/{self.repository.name}"
            for name, closed in _CLOSES.findall(pull.body):
                if name in ("", own) and int(closed) in self.issues:
                    self.close(int(closed))
        return pull.merge_commit

    def _next_number(self):
        return len(self.issues) + len(self.moved) + 1

    def _add(self, kind, by, title, body, **fields):
        number = self._next_number()
        self.issues[number] = self._text(
            kind, "Issue", by, body, number=number, title=title, **fields
        )
        return self.issues[number]

    def _text(self, make, kind, by, body, **fields):
        id, now = self.site.new_id(), self.site.tick()
        text = make(kind=kind, id=id, author=by, body=body, created=now, updated=now, **fields)
        self.site.texts[id] = text
        return text

    def _file_comment(self, pull, review, body, **fields):
        kind = "PullRequestReviewComment"
        made = self._text(FileComment, kind, review.author, body, review=review, **fields)
        pull.file_comments.append(made)
        return made

    def _edit(self, text, body, by):
        text.body, text.updated = body, self.site.tick()
        text.edits.append((text.updated, by))

    def _event(self, issue, event, by, time=None, **fields):
        issue.updated = time or self.site.tick()
        common = {"id": self.site.new_id(), "event": event, "created_at": issue.updated}
        issue.events.append({**common, "actor": by, **fields})
