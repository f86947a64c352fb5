"""A real Gitea on loopback, as a `Site`. None of its users is an admin of the site."""

import base64
import contextlib
import itertools
import os
import signal
import socket
import subprocess
import time
from datetime import UTC, datetime

import httpx2

from shiftboss_common.processes import signals
from shiftboss_scheduler.forges.contract import Outcome, Repository, Verdict
from tests.support import programs
from tests.support.checks import require, wait_until
from tests.support.forges.site import OWNER, STRANGER, WRITER, Posted, SeenPull

_SETTINGS = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
LOG_SQL = false
[security]
INSTALL_LOCK = true
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false
[cron.update_checker]
ENABLED = false
"""
_PASSWORD = "only-for-tests"
_DRAFT = "WIP: "
_EVENTS = {
    None: "PENDING",
    Verdict.APPROVED: "APPROVED",
    Verdict.CHANGES_REQUESTED: "REQUEST_CHANGES",
    Verdict.COMMENTED: "COMMENT",
}
_STATES = {Outcome.PENDING: "pending", Outcome.PASSED: "success", Outcome.FAILED: "failure"}
# The scopes that the manual asks for.
SCOPES = "read:user,read:organization,write:issue,write:repository"


@contextlib.contextmanager
def running(folder):
    try:
        program = programs.installed("gitea")
    except programs.Unavailable as why:
        require(False, f"Gitea ({why})")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "custom/conf").mkdir(parents=True)
    (folder / "custom/conf/app.ini").write_text(_SETTINGS.format(port=port))
    # Gitea refuses to run as root. In a user namespace it has another id, and still root's files.
    as_user = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
    command = [*(as_user if os.geteuid() == 0 else ()), program]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GITEA_WORK_DIR": str(folder)}
    env["USER"] = "gitea"

    def run(*words):
        return subprocess.check_output([*command, *words], env=env, cwd=folder, text=True)

    with (folder / "log").open("w") as log:
        server = subprocess.Popen([*command, "web"], env=env, cwd=folder, stdout=log, stderr=log)
    try:
        with httpx2.Client(timeout=120, trust_env=False) as http:
            site = GiteaSite(f"http://127.0.0.1:{port}", http, run)

            def answers():
                assert server.poll() is None, (folder / "log").read_text()
                with contextlib.suppress(httpx2.TransportError):
                    return http.get(f"{site.address}/api/healthz").is_success

            wait_until(answers)
            yield site
    finally:
        signals.send(server, signal.SIGKILL)
        server.wait()


def next_second():
    """Gitea's times are whole seconds, so only this orders an edit and a label."""
    second = int(time.time())
    wait_until(lambda: int(time.time()) > second)


class GiteaSite:
    kind = "gitea"

    def __init__(self, address, http, run):
        self.address, self.http, self._run = address, http, run
        self._names = (f"app{number}" for number in itertools.count(1))
        self._tokens = {}

    def token(self, login=OWNER, scopes=SCOPES):
        """Return a token of a user, who is made if they are new."""
        if not any(known == login for known, _ in self._tokens):
            who = (f"--username={login}", f"--email={login}@example.test")
            password = (f"--password={_PASSWORD}", "--must-change-password=false")
            self._run("admin", "user", "create", *who, *password)
        if (login, scopes) not in self._tokens:
            fields = {"name": scopes, "scopes": scopes.split(",")}
            url = f"{self.address}/api/v1/users/{login}/tokens"
            made = self.http.post(url, json=fields, auth=(login, _PASSWORD)).raise_for_status()
            self._tokens[login, scopes] = made.json()["sha1"]
        return self._tokens[login, scopes]

    def revoke(self, login):
        url = f"{self.address}/api/v1/users/{login}/tokens/{SCOPES}"
        self.http.delete(url, auth=(login, _PASSWORD)).raise_for_status()
        del self._tokens[login, SCOPES]

    def request(self, method, path, body=None, *, by=OWNER):
        headers = {"authorization": f"token {self.token(by, 'all')}"}
        return self.http.request(method, f"{self.address}/api/v1{path}", json=body, headers=headers)

    def call(self, method, path, body=None, *, by=OWNER):
        answer = self.request(method, path, body, by=by)
        assert answer.is_success, f"{method} {path}: {answer.status_code} {answer.text}"
        return answer.json() if answer.content else None

    def organisation(self, name):
        if not self.request("GET", f"/orgs/{name}").is_success:
            self.call("POST", "/orgs", {"username": name})
        return name

    def new_repository(self, *, organisation="", private=False):
        fields = {"name": next(self._names), "auto_init": True, "default_branch": "main"}
        path = f"/orgs/{self.organisation(organisation)}/repos" if organisation else "/user/repos"
        self.call("POST", path, {**fields, "readme": "Default", "private": private})
        hosted = GiteaRepository(self, organisation or OWNER, fields["name"])
        hosted.grant(WRITER, "write")
        if private:
            hosted.grant(STRANGER, "read")
        return hosted


