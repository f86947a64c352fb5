"""The vendors' token endpoints and models, as a proxy that answers for their hosts itself."""

import base64
import contextlib
import json
import threading
import time
from urllib.parse import parse_qsl

from shiftboss_runner.sandbox.agents import certificates
from tests.support import mock_model
from tests.support.model_apis import Gemini

HOSTS = (
    *("platform.claude.com", "api.anthropic.com", "auth.openai.com", "chatgpt.com", "auth.x.ai"),
    *("oauth2.googleapis.com", "cloudcode-pa.googleapis.com"),
)
FILES = {
    "claude": ".claude/.credentials.json",
    "codex": ".codex/auth.json",
    "gemini": ".gemini/oauth_creds.json",
    "opencode": ".local/share/opencode/auth.json",
}
DAY = 86400
PAGE = "text " * 400_000


def token(name, expiry):
    account = {"chatgpt_account_id": "mine", "chatgpt_user_id": "me", "chatgpt_plan_type": "plus"}
    claims = {"exp": int(expiry), "https://api.openai.com/auth": account}
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    return f"e30.{payload}.{name}"


def log_in(agent, expiry):
    """Return an agent's log-in file, as it writes that itself."""
    access, refresh, at = token("access-0", expiry), "refresh-0", int(expiry * 1000)
    usual = {"access_token": access, "refresh_token": refresh}
    claude = {"accessToken": access, "refreshToken": refresh, "expiresAt": at}
    claude |= {"scopes": ["user:inference", "user:profile"], "subscriptionType": "max"}
    codex = usual | {"id_token": token("id-0", expiry), "account_id": "mine"}
    opencode = {"access": access, "refresh": refresh, "expires": at, "accountId": "mine"}
    return {
        "claude": {"claudeAiOauth": claude},
        "codex": {"tokens": codex, "last_refresh": "2020-01-01T00:00:00Z"},
        "gemini": usual | {"expiry_date": at, "scope": "all", "token_type": "Bearer"},
        "opencode": {"openai": {"type": "oauth"} | opencode},
    }[agent]


def set_up(server, folder):
    """Give a server with `Handler` its state, and return the file that vouches for it."""
    server.folder = folder
    server.tls, certificate = certificates.self_signed(HOSTS, folder)
    server.refreshes = []  # Each one's URL, content type and fields.
    server.used = []  # The name of each access token that a model has accepted.
    server.fault = None  # A status and a body, in place of new tokens.
    server.revoked = set()
    server.meanwhile = lambda: None  # Called during a refresh.
    server.lock = threading.Lock()
    (folder / "vendors.pem").write_bytes(certificate)
    return folder / "vendors.pem"


class Handler(mock_model.Handler):
    def do_CONNECT(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with (
            contextlib.suppress(OSError),
            self.server.tls.wrap_socket(self.connection.dup(), server_side=True) as inner,
        ):
            Handler(inner, self.client_address, self.server)

    def do_GET(self):
        self.answer(*((200, PAGE) if self.path == "/docs" else (404, "{}")))

    def do_POST(self):
        name = self.headers.get("authorization", "").rpartition(".")[2]
        if self.path.endswith("/token"):
            self.answer(*self.refresh())
        elif not name.startswith("access-") or name in self.server.revoked:
            self.body()
            error = {"type": "authentication_error", "message": "The token has expired."}
            self.answer(401, json.dumps({"type": "error", "error": error}))
        elif self.path == "/tokeninfo":
            self.answer(200, json.dumps({"scope": "all", "expires_in": DAY}))
        else:
            if self.path.partition("?")[0].endswith(("/messages", "/responses", "GenerateContent")):
                self.server.used.append(name)
            self.code_assist() if self.path.startswith("/v1internal") else super().do_POST()

    def body(self):
        return self.rfile.read(int(self.headers.get("content-length", 0))).decode()

    def refresh(self):
        server, kind = self.server, self.headers["content-type"]
        fields = json.loads(self.body()) if "json" in kind else dict(parse_qsl(self.body()))
        with server.lock:
            server.refreshes.append((self.headers["host"] + self.path, kind, fields))
            number = len(server.refreshes)
        server.meanwhile()
        if server.fault:
            return server.fault
        if fields["refresh_token"] != f"refresh-{number - 1}":
            return 400, '{"error": "invalid_grant"}'
        new = {f"{k}_token": token(f"{k}-{number}", time.time() + DAY) for k in ("access", "id")}
        return 200, json.dumps(new | {"refresh_token": f"refresh-{number}", "expires_in": DAY})

    def code_assist(self):
        """Answer as Google does to a personal log-in."""
        asked, api = json.loads(self.body()).get("request"), Gemini()
        if not asked:
            tier = {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "mine"}
            self.answer(200, json.dumps(tier))
            return
        (event,) = api.events(asked, mock_model.next_move(api, asked))
        if "alt=sse" in self.path:
            self.answer(200, mock_model.frame({"response": event}))
        else:
            self.answer(200, json.dumps({"response": event}))
