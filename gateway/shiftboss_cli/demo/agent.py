"""The demo's agent: a stand-in with no model, which follows the script that its prompt belongs to.

Usage: python -m shiftboss_cli.demo.agent FOLDER     It changes nothing outside FOLDER.
"""

import json
import os
import re
import subprocess
import sys
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path

from shiftboss_cli.demo import reviewer
from shiftboss_cli.demo.connection import AcpConnection, Cancelled, Message
from shiftboss_cli.demo.player import Denied, Limited, Player
from shiftboss_cli.demo.scripts import WHAT_I_AM, Script, Step, script_for

# Prefixes of the messages that Shiftboss itself sends to an agent.
_ONLY_PLAN = "Only plan for now"
_SYSTEM_PREFIXES = (_ONLY_PLAN, "Your plan is approved", "You were interrupted", "This request was")
_DENIAL = "This request was denied"
_CONFLICT = "Your work conflicts with"
_FINDINGS = "A second agent,"

_MARKED = re.compile(r"^<{7} .*?\n(.*?)^={7}\n(.*?)^>{7} .*?\n", re.M | re.S)
_NO_PLAN = f"{WHAT_I_AM} My plan:\n\n1. Look around.\n2. Write your request down under `notes/`."
_DENIED = "That was denied, so I have stopped here. Send me a message to go on."


@dataclass
class SessionState:
    """A conversation's state, which is saved so that a later agent process can resume it."""

    begun: bool = False
    script: Script = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)  # The steps that remain.
    planned: bool = False


class Agent:
    def __init__(self, folder: Path, connection: AcpConnection) -> None:
        self._folder = folder
        self._connection = connection
        self._state = SessionState()
        self._tool_servers: list[Message] = []

    def serve(self) -> None:
        for request in self._connection.requests():
            try:
                result = self._answer(request["method"], request.get("params", {}))
            except NotImplementedError:
                error = {"code": -32601, "message": "Method not found"}
                self._connection.send(id=request["id"], error=error)
            except Limited as limit:
                error = {"code": -32603, "message": str(limit)}
                self._connection.send(id=request["id"], error=error)
            else:
                self._connection.send(id=request["id"], result=result)

    def _answer(self, method: str, params: Message) -> Message:
        match method:
            case "initialize":
                return {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}
            case "session/new" | "session/load":
                os.chdir(params["cwd"])
                self._connection.session = params.get("sessionId") or str(uuid.uuid4())
                kept = json.loads(self._path.read_text()) if self._path.exists() else {}
                self._state = SessionState(**kept)
                self._tool_servers = params.get("mcpServers", [])
                return {"sessionId": self._connection.session}
            case "session/prompt":
                try:
                    self._take_turn("\n".join(part.get("text", "") for part in params["prompt"]))
                except Cancelled:
                    return {"stopReason": "cancelled"}
                return {"stopReason": "end_turn"}
        raise NotImplementedError

    def _take_turn(self, text: str) -> None:
        state = self._state
        if server := reviewer.server_among(self._tool_servers):
            Player(self._connection, [], brisk=True).play({"say": reviewer.judge(text, server)})
            return
        prompt = "\n\n".join(
            part for part in text.split("\n\n") if not part.startswith(_SYSTEM_PREFIXES)
        )
        if not state.begun:
            state.begun, state.script = True, script_for(text)
            if attempts := state.script.pop("attempts", None):
                # The ids of attempts are consecutive, so each gets another script.
                state.script |= attempts[int(os.environ["SHIFTBOSS_TASK_ID"]) % len(attempts)]
            state.steps = state.script.pop("steps", None) or self._write_down(prompt)
        elif text.startswith(_CONFLICT):
            state.steps = _keep_both_sides()
        elif text.startswith(_FINDINGS):
            state.steps = [{"say": state.script.get("answer", WHAT_I_AM), "delay": 0}]
        elif _DENIAL in text:
            state.steps = [{"say": _DENIED, "delay": 0}]
        elif prompt and not text.startswith(_ONLY_PLAN):
            state.steps += state.script.pop("again", None) or self._write_down(prompt)
        self._save()
        steps = self._plan() if text.startswith(_ONLY_PLAN) else state.steps
        player = Player(self._connection, state.script.get("todos", []), brisk=self._is_brisk)
        while steps:
            try:
                player.play(steps[0])
                del steps[0]
            except Denied:
                steps[:] = [{"say": _DENIED, "delay": 0}]
            except Limited:
                del steps[0]
                raise
            finally:
                self._save()
        # Play later turns at normal speed, since the user is watching.
        state.script["brisk"] = False
        self._save()

    def _plan(self) -> list[Step]:
        steps: list[Step] = list(self._state.script.get("planning", [{"say": _NO_PLAN}]))
        if self._state.planned and "planning" in self._state.script:
            steps = [{"say": f"{WHAT_I_AM} So the plan stands.\n\n{steps[-1]['say']}"}]
        self._state.planned = True
        return steps

    def _write_down(self, prompt: str) -> list[Step]:
        """Return the steps for a prompt that has no script: they save it to a note file."""
        if not Path.cwd().is_relative_to(self._folder):
            return [{"say": f"{WHAT_I_AM} I change nothing outside the demo's own folder."}]
        note = Path("notes", f"task-{os.environ['SHIFTBOSS_TASK_ID']}.md")
        earlier = note.read_text("utf-8") if note.exists() else "# To do\n"
        outcome = f"So I wrote it down in `{note}`, where a real agent would have done the work."
        return [
            {"think": "No script covers this, so the honest thing is to keep it.", "delay": 0.5},
            {"edit": str(note), "new": f"{earlier}\n{prompt.strip()}\n", "delay": 1},
            {"say": f"{WHAT_I_AM} {outcome}", "delay": 1},
        ]

    @property
    def _is_brisk(self) -> bool:
        return bool(self._state.script.get("brisk"))

    @property
    def _path(self) -> Path:
        return Path.home() / f".stand-in-{self._connection.session}.json"

    def _save(self) -> None:
        draft = self._path.with_suffix(".new")
        draft.write_text(json.dumps(asdict(self._state)))
        draft.replace(self._path)


def _keep_both_sides() -> list[Step]:
    """Return the steps that resolve every conflict in the directory."""
    search = ["git", "grep", "--files-with-matches", "^<<<<<<< "]
    steps: list[Step] = [
        {"edit": name, "old": found[0], "new": found[2] + found[1], "delay": 0}
        for name in subprocess.run(search, capture_output=True, text=True).stdout.splitlines()
        for found in _MARKED.finditer(Path(name).read_text("utf-8"))
    ]
    return [*steps, {"say": "I kept both sides of each conflict.", "delay": 0}]


if __name__ == "__main__":
    Agent(Path(sys.argv[1]), AcpConnection()).serve()
