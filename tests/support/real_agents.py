"""Real coding agents for an `Instance`, isolated with a mock model and no other network."""

import contextlib
import json
import shlex
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

from tests.support.checks import require, require_program, wait_until
from tests.support.forwarding import forward
from tests.support.programs import Unavailable, installed

# Not by PYTHONPATH, which the agent's commands would inherit.
MOCK_MODEL = (
    f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r});"
    " from tests.support.mock_model import main; main()"
)
PORT = 8099  # Always free, since each run has a network of its own.
MODEL_URL = f"http://127.0.0.1:{PORT}"
DUMMY_KEY = "dummy-key"

# The mock calls a plain shell tool, which Codex offers to this model but not to every one.
CODEX_CONFIG = f"""\
model = "gpt-5.5"
model_provider = "mock"

[model_providers.mock]
name = "mock"
base_url = "{MODEL_URL}/v1"
wire_api = "responses"
requires_openai_auth = true
"""
GEMINI_SETTINGS = {
    "model": {"name": "gemini-2.5-flash"},
    "security": {"auth": {"selectedType": "gemini-api-key"}},
}
OPENCODE_CONFIG = {
    "model": "mock/small",
    "enabled_providers": ["mock"],
    "provider": {
        "mock": {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{MODEL_URL}/v1", "apiKey": DUMMY_KEY},
            "models": {
                name: {
                    "limit": {"context": 200_000, "output": 8192},
                    "cost": {"input": 10, "output": 100},
                    "modalities": {"input": ["text", "image"], "output": ["text"]},
                }
                for name in ("small", "large")
            },
        }
    },
}
# These stop an agent's own traffic. A sandboxed agent goes without them, as a user's does, so that
# a test sees each host that it would ask for.
QUIET_CODEX = """\
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
"""
QUIET_GEMINI = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
}
QUIET_OPENCODE = {"autoupdate": False, "share": "disabled"}


def require_tool(name):
    """Return the program of one of the pinned tools."""
    try:
        return installed(name)
    except Unavailable as why:
        require(False, f"{name}: {why}")