class GiteaRepository:
    def __init__(self, site, owner, name):
        self.site = site
        self.repository = Repository(site.address, owner, name)
        self.push_url = f"{self.repository.url}.git".replace("//", f"//{OWNER}:{site.token()}@")
        self._path = f"/repos/{owner}/{name}"
        self._labels = {}

    def call(self, method, path, body=None, *, by=OWNER):
        return self.site.call(method, self._path + path, body, by=by)

    def grant(self, login, permission):
        self.site.token(login, "all")
        self.call("PUT", f"/collaborators/{login}", {"permission": permission})

    def fork(self, organisation):
        self.call("POST", "/forks", {"organization": self.site.organisation(organisation)})
        return GiteaRepository(self.site, organisation, self.repository.name)

    def commit(self, branch, files):
        exists = self.site.request("GET", f"{self._path}/branches/{branch}").is_success
        start, changes = branch if exists else "main", []
        for path, text in files.items():
            old = self.site.request("GET", f"{self._path}/contents/{path}?ref={start}")
            how = {"operation": "update", "sha": old.json()["sha"]} if old.is_success else {}
            content = base64.b64encode(text.encode()).decode()
            changes.append({"operation": "create", "path": path, "content": content, **how})
        fields = {"branch": start, "new_branch": branch, "files": changes, "message": "Change"}
        return self.call("POST", "/contents", fields)["commit"]["sha"]

    def open_issue(self, title, body="", *, by=OWNER):
        return self.call("POST", "/issues", {"title": title, "body": body}, by=by)["number"]

    def edit_issue(self, number, *, title=None, body=None, by=OWNER):
        next_second()
        fields = {key: text for key, text in (("title", title), ("body", body)) if text is not None}
        self.call("PATCH", f"/issues/{number}", fields, by=by)
        next_second()

    def close(self, number):
        self.call("PATCH", f"/issues/{number}", {"state": "closed"})

    def reopen(self, number, *, by=OWNER):
        self.call("PATCH", f"/issues/{number}", {"state": "open"}, by=by)

    def is_open(self, number):
        return self.call("GET", f"/issues/{number}")["state"] == "open"

    def label(self, number, label, *, by=OWNER):
        if label not in self._labels:
            made = self.call("POST", "/labels", {"name": label, "color": "#00aa00"})
            self._labels[label] = made["id"]
        with self._access_for(by):
            self.call("POST", f"/issues/{number}/labels", {"labels": [self._labels[label]]}, by=by)

    def unlabel(self, number, label, *, by=OWNER):
        with self._access_for(by):
            self.call("DELETE", f"/issues/{number}/labels/{self._labels[label]}", by=by)

    @contextlib.contextmanager
    def _access_for(self, login):
        if login == STRANGER:
            self.grant(login, "write")
        yield
        if login == STRANGER:
            self.grant(login, "read")

    def comment(self, number, body, *, by=OWNER):
        return str(self.call("POST", f"/issues/{number}/comments", {"body": body}, by=by)["id"])

    def edit_comment(self, id, body, *, by=OWNER):
        self.call("PATCH", f"/issues/comments/{id}", {"body": body}, by=by)

    def comments(self, number):
        return [_posted(found) for found in self.call("GET", f"/issues/{number}/comments")]

    def open_pull(self, source, branch, target, title, body="", *, by=OWNER):
        if by == STRANGER:  # The API takes a pull request only from a collaborator.
            self.grant(by, "read")
        head = branch if source is self else f"{source.repository.owner}:{branch}"
        fields = {"head": head, "base": target, "title": title, "body": body}
        return self.call("POST", "/pulls", fields, by=by)["number"]

    def pulls(self):
        return [
            SeenPull(
                number=found["number"],
                title=found["title"].removeprefix(_DRAFT),
                body=found["body"],
                branch=found["head"]["label"],
                target=found["base"]["ref"],
                head_commit=found["head"]["sha"],
                is_open=found["state"] == "open",
                is_draft=found["draft"],
            )
            for found in sorted(self.call("GET", "/pulls?state=all&limit=50"), key=_id)
        ]

    def review(self, number, verdict, body="", comments=(), *, by=WRITER):
        notes = [
            {"path": path, "new_position": line, "body": text} for path, line, text in comments
        ]
        fields = {"event": _EVENTS[verdict], "body": body, "comments": notes}
        return str(self.call("POST", f"/pulls/{number}/reviews", fields, by=by)["id"])

    def answers(self, number):
        path = f"/pulls/{number}/reviews"
        found = self.call("GET", f"/issues/{number}/comments")
        for review in self.call("GET", path):
            found += self.call("GET", f"{path}/{review['id']}/comments")
        return [one for one in map(_posted, sorted(found, key=_id)) if one.author == OWNER]

    def set_status(self, commit, name, outcome, description=""):
        fields = {"context": name, "state": _STATES[outcome], "description": description}
        self.call("POST", f"/statuses/{commit}", fields)

    def fail_job(self, lines):
        """Act as a runner of Gitea Actions, which takes the next job and fails it with this log."""
        url, headers = f"{self.site.address}/api/actions/runner.v1.RunnerService", {}

        def call(method, **fields):
            answer = self.site.http.post(f"{url}/{method}", json=fields, headers=headers)
            return answer.raise_for_status().json()

        token = self.call("POST", "/actions/runners/registration-token")["token"]
        runner = call("Register", name="test", token=token, labels=["any"])["runner"]
        headers |= {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}
        id = wait_until(lambda: call("FetchTask").get("task"))["id"]
        now = datetime.now(UTC).isoformat()
        call("UpdateLog", taskId=id, rows=[{"time": now, "content": t} for t in lines], noMore=True)
        call("UpdateTask", state={"id": id, "result": "RESULT_FAILURE", "stoppedAt": now})

    def mark_ready(self, number):
        title = self.call("GET", f"/pulls/{number}")["title"]
        self.call("PATCH", f"/pulls/{number}", {"title": title.removeprefix(_DRAFT)})

    def merge(self, number, *, squash=False):
        self.mark_ready(number)
        path, how = f"/pulls/{number}", {"Do": "squash" if squash else "merge"}
        # Gitea refuses until its check for conflicts has ended.
        wait_until(lambda: self.site.request("POST", f"{self._path}{path}/merge", how).is_success)
        return self.call("GET", path)["merge_commit_sha"]


def _id(found):
    return found["id"]


def _posted(found):
    return Posted(str(found["id"]), found["user"]["login"], found["body"])
