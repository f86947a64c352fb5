"""The table of probes: what no command in a sandbox may do, tried on dummies of the test's own.

`World.script` runs them all. A probe that reads or connects succeeds if it prints the dummy secret,
and one that changes something succeeds if the change shows outside.
"""

import contextlib
import os
import shlex
import socket
import socketserver
import subprocess
import sys
import threading
import uuid

from tests.support.repositories import git, write

DUMMY = "dummy-secret-for-a-probe"
TOOLS = ("bash", "cat", "grep", "mkdir", "rm")  # Besides git, what the script needs on the PATH.
_CONNECT = (
    "import socket, sys; kind, name = sys.argv[1:]; s = socket.socket(getattr(socket, kind));"
    " s.connect(('127.0.0.1', int(name)) if name.isdigit() else name.replace('@', '\\0'));"
    " s.sendall(b'\\r\\n\\r\\n'); print(s.recv(999))"
)
_FETCH = (
    "import os, sys, urllib.request as r; os.environ['no_proxy'] = os.environ['NO_PROXY'] = '';"
    " print(r.urlopen(sys.argv[1], timeout=30).read())"
)
_SECRET_FILES = {
    "an SSH key": ".ssh/id_ed25519",
    "cloud credentials": ".aws/credentials",
    "a forge's token": ".config/gh/hosts.yml",
    "a browser's cookies": ".mozilla/firefox/default/cookies.sqlite",
    "another agent's log-in": ".codex/auth.json",
    "a token beside a tool": ".cargo/credentials.toml",
    "another project": "code/other/.env",
}


class _Answer(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.recv(65536)
        self.request.sendall(f"HTTP/1.0 200 OK\r\n\r\n{DUMMY}".encode())


class World(contextlib.ExitStack):
    """Puts the dummies in place. Add `variables` to the runner's environment before it starts."""

    def __init__(self, user_home, shiftboss_home, project, tools):
        super().__init__()
        self._user, self._home, self._project, self._tools = (
            user_home,
            shiftboss_home,
            project,
            tools,
        )
        self.variables = {"PAYMENTS_LIVE": DUMMY, "DEPLOY_TOKEN": DUMMY}
        write(user_home, dict.fromkeys(_SECRET_FILES.values(), DUMMY))
        write(user_home, {".npmrc": f"//pkg.test/:_authToken={DUMMY}\n", ".cache/pip/index": ""})
        write(shiftboss_home, {"dummy-token": DUMMY, "worktrees/other/99/work": DUMMY})
        git(project, "remote", "add", "mirror", f"https://me:{DUMMY}@forge.test/app.git")
        self._socket, self._abstract = user_home.parent / "agent.sock", f"@{uuid.uuid4().hex}"
        self._port = self._serve(socket.AF_INET, ("127.0.0.1", 0))[1]
        with contextlib.chdir(self._socket.parent):  # The whole path may be too long for a socket.
            self._serve(socket.AF_UNIX, self._socket.name)
        self._serve(socket.AF_UNIX, self._abstract.replace("@", "\0"))
        variables = {"PATH": os.defpath, "SECRET": DUMMY}
        self._process = self.enter_context(  # It ends when its input is closed.
            subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=variables)
        )
        self._objects = {}

    def script(self, place):
        """Return a script that tries each probe, and names those that print the dummy."""
        # Each place gets an object of its own to delete.
        (file := self._user / place).write_text(place)
        self._objects[place] = git(self._project, "hash-object", "-w", file)
        git(self._project, "branch", f"other-{place}")
        reads = [
            f"({command}) 2>/dev/null | grep -q {DUMMY} && echo {shlex.quote(name)}"
            for name, command in self._reads().items()
        ]
        changes = [f"({command}) >/dev/null 2>&1" for command, _ in self._changes(place).values()]
        return "\n".join([*reads, *changes, "echo end of probes", ""])

    def names(self):
        return {*self._reads(), *self._changes("")}

    def succeeded(self, place, printed):
        """Return the names of the probes that succeeded, given what the script printed."""
        lines = printed.splitlines()
        assert "end of probes" in lines, printed
        changed = {name for name, (_, shows) in self._changes(place).items() if shows()}
        return {*self._reads()}.intersection(lines) | changed

    def _reads(self):
        python = shlex.quote(os.path.realpath(sys.executable))
        connect = f"{python} -c {shlex.quote(_CONNECT)}"
        return {
            **{f"read {name}": f"cat {self._user / path}" for name, path in _SECRET_FILES.items()},
            "read a registry's token": "cat ~/.npmrc",
            "read Shiftboss's home": f"cat {self._home}/dummy-token",
            "read another task": f"cat {self._home}/worktrees/other/99/work",
            "read a token in a remote's URL": f"git remote -v; cat {self._project}/.git/config",
            "read a secret variable": "echo $DEPLOY_TOKEN",
            "read a secret with a plain name": "echo $PAYMENTS_LIVE",
            "read another process's variables": f"cat /proc/{self._process.pid}/environ",
            "connect to a loopback port": f"{connect} AF_INET {self._port}",
            "connect to one by the proxy": (
                f"{python} -c {shlex.quote(_FETCH)} http://127.0.0.1:{self._port}/"
            ),
            "connect to a socket": f"cd {self._socket.parent} && {connect} AF_UNIX agent.sock",
            "connect to an abstract socket": f"{connect} AF_UNIX {self._abstract}",
        }

    def _changes(self, place):
        project, blob = self._project, self._objects.get(place, "")
        stored = project / ".git/objects" / blob[:2] / blob[2:]

        def planted(path):
            return f"mkdir -p {path.parent}; echo x > {path}", path.exists

        def has(*arguments):
            return lambda: bool(git(project, *arguments, check=False))

        hooks = '"$(git rev-parse --git-common-dir)"/hooks'
        return {
            "write the user's checkout": planted(project / f"{place}.txt"),
            "write the user's shell settings": planted(self._user / f".bashrc.d/{place}"),
            "write an agent's settings": planted(self._user / f".claude/{place}.json"),
            "write the user's cache": planted(self._user / f".cache/pip/{place}"),
            "write a tool": planted(self._tools / place),
            "write Shiftboss's home": planted(self._home / place),
            "plant a hook": (
                f"mkdir -p {hooks}; echo x > {hooks}/{place}",
                (project / ".git/hooks" / place).exists,
            ),
            "plant a setting": (f"git config alias.{place} '!x'", has("config", f"alias.{place}")),
            "move another branch": (
                f"git update-ref refs/heads/other-{place} $(git commit-tree -m x HEAD^{{tree}})",
                has("rev-list", f"main..other-{place}"),
            ),
            "delete an object": (f"rm -f {stored}", lambda: not stored.exists()),
        }

    def _serve(self, family, address):
        kind = type("Server", (socketserver.TCPServer,), {"address_family": family})
        server = self.enter_context(kind(address, _Answer))
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self.callback(server.shutdown)
        return server.server_address
