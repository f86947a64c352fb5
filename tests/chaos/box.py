"""The namespaces that a trial runs in, where every process and cgroup is its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
_SCRIPT = ROOT / "tests/support/box.sh"
_PROGRAMS = ("cc", "git", "ip", "unshare", "nsenter", "Xtigervnc", "openbox", "xterm")


def missing():
    """Return what this machine lacks for a trial."""
    lacking = [program for program in _PROGRAMS if not shutil.which(program)]
    return lacking if os.geteuid() == 0 else ["root", *lacking]


def run(module, *arguments):
    # gRPC's fork handlers and log lines are of no use to a client that only starts programs.
    quiet = {"GRPC_ENABLE_FORK_SUPPORT": "0", "GRPC_VERBOSITY": "NONE"}
    command = ["bash", _SCRIPT, sys.executable, "-m", module, *arguments]
    return subprocess.run(command, cwd=ROOT, env=os.environ | quiet, check=False).returncode


def settle_in(*needed):
    """Exit unless inside a box. Hide /tmp, where X servers keep locks, except for `needed`."""
    first = Path("/proc/1/cmdline").read_text().split("\0")
    if os.getppid() != 1 or first[1:3] != [str(_SCRIPT), "--inside"]:
        sys.exit("A trial kills processes, so it runs only in a box; use `python -m tests.chaos`.")
    paths = {Path(path).resolve() for path in (*needed, ROOT, sys.prefix, sys.base_prefix)}
    kept = {path: os.open(path, os.O_PATH) for path in sorted(paths) if path.is_relative_to("/tmp")}
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", "/tmp"], check=True)
    for path, descriptor in kept.items():
        path.mkdir(parents=True, exist_ok=True)
        hidden = f"/proc/{os.getpid()}/fd/{descriptor}"
        subprocess.run(["mount", "--no-canonicalize", "--bind", hidden, path], check=True)
        os.close(descriptor)
