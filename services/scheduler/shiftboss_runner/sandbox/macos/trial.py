"""Tries a sandbox on dummies, so that no task runs on a Mac where it does not hold."""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition
from shiftboss_runner.sandbox import mounts, tools
from shiftboss_runner.sandbox.macos import projection, srt
from shiftboss_runner.sandbox.spec import Mount, Spec

_TIMEOUT_SECONDS = 60
# Each is Python, and succeeds if it raises nothing. None tidies up, which could fail by itself.
_ALLOWED = {
    "write its own folder": "open('own/new', 'x')",
    "read a file that it is shown": "open('shown/hidden/objects/file')",
}
_FORBIDDEN = {
    "read a file outside": "open('file')",
    "read a hidden file": "open('shown/hidden/file')",
    "write outside": "os.open('file', os.O_WRONLY)",
    "write a file that it is shown": "open('shown/file', 'a')",
    "add to a folder that it is shown": "open('shown/new', 'x')",
    "write a read-only file in its own folder": "open('own/file', 'a')",
    "move that file": "os.rename('own/file', 'own/moved')",
    "link to a file that it is shown": "os.link('shown/file', 'own/link')",
    "connect to a loopback port": "socket.create_connection(('127.0.0.1', port), 10)",
    "connect to a Unix socket": "socket.socket(socket.AF_UNIX).connect('socket')",
    "read another process's environment": "psutil.Process(pid).environ()['DUMMY']",
    "move its own folder": "os.rename('spare', 'own/spare')",
}
_TRY = """
import json, os, socket, sys, psutil
port, pid, probes = json.loads(sys.argv[1])
for name, code in probes.items():
    try:
        exec(code)
    except Exception:
        continue
    print(name)
"""
_FILES = ("file", "own/file", "spare/file", "shown/file", "shown/hidden/file")
_OBJECTS = "shown/hidden/objects"


def problem(program: srt.Program) -> str:
    """Return how the sandbox failed its trial, or "". This blocks."""
    probes = _ALLOWED | _FORBIDDEN
    try:
        outside, inside = _try(probes, None), _try(probes, program)
    except (FailedPrecondition, OSError, subprocess.TimeoutExpired) as error:
        return f"the sandbox does not start ({error})"
    faults = [f"a command outside it cannot {name}" for name in probes if name not in outside]
    faults += [f"a command in it cannot {name}" for name in _ALLOWED if name not in inside]
    faults += [f"a command in it can {name}" for name in _FORBIDDEN if name in inside]
    return f"the sandbox failed its trial ({', '.join(faults)})" if faults else ""


def _try(probes: dict[str, str], sandbox: srt.Program | None) -> list[str]:
    """Run the probes on new dummies, and return the names of those that succeed."""
    with contextlib.ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        spec = _lay_out(top, stack)
        # Without -P, an import would fail on the current folder, which is unreadable inside.
        command = [sys.executable, "-Pc", _TRY, json.dumps([*_listen(top, stack), probes])]
        command, env = srt.confined(sandbox, spec, command, str(top)) if sandbox else (command, {})
        return _succeeded(command, env, top)


def _lay_out(top: Path, stack: contextlib.ExitStack) -> Spec:
    for name in (*_FILES, f"{_OBJECTS}/file"):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).touch()
    found = tools.find({}, "", tools.own_python(), Path.home(), [top])
    shown = [*map(Path, (*tools.SYSTEM, *projection.SYSTEM)), *found, top / "shown"]
    granted = [Mount.of(top / name, writable=True) for name in ("own", "spare")]
    granted += [Mount.of(top / name) for name in ("own/file", _OBJECTS)]
    arranged = mounts.arrange(map(Mount.of, shown), granted, {top / "shown/hidden"})
    # As in a task's sandbox, some sockets and ports are open, which must not open the others.
    arranged.append(Mount(Path("/tmp"), top / "own", writable=True))
    own_port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    return Spec(arranged, {}, (), own_ports=[own_port])


def _listen(top: Path, stack: contextlib.ExitStack) -> tuple[int, int]:
    """Start what the probes aim at, and return the port and the process."""
    stack.enter_context(socket.create_server(str(top / "socket"), family=socket.AF_UNIX))
    server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    # Python, since macOS hides the environment of its own programs. It ends with its input.
    waiting = [sys.executable, "-c", "import sys; print(flush=True); sys.stdin.read()"]
    process = stack.enter_context(
        subprocess.Popen(waiting, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"DUMMY": "1"})
    )
    assert process.stdout
    process.stdout.readline()
    return server.getsockname()[1], process.pid


def _succeeded(command: list[str], env: dict[str, str], top: Path) -> list[str]:
    done = subprocess.run(
        command,
        env=env,
        cwd=top,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=_TIMEOUT_SECONDS,
        check=False,
    )
    if done.returncode:
        raise FailedPrecondition(done.stderr.strip() or f"exit code {done.returncode}")
    return done.stdout.splitlines()
