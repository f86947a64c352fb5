"""A whole Shiftboss with real work in it, at which generated requests can do no harm."""

import contextlib
import signal

import grpc
import psutil

from shiftboss.access.v1.roles_pb2 import Role
from shiftboss_common.auth.tokens import OWN_MACHINE_TOKEN_ID, Caller, Signer
from shiftboss_common.home import Home
from shiftboss_common.rpc.invitations import read_invitation
from shiftboss_common.rpc.links import CHANNEL_OPTIONS
from tests.chat.importing.histories import talk
from tests.dashboard.crew import Crew
from tests.fuzz.idle_runner import IdleRunner
from tests.support.instance import Instance
from tests.support.passkeys import add_rule_at, enrol_at
from tests.support.repositories import make_repository

# The scratch PATH has no VNC server, so no desktop starts either.
_SETTINGS = '[server]\nlisten = "127.0.0.1:7422"\n[desktops]\nprovider = "local"'


class Target:
    def __init__(self, folder):
        interfaces = [name for name, state in psutil.net_if_stats().items() if state.isup]
        assert interfaces == ["lo"], "this needs a network namespace with nothing but loopback"
        self.boss = Instance(folder)
        self.crew = Crew(self.boss, _SETTINGS)
        self._signer = Signer.of(Home(self.boss.home))

    @contextlib.contextmanager
    def serving(self):
        with contextlib.ExitStack() as stack:
            stack.callback(self.boss.close)
            self.crew.up()
            self._do_real_work()
            self.boss.kill("runner", signal.SIGTERM)
            server = self.boss.endpoints["pids"]["server"]
            assert not [p for p in self.boss.processes() if "runner" in p.cmdline()]
            address = self.boss.endpoints["grpc"]
            self.channel = stack.enter_context(grpc.insecure_channel(address, CHANNEL_OPTIONS))
            self.http = stack.enter_context(self.boss.http())
            self.http.headers["authorization"] = f"Bearer {self.token('owner')}"
            runner = IdleRunner(self.channel, self.token("machine"), self.boss.work)
            stack.callback(runner.close)
            yield self
            assert runner.is_connected and self.boss.endpoints["pids"]["server"] == server

    def token(self, role, rpc=""):
        """Return a token that no list shows, so that no generated request can revoke it."""
        id, subject = "fuzzer", ""
        if role == "machine":
            id, subject = OWN_MACHINE_TOKEN_ID, "laptop"
        elif role == "orchestrator":
            id, subject = self.get("/v1/workspaces/default/orchestrator")["tokenId"], "default"
        elif rpc == "RedeemInvitation":
            return read_invitation(self.post("/v1/invitations", join=True)["text"]).token
        elif role == "invited":
            return self.post("/v1/loginCodes", role="ROLE_VIEWER")["code"]
        return self._signer.sign(Caller(id, Role.Value(f"ROLE_{role.upper()}"), subject))

    def get(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def post(self, path, **body):
        return self.http.post(path, json=body).json()

    def restock(self):
        """Recreate what requests use up.

        Errors for what still exists, or is forbidden, are expected.
        """
        for agent in ("shell", "scripted", "scripted"):
            self.post("/v1/tasks", prompt="needle", agent=agent, directory=str(self.boss.work))
        held = self.post("/v1/tasks", prompt="held", agent="scripted", column="COLUMN_LATER")
        self.post(f"/v1/tasks/{held.get('id')}:send", text="and this")
        self.post("/v1/workspaces", id="spare")
        self.post("/v1/desktops", name="desk")
        nightly = {"prompt": "needle", "agent": "shell", "directory": str(self.boss.work)}
        tasks = {"entries": [{"task": nightly}]}
        self.post("/v1/schedules", id="nightly", cron="0 2 * * *", zone="UTC", tasks=tasks)
        self.post("/v1/tasks/3/comments", text="needle")
        self.post("/v1/machines/laptop:undrain")
        # A limit that a request has set would keep every later task in the queue.
        for path in ("workspaces/default", "agentSettings", "accounts/scripted"):
            self.http.patch(f"/v1/{path}", params={"updateMask": "*"}, json={})
        wanted = {"agent": "scripted", "access": "ACCESS_FULL", "directory": str(self.boss.work)}
        self.post("/v1/workspaces/default/orchestrator:start", orchestrator=wanted)

    def _do_real_work(self):
        boss, crew = self.boss, self.crew
        repository = make_repository(boss.work / "shop")
        crew.call("POST", "/v1/workspaces", id="web")
        script = ("think hm", "todos +a|b", "run printf needle", "edit a.txt needle", "say done")
        script += ("usage 5 6 7", "cost 1")
        ends = {
            crew.queue("seq 3000; printf needle", agent="shell"): "SUCCEEDED",
            crew.queue("false", agent="shell", workspace="web"): "FAILED",
            crew.queue(*script, directory=repository, access="ACCESS_FULL"): "SUCCEEDED",
        }
        for number in range(4):
            history = talk(*["a needle", "hay"] * 4, session=f"s{number}")
            (boss.work / f"{number}.jsonl").write_bytes(history)
        boss("import", *boss.work.glob("*.jsonl"))
        self.passkey = enrol_at(boss)
        add_rule_at(boss, self.passkey, "Be brief.")
        crew.call("POST", "/v1/tokens", role="ROLE_VIEWER")
        for id, state in ends.items():
            crew.until(id, state)
