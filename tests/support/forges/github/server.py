"""The stand-in's front: tokens, redirects, ETags, git over HTTP, and faults."""

import contextlib
import hashlib
import itertools
import json
import os
import re
import subprocess
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import formatdate
from enum import Enum, auto
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.forges.github import description, graph, rest
from tests.support.forges.github.repository import TRIAGER, GitHubRepository
from tests.support.forges.serving import Reply, Server
from tests.support.forges.site import OWNER, STRANGER, WRITER
from tests.support.repositories import ISOLATED

_JSON = {"content-type": "application/json; charset=utf-8"}
_HTML = {"content-type": "text/html"}


class Fault(Enum):
    DOWN = auto()  # Status 503.
    SLOW = auto()  # No answer until the fault ends.
    LIMITED = auto()  # The rate limit, which ends in `limit_seconds`.
    HTML = auto()  # Status 200, with a web page.
    WRONG_SHAPE = auto()  # Status 200, with other JSON.
    LOST_ANSWER = auto()  # The request is carried out, and then the connection closes.


@dataclass
class _Rule:
    pattern: str
    times: float
    answer: object  # Takes the request, and a function that gives the true reply.


class GitHubSite:
    """See Site. Use it in a `with`. A pattern is searched for in "POST /api/v3/repos/…?…"."""

    kind = "github"

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.lock = folder, threading.RLock()
        self.names, self.texts = {}, {}  # Repositories by (owner, name), and texts by id.
        people = (OWNER, WRITER, STRANGER, TRIAGER)
        self.tokens = {login: f"ghp_{login:0<36}" for login in people}
        self.largest_page, self.limit_seconds = 100, 2
        self.seconds_per_action = 1  # With 0, everything happens in one second.
        self._ids, self._time = itertools.count(2**31), int(time.time())
        self._rules, self._breaches = [], []
        self._server, self._storage = Server(self._answer), Server(self._stored_log)
        self.address, self.storage = self._server.address, self._storage.address
        self.api = f"{self.address}/api/v3"
        self.requests, self.storage_requests = self._server.requests, self._storage.requests

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.close()
        self._storage.close()
        if self._breaches:
            raise self._breaches[0]

    def token(self, login=OWNER):
        return self.tokens[login]

    def new_repository(self, owner=OWNER):
        return GitHubRepository(self, owner, f"app{len(self.names) + 1}")

    def new_id(self):
        return next(self._ids)

    def tick(self):
        """Return the time of an action. GitHub's times are whole seconds, and tests are quicker."""
        if self.seconds_per_action:
            self._time = max(self._time + self.seconds_per_action, int(time.time()))
        return f"{datetime.fromtimestamp(self._time, UTC):%Y-%m-%dT%H:%M:%SZ}"

    @contextlib.contextmanager
    def intercepting(self, pattern, answer, *, times=float("inf")):
        """Let `answer(request, carry_out)` give the API's replies. They are not validated."""
        rule = _Rule(pattern, times, answer)
        self._rules.append(rule)
        try:
            yield
        finally:
            self._rules.remove(rule)

    def before(self, pattern, action):
        """Call `action` once, just before a request is carried out."""

        def answer(_, carry_out):
            action()
            return carry_out()

        return self.intercepting(pattern, answer, times=1)

    @contextlib.contextmanager
    def failing(self, fault, pattern="", *, times=float("inf")):
        ended = threading.Event()

        def answer(_, carry_out):
            match fault:
                case Fault.DOWN:
                    return Reply(503, b"<h1>No server is available</h1>", _HTML)
                case Fault.SLOW:
                    ended.wait()
                    return carry_out()
                case Fault.LIMITED:
                    now = int(time.time())
                    headers = {"date": formatdate(now, usegmt=True), "x-ratelimit-remaining": 0}
                    headers["x-ratelimit-reset"] = now + self.limit_seconds
                    return _refused(None, rest.Refusal(403, "API rate limit exceeded", headers))
                case Fault.HTML:
                    return Reply(200, b"<h1>Log in to this network</h1>", _HTML)
                case Fault.WRONG_SHAPE:
                    return Reply(200, b'[{"id": "one"}]', _JSON)
                case Fault.LOST_ANSWER:
                    carry_out()
            return None

        with self.intercepting(pattern, answer, times=times):
            try:
                yield
            finally:
                ended.set()

    def _answer(self, request):
        try:
            if found := re.fullmatch(
                r"/([^/]+)/([^/]+?)(?:\.git)?(/(?:info/|git-).*)", request.target
            ):
                return self._git(request, *found.groups())
            with self.lock:
                rules = [r for r in self._rules if r.times and re.search(r.pattern, str(request))]
                if rules:
                    rules[0].times -= 1
            if rules:
                return rules[0].answer(request, lambda: self._api(request))
            return self._api(request)
        except Exception as error:
            error.add_note(f"In GitHub's stand-in, for {request}")
            self._breaches.append(error)
            return Reply(500)

    def _api(self, request):
        url = urlsplit(request.target)
        if not re.match(r"/api/(v3/|graphql$)", url.path):
            return Reply(404, b"<h1>Page not found</h1>", _HTML)
        token = request.headers.get("authorization", "").partition(" ")[2]
        login = next((login for login, known in self.tokens.items() if known == token), None)
        if not login:
            return _refused(None, rest.Refusal(401, "Bad credentials"))
        body = json.loads(request.body) if request.body else None
        with self.lock:
            if url.path == "/api/graphql":
                return Reply(200, json.dumps(graph.answer(self, body)).encode(), _JSON)
            reply = self._rest(request.method, url, login, body)
        if request.method == "GET" and reply.status == 200:
            etag = f'W/"{hashlib.sha256(token.encode() + reply.body).hexdigest()}"'
            if request.headers.get("if-none-match") == etag:
                return Reply(304, headers={"etag": etag})
            reply.headers["etag"] = etag
        return reply

    def _rest(self, method, url, login, body):
        path, repo = url.path.removeprefix("/api/v3"), None
        if by_id := re.fullmatch(r"/repositories/([0-9]+)(.*)", path):
            repo, path = self._by_id(by_id[1]), f"/repos/-/-{by_id[2]}"
        found = description.find_operation(method, path)
        assert found, "GitHub's description, as extracted, has no such operation"
        name, values = found
        query = dict(parse_qsl(url.query))
        description.check_request(name, query, body)
        call = rest.Call(self, login, repo, re.sub(r"^/repos/[^/]+/[^/]+", "", path), query, body)
        try:
            if "repo" in values:
                asked = (unquote(values.pop("owner")).lower(), unquote(values.pop("repo")).lower())
                call.repo = repo or self.names.get(asked)
                if not call.repo:
                    raise rest.Refusal(404, "Not Found")
                if not by_id and asked != (call.repo.repository.owner, call.repo.repository.name):
                    location = call.url() + call.rest + (url.query and f"?{url.query}")
                    raise rest.moved(location, is_write=method != "GET")
            fields = rest.OPERATIONS[name](call, **values)
        except rest.Refusal as refusal:
            return _refused(name, refusal)
        status = 201 if method == "POST" else 200
        return Reply(status, description.reply(name, status, fields), _JSON | call.headers)

    def _by_id(self, id):
        return next(repo for repo in self.names.values() if repo.id == int(id))

    def _stored_log(self, request):
        _, _, repo, job = urlsplit(request.target).path.split("/")
        log = self._by_id(repo).logs[int(job)]
        return Reply(200, log.encode(), {"content-type": "text/plain"})

    def _git(self, request, owner, name, target):
        """Anyone may fetch and push, so that git needs no credentials."""
        if not (repo := self.names.get((owner, name))):
            return Reply(404)
        repo.all_pulls()  # Brings refs/pull up to date.
        url = urlsplit(target)
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(repo.path),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
            "REMOTE_USER": OWNER,
            "REQUEST_METHOD": request.method,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"],
            input=request.body,
            env=variables | ISOLATED,
            capture_output=True,
        )
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return Reply(int(headers.pop("Status", "200")[:3]), content, headers)


def _refused(name, refusal):
    body = description.reply(name, refusal.status, refusal.fields)
    return Reply(refusal.status, body, _JSON | refusal.headers)
