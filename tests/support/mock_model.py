"""Usage: python -m tests.support.mock_model PORT FOLDER COMMAND...

Runs COMMAND while a scripted model serves on loopback. Lines of the latest prompt say what the
model does. It makes one call for each, in order, and then says "Done."

    RUN: COMMAND       call the agent's shell tool
    ESCALATE: COMMAND  the same, but ask Codex to run it outside its sandbox
    WRITE: PATH TEXT   make a file with the agent's own tool
    REWRITE: PATH TEXT the same for a file that exists, which Claude must read first
    CALL: TOOL JSON    call any tool; Codex has an MCP server's as NAMESPACE/NAME
    PLAN: TEXT         submit a plan in the way that the agent instructs its model to
    SAY: TEXT          end with this text
    REFUSE:            end with a model's refusal

In what Shiftboss quotes, a check's output or a commit's subject, a directive counts only after
"HINT ". The model never repeats a command's output, so any such output came from the agent itself.
Each request is added to FOLDER/requests.jsonl. While FOLDER/fault holds "limit", "quota", "rate",
"key" or "context", every request gets that error. If FOLDER/vnc is a socket, DISPLAY's VNC port is
forwarded to it. Likewise, port N is forwarded to FOLDER/port-N.
"""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.forwarding import forward, unix_connection
from tests.support.model_apis import BY_PATH_END, INPUT_TOKENS, OUTPUT_TOKENS, Move, window_headers

__all__ = ["ANSWER", "INPUT_TOKENS", "OUTPUT_TOKENS"]

ANSWER = "Done."
DIRECTIVE = re.compile(
    r"(?m)^(?:(?:>|- A commit:) HINT )?(RUN|ESCALATE|WRITE|REWRITE|CALL|PLAN|SAY|REFUSE): ?(.*)$"
)
# Agents add texts of their own to the user's, each in a tag, or to go with a picture.
ADDED = re.compile(
    r"\s*<([\w-]+)[^>]*>.*</\1>\s*|Attached media from tool result:|\[Image: source: .*\]"
    r"|Image file at path \S+",
    re.DOTALL,
)


def next_move(api, request):
    prompt, results = "", 0
    for text in api.heard(request):
        if text is None:
            results += 1
        elif text.strip() and not ADDED.fullmatch(text):
            prompt, results = text, 0
    offered = {
        tool.get("name")
        for entry in request.get("tools") or ()
        for tool in entry.get("functionDeclarations") or [entry.get("function", entry)]
    }
    # For some models Codex lists its tools in the input. None is a shell, so only CALL uses them.
    listed = json.dumps([item.get("tools") for item in request.get("input", ())])
    offered |= {name for name in re.findall(r"CALL: (\w+) ", prompt) if f'"{name}"' in listed}
    # A side request, such as for the conversation's title, offers no tools.
    script = list(steps(prompt, offered))[results:] if offered else ()
    return move_for(*script[0], offered) if script else Move(ANSWER)


def steps(prompt, offered):
    for directive, rest in DIRECTIVE.findall(prompt):
        if directive == "REWRITE" and "Read" in offered:
            yield "CALL", f"Read {json.dumps({'file_path': rest.partition(' ')[0]})}"
        yield "WRITE" if directive == "REWRITE" else directive, rest


def move_for(directive, rest, offered):
    first, _, others = rest.partition(" ")
    match directive:
        case "SAY":
            return Move(rest)
        case "REFUSE":
            return Move("I will not do that.", refuses=True)
        case "CALL":
            return Move(tool=first, arguments=json.loads(others))
        case "PLAN" if "exec_command" in offered:
            return Move(f"<proposed_plan>\n{rest}\n</proposed_plan>")
        case "PLAN" if "Bash" in offered:  # Claude has this tool, though it does not list it.
            return Move(tool="ExitPlanMode", arguments={"plan": rest})
        case "PLAN" if {"exit_plan_mode", "run_shell_command"} <= offered:  # Qwen Code's.
            return Move(tool="exit_plan_mode", arguments={"plan": rest})
        case "PLAN" if "exit_plan_mode" in offered:  # Gemini's plan is a file, written just before.
            return Move(tool="exit_plan_mode", arguments={"plan_filename": "plan.md"})
        case "PLAN":
            return Move(rest)
        case "WRITE":
            patch = f"*** Begin Patch\n*** Add File: {first}\n+{others}\n*** End Patch\n"
            calls = {
                "Write": {"file_path": first, "content": f"{others}\n"},
                "write_file": {"file_path": first, "content": f"{others}\n"},
                "write": {"filePath": first, "content": f"{others}\n"},
                "apply_patch": {"patch": patch},
                "create": {"path": first, "file_text": f"{others}\n"},
            }
            if "run_typescript" in offered:  # Mistral Vibe has the same name for its tool.
                calls["write_file"] = {"path": first, "content": f"{others}\n"}
        case _:
            outside = {"sandbox_permissions": "require_escalated", "justification": "May I?"}
            calls = {tool: {"command": rest} for tool in ("Bash", "run_shell_command", "bash")}
            calls["exec_command"] = {"cmd": rest, **(outside if directive == "ESCALATE" else {})}
    for tool in offered & calls.keys():
        return Move(tool=tool, arguments=calls[tool])
    return Move("I have no tool for that.")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        path, folder = urlsplit(self.path).path, self.server.folder
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        api = next((api for end, api in BY_PATH_END.items() if path.endswith(end)), None)
        if not api:
            self.answer(404, "{}")
            return
        with (folder / "requests.jsonl").open("ab", buffering=0) as log:
            keys = (self.headers[name] for name in ("authorization", "x-api-key", "x-goog-api-key"))
            key = next(filter(None, keys), "").removeprefix("Bearer ")
            log.write(json.dumps({"path": path, "key": key, **request}).encode() + b"\n")
        if (fault := folder / "fault").exists():
            status, error, headers = api.faults()[fault.read_text()]
            self.answer(status, json.dumps({"type": "error", "error": error}), headers)
            return
        events = api.events(request, next_move(api, request))
        if path.endswith(":generateContent"):
            self.answer(200, json.dumps(events[0]))
        else:
            headers = {"content-type": "text/event-stream", **window_headers()}
            self.answer(200, "".join(map(frame, events)), headers)

    def answer(self, status, text, headers=()):
        usual = {"content-type": "application/json", "content-length": len(text.encode())}
        with contextlib.suppress(ConnectionError):  # An agent that is cancelled hangs up.
            self.send_response(status)
            for name, value in (usual | dict(headers)).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        """Log nothing: standard error is the agent's, and Shiftboss quotes it when a run fails."""


def frame(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def main():
    port, folder, *command = sys.argv[1:]
    server = ThreadingHTTPServer(("127.0.0.1", int(port)), Handler)
    server.folder = Path(folder)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    bridges = {int(path.name.removeprefix("port-")): path for path in Path(folder).glob("port-*")}
    if (vnc := Path(folder, "vnc")).exists():
        bridges[5900 + int(os.environ["DISPLAY"].removeprefix(":"))] = vnc
    for number, bridge in bridges.items():
        forward(socket.create_server(("127.0.0.1", number)), partial(unix_connection, bridge))
    sys.exit(subprocess.call(command))


if __name__ == "__main__":
    main()
