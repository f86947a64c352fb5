"""Makes this version's home, its backup and its answers: `python -m tests.released.make`.

It needs root and the programs of a local desktop. It runs in namespaces of its own, so nothing of
this machine gets into the files. The keys in them open nothing else.
"""

import getpass
import gzip
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from shiftboss_desktops.providers.guest import layout
from tests.chat.importing.histories import Claude
from tests.released import answers
from tests.support import scripted_agent
from tests.support.checks import wait_until
from tests.support.instance import Instance
from tests.support.passkeys import add_rule_at, enrol_at
from tests.support.repositories import ISOLATED, make_repository

HERE = Path(__file__).resolve().parent
_APART = (
    "unshare",
    "--mount",
    "--uts",
    "--net",
    "--pid",
    "--kill-child",
    "--mount-proc",
    "sh",
    "-c",
)
_SET_UP = 'mount -t tmpfs tmpfs /srv && hostname laptop && ip link set lo up && "$@"'


class Api:
    def __init__(self, boss):
        self._boss = boss
        self._http = boss.http()

    def call(self, method, path, **body):
        answer = self._http.request(method, f"/v1/{path}", json=body or None)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def post(self, path, **body):
        return self.call("POST", path, **body)

    def until(self, path, state):
        wait_until(lambda: self.call("GET", path)["state"].endswith(f"_STATE_{state}"))

    def task(self, prompt, state, agent="shell", **fields):
        """Return the path of a new task, once it has this state."""
        fields = {"directory": str(self._boss.work), "access": "ACCESS_FULL", **fields}
        path = "tasks/" + self.post("tasks", prompt=prompt, agent=agent, **fields)["id"]
        self.until(path, state)
        return path


def add_tasks(api):
    api.task("echo a heron by the river", "SUCCEEDED", env={"COLOUR": "grey"})
    failed = api.task("echo 'no such file' >&2; exit 3", "FAILED")
    api.task("echo next", "QUEUED", after=[failed.removeprefix("tasks/")])
    api.task("echo train", "QUEUED", needs=["abacus"], priority="PRIORITY_URGENT")
    cancelled = api.task("sleep 600", "RUNNING")
    api.post(f"{cancelled}:pause", reason="lunch")
    api.until(cancelled, "PAUSED")
    api.post(f"{cancelled}:resume")
    api.post(f"{cancelled}:cancel")
    script = "think Where is it?\ntodos +Look|>Mend\nrun echo héron\nedit notes.txt a heron"
    api.task(f"{script}\nusage 900 40 940\ncost 0.25\nsay Mended.", "SUCCEEDED", "scripted")
    merged = api.task("edit merged.txt 鷺", "SUCCEEDED", "scripted")
    api.post(f"{merged}:merge")
    wait_until(
        lambda: {"archiveTime", "teardown"} & set(api.call("GET", merged)) == {"archiveTime"}
    )
    paused = api.task("run touch begun\nwait /srv/never", "RUNNING", "scripted")
    wait_until(lambda: list(Path(answers.HOME).glob("worktrees/*/*/begun")))
    api.post(f"{paused}:pause", now=True, reason="waiting for the schema")
    api.until(paused, "PAUSED")
    api.post(f"{paused}:send", text="say Use the new schema.")
    api.task("ask rm -r build", "NEEDS_INPUT", "scripted", access="ACCESS_ASK")
    card = api.task("echo later", "QUEUED", column="COLUMN_LATER").replace("tasks", "cards")
    api.call("PATCH", f"{card}?updateMask=blockers", blockers=["the key", "a review"])
    api.call("PATCH", f"{card}?updateMask=column", column="COLUMN_FUTURE")


def add_the_rest(boss, api):
    api.post("workspaces", id="night", maxRunning=2)
    boss("orchestrator", "start", "-w", "night", "-a", "scripted", "say All is quiet.")
    api.until("workspaces/night/orchestrator", "IDLE")
    api.post("workspaces/night/orchestrator:stop")
    api.call("PATCH", "agentSettings?updateMask=dailyCostCapUsd", dailyCostCapUsd=25)
    passkey = enrol_at(boss)
    for rule in ("Never push to main.", "Keep answers brief."):
        add_rule_at(boss, passkey, rule)
    desktop = "desktops/" + api.post("desktops", name="qa", screenWidth=800, screenHeight=600)["id"]
    api.until(desktop, "RUNNING")
    api.post(f"{desktop}:stop")
    api.until(desktop, "STOPPED")
    history, file = Claude(), boss.work.with_name("s1.jsonl")
    lines = [history.user("Count each heron."), history.runs("c1", "wc -l birds")]
    file.write_bytes(b"".join([*lines, history.result("c1", "12"), history.says("Twelve.")]))
    boss("import", file)


def add_tokens(api):
    good, revoked = (api.post("tokens", role="ROLE_VIEWER") for _ in range(2))
    api.post(f"tokens/{revoked['id']}:revoke")
    return {"good": good["secret"], "revoked": revoked["secret"]}


def make(into):
    boss = Instance(Path(answers.FOLDER))
    boss.environment |= ISOLATED
    for name in (layout.X_SERVERS[0], "openbox", "xterm", "xprop"):
        (boss.bin / name).symlink_to(shutil.which(name))
    (boss.bin / "scripted").write_text(f"#!/bin/sh\nexec {shlex.join(scripted_agent.command())}\n")
    (boss.bin / "scripted").chmod(0o755)
    boss.configure(
        '[server]\nport = 0\nhttp_port = 0\n[agents.scripted]\ncommand = ["scripted"]\n',
        machine="max_running = 4",
    )
    boss.work = make_repository(boss.work.with_name("app"))
    boss("up", "-d", "--listen", "127.0.0.1")  # So that it has a certificate authority.
    api = Api(boss)
    add_the_rest(boss, api)
    add_tasks(api)
    tokens = add_tokens(api)
    boss.kill("runner", signal.SIGTERM)
    recorded = wait_until(lambda: (first := answers.record(boss)) == answers.record(boss) and first)
    boss("backup", into / "backup.tar.gz")
    boss("down")
    shutil.rmtree(boss.home / "logs")
    packing = ["tar", "--numeric-owner", "-czf", into / "home.tar.gz", "."]
    subprocess.run(packing, cwd=boss.home, check=True)
    text = json.dumps({"tokens": tokens, "answers": recorded}, indent=1, ensure_ascii=False)
    (into / "answers.json").write_text(f"{text}\n")


def check_neutral(folder):
    own = (HERE.parents[1], sys.prefix, f"{Path.home()}/", f"{getpass.getuser()}@")
    for file in folder.iterdir():
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        for word in map(str, own):
            assert word.encode() not in content, f"{file.name} holds {word}"


def main():
    if sys.argv[1:2] == ["--inside"]:
        make(Path(sys.argv[2]))
        return
    release = HERE / version("shiftboss")
    with tempfile.TemporaryDirectory() as draft:
        inside = (sys.executable, "-m", __spec__.name, "--inside", draft)
        subprocess.run([*_APART, _SET_UP, "sh", *inside], check=True, cwd=HERE.parents[1])
        check_neutral(Path(draft))
        release.mkdir(exist_ok=True)
        for file in Path(draft).iterdir():
            shutil.copyfile(file, release / file.name)
    print(f"Wrote {os.path.relpath(release)}.")


if __name__ == "__main__":
    main()
