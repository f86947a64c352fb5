"""Enforces a sandbox on macOS, with the Seatbelt profile that srt writes.

srt's own command is not used: it exits with 0 when a signal ends the command, shares /tmp/claude
among all sandboxes, and has no settings for the rules that are added here.
"""

import contextlib
import functools
import json
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import Home
from shiftboss_runner.sandbox.macos import projection
from shiftboss_runner.sandbox.macos.projection import Access
from shiftboss_runner.sandbox.spec import Spec

NAME, VERSION = "@anthropic-ai/sandbox-runtime", "0.0.84"
PACKAGE = f"{NAME}@{VERSION}"

_PREFIX = "adapters"  # In Shiftboss's home.
_SANDBOX_EXEC = "/usr/bin/sandbox-exec"
_IN_DIRECTORY = ("/bin/sh", "-c", 'cd "$0" && exec "$@"')
_TIMEOUT_SECONDS = 60
_WRAP = """
import { readFileSync } from "node:fs";
import { wrapCommandWithSandboxMacOS } from "./dist/sandbox/macos-sandbox-utils.js";
process.stdout.write(wrapCommandWithSandboxMacOS(JSON.parse(readFileSync(0, "utf8"))));
"""
# Of two rules that match, Seatbelt follows the later.
_ADDED = """
; Even with (deny default), any process of the user's would show its environment.
(deny process-info*)
(allow process-info* (target same-sandbox))
; Nor does (deny default) cover the firmware's variables, or the XPC services in applications.
(deny nvram*)
(deny mach-lookup (xpc-service-name-prefix ""))
; F_MAKECOMPRESSED and F_TRANSFEREXTENTS change a file that is open only for reading.
(deny system-fcntl (fcntl-command 80 110))
; The keychain.
(deny mach-lookup (global-name "com.apple.SecurityServer") (global-name "com.apple.securityd.xpc"))
; A path may lead through a link, as /etc and /var are.
(allow file-read-metadata (vnode-type SYMLINK))
(allow file-read* (literal "/dev/random") (literal "/dev/urandom") (literal "/dev/autofs_nowait"))
(allow file-read* file-write-data
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/tty") (literal "/dev/dtracehelper")
  (literal "/dev/stdin") (literal "/dev/stdout") (literal "/dev/stderr") (subpath "/dev/fd"))
; Only the terminals that it makes or is given. srt's allowPty would open the user's too.
(allow pseudo-tty)
(allow file-read* file-write* file-ioctl (literal "/dev/ptmx"))
(allow file-read* file-write*
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow file-ioctl (regex #"^/dev/ttys[0-9]+$"))
"""


@dataclass(frozen=True)
class Program:
    node: str
    package: Path


def program(inherited: Mapping[str, str], home: Home) -> Program | None:
    """Find srt. Only the pinned version will do, since the added rules depend on its own."""
    package = home.path / _PREFIX / "node_modules" / NAME
    with contextlib.suppress(OSError, ValueError):
        version = json.loads((package / "package.json").read_bytes()).get("version")
        if version == VERSION and (node := shutil.which("node", path=inherited.get("PATH"))):
            return Program(node, package)
    return None


def installing(home: Home) -> tuple[str, ...]:
    options = ("--save-exact", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error")
    return ("npm", "install", "--prefix", str(home.path / _PREFIX), *options, PACKAGE)


def confined(
    srt: Program, spec: Spec, command: Sequence[str], directory: str
) -> tuple[list[str], dict[str, str]]:
    """Return the command line and the environment that run a command in the sandbox."""
    inside = [*_IN_DIRECTORY, directory, *spec.wrapper, *command]
    return [*enforcing(srt, spec), *inside], projection.variables(spec)


def enforcing(srt: Program, spec: Spec) -> list[str]:
    """Return the words to put before a command. This blocks, the first time for each `spec`."""
    profile = _profile(srt, json.dumps(settings(spec)))
    return [_SANDBOX_EXEC, "-p", "\n".join([profile, _ADDED, *_added_for(spec)])]


def settings(spec: Spec) -> dict[str, Any]:
    rules = list(projection.rules(spec))
    writable = [path for path, _, access in rules if access is Access.WRITE]
    # A folder of the user's may hold the socket of a server that runs outside.
    sockets = [projection.real(spec, "/tmp")] if spec.mount_at(Path("/tmp")) else []
    return {
        "command": "",
        "binShell": "/bin/sh",
        "readConfig": {
            "denyOnly": ["/"],
            "literalDenyOnly": [str(path) for path, _, access in rules if not access],
            "literalAllowWithinDeny": [str(path) for path, _, access in rules if access],
        },
        "writeConfig": {
            "allowOnly": [],
            "literalAllowOnly": [str(path) for path in writable],
            "literalDenyWithinAllow": [str(p) for p, around, _ in rules if around is Access.WRITE],
        },
        "needsNetworkRestriction": True,
        "allowLocalPorts": [*spec.local_ports, *spec.own_ports],
        "allowUnixSockets": [*sockets, *(str(path) for path in writable if path.is_socket())],
    }


def _added_for(spec: Spec) -> Iterator[str]:
    hidden: list[Path] = []
    for path, _, access in projection.rules(spec):
        name = json.dumps(str(path), ensure_ascii=False)
        # srt hides all of a hidden folder, even what is shown in it, such as git's objects.
        if any(folder in path.parents for folder in hidden):
            yield f"({'allow' if access else 'deny'} file-read* (subpath {name}))"
        if not access:
            hidden.append(path)
        elif access is Access.WRITE:  # A link in its place would redirect the next sandbox's rule.
            yield f"(deny file-write-unlink (literal {name}))"
    for port in spec.own_ports:  # srt's allowLocalBinding would open every port of the machine.
        yield f'(allow network-bind network-inbound (local ip "localhost:{port}"))'


@functools.lru_cache(maxsize=8)
def _profile(srt: Program, settings: str) -> str:
    # srt forbids writing names such as .gitmodules below the folder that it runs in.
    done = subprocess.run(
        [srt.node, "--input-type=module", "--eval", _WRAP],
        input=settings,
        cwd=srt.package,
        env={"PATH": f"{Path(srt.node).parent}:/usr/bin:/bin", "HOME": str(Path.home())},
        capture_output=True,
        encoding="utf-8",
        timeout=_TIMEOUT_SECONDS,
        check=False,
    )
    if _SANDBOX_EXEC not in (words := shlex.split(done.stdout)):
        raise FailedPrecondition(f"srt wrote no profile: {done.stderr.strip()}")
    return words[words.index(_SANDBOX_EXEC) + 2]