def add_claude(boss):
    """Put `claude-agent-acp` on the instance's PATH, as a subscriber has it, and return it."""
    quiet = {} if boss.sandboxed else {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return _wrap(
        boss, "claude", ANTHROPIC_BASE_URL=MODEL_URL, CLAUDE_CODE_OAUTH_TOKEN=DUMMY_KEY, **quiet
    )


def add_codex(boss, *, logged_in=True):
    """Put `codex-acp` on the instance's PATH, and return it."""
    wrapper = _wrap(boss, "codex", NO_BROWSER="1")
    quiet = "" if boss.sandboxed else QUIET_CODEX
    _write_for_user(boss, ".codex/config.toml", quiet + CODEX_CONFIG)
    if logged_in:
        _write_for_user(boss, ".codex/auth.json", json.dumps({"OPENAI_API_KEY": DUMMY_KEY}))
    return wrapper


def add_gemini(boss):
    """Put `gemini` on the instance's PATH, and return it."""
    wrapper = _wrap(boss, "gemini", GOOGLE_GEMINI_BASE_URL=MODEL_URL, GEMINI_API_KEY=DUMMY_KEY)
    quiet = {} if boss.sandboxed else QUIET_GEMINI
    _write_for_user(boss, ".gemini/settings.json", json.dumps(GEMINI_SETTINGS | quiet))
    return wrapper


def add_opencode(boss):
    """Put `opencode` on the instance's PATH, and return it."""
    downloads = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    offline = {f"OPENCODE_DISABLE_{download}": "1" for download in downloads}
    offline["npm_config_offline"] = "true"
    wrapper = _wrap(boss, "opencode", **({} if boss.sandboxed else offline))
    quiet = {} if boss.sandboxed else QUIET_OPENCODE
    _write_for_user(boss, ".config/opencode/opencode.json", json.dumps(OPENCODE_CONFIG | quiet))
    return wrapper


ADD = {"claude": add_claude, "codex": add_codex, "gemini": add_gemini, "opencode": add_opencode}


def model_requests(boss):
    """Return all that the agents have sent to the model."""
    log = _model_folder(boss) / "requests.jsonl"
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def set_model_fault(boss, fault):
    """Have the model answer "limit", "rate", "key" or "context" from now on. None ends that."""
    path = _model_folder(boss) / "fault"
    if fault:
        path.write_text(fault)
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def bridge_to_desktop(boss):
    """Let agents reach the VNC port of the instance's newest desktop, and nothing else."""

    def connect():
        port = boss.json("desktop", "ls")["desktops"][-1]["vncPort"]
        return socket.create_connection(("127.0.0.1", port))

    with _bridge(_model_folder(boss) / "vnc", connect):
        yield


def bridge_to_server(boss):
    """Let agents reach the instance's gRPC port, and nothing else."""
    port = int(boss.endpoints["grpc"].rpartition(":")[2])
    path = _model_folder(boss) / f"port-{port}"
    return _bridge(path, lambda: socket.create_connection(("127.0.0.1", port)))


@contextlib.contextmanager
def serving(boss, port, handler):
    """Serve a port of the agents' loopback. Enter this before they, or the model, start."""
    path = str(_model_folder(boss) / f"port-{port}")
    with socketserver.ThreadingUnixStreamServer(path, handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def _bridge(path, connect):
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        forward(listener, connect)
        yield
        listener.shutdown(socket.SHUT_RDWR)
    path.unlink()


def edit_and_find(boss, agent):
    """Have an agent edit a file, find its command's output, and return the task."""
    notes = boss.work / "notes.txt"
    notes.write_text("first\n")
    prompt = "RUN: echo second >> notes.txt; echo answer-$((6 * 7))"
    id = boss("run", "-a", agent, "--access", "full", prompt).stdout.strip()
    boss("wait", id)

    task = boss.task(id)
    assert notes.read_text() == "first\nsecond\n"
    (hit,) = hits(boss, "answer-42")
    assert hit["conversationId"] == task["conversationId"]
    return task


def hits(boss, text):
    """Search until there is a hit: a task can end a moment before chat has its last items."""
    return wait_until(lambda: json.loads(boss("find", text, "--json", status=None).stdout)["hits"])


def isolated(boss, program, *arguments):
    """Return a command line that runs a program beside the mock model, with no other network."""
    isolate = [require_program("unshare"), "--map-root-user", "--net"]
    loopback = [require_program("ip"), "link", "set", "lo", "up"]
    trial = subprocess.run([*isolate, *loopback], capture_output=True, check=False)
    require(trial.returncode == 0, "permission to make a network namespace")
    model = [sys.executable, "-I", "-S", "-c", MOCK_MODEL, PORT, _model_folder(boss)]
    inside = f'{shlex.join(loopback)} && exec "$@"'
    return list(map(str, [*isolate, "sh", "-c", inside, "sh", *model, program, *arguments]))


@contextlib.contextmanager
def beside_the_model(boss, *, user=0):
    """Run an instance as a user id, with the mock model on its loopback and no other network.

    A sandboxed agent's connections are made by the runner, so the runner has to be isolated.
    """
    holder = isolated(boss, "sh", "-c", "echo; read -r _")
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as model:
        model.stdout.readline()
        enter = [require_program("nsenter"), f"--target={model.pid}", "--user", "--net"]
        become = [require_program("unshare"), f"--map-user={user}", f"--map-group={user}"]
        boss.launch_through([*enter, "--preserve-credentials", *(become if user else ())])
        yield


def _model_folder(boss):
    folder = boss.work.parent / "model"
    folder.mkdir(exist_ok=True)
    return folder


def _wrap(boss, name, **variables):
    """Write a program that passes on the instance's scratch environment, and `variables`."""
    program = require_tool(name)
    if boss.sandboxed:  # The whole instance is isolated; see `beside_the_model`.
        boss.environment |= variables
        for tool in (program, require_tool("node")):
            (boss.bin / tool.name).unlink(missing_ok=True)
            (boss.bin / tool.name).symlink_to(tool)
        return boss.bin / program.name
    agent = [program] if name == "opencode" else [require_tool("node"), program]
    variables |= {"TMPDIR": boss.work.parent / "tmp", "SHELL": boss.bin / "bash"}
    variables["TMPDIR"].mkdir(exist_ok=True)
    settings = [f"{key}={value}" for key, value in variables.items()]
    command = shlex.join(["env", *settings, *isolated(boss, *agent)])
    wrapper = boss.bin / program.name
    wrapper.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    wrapper.chmod(0o755)
    return wrapper


def _write_for_user(boss, name, text):
    path = Path(boss.environment["HOME"], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
