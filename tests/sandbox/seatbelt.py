"""Stand-ins on Linux for Seatbelt: a reader of its profiles, and srt's own sandbox for Linux."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import PurePath

from shiftboss_runner.sandbox import bubblewrap
from shiftboss_runner.sandbox.macos import srt

_TOKEN = re.compile(r'#?"(?:[^"\\]|\\.)*"|;.*|[()]|[^\s()]+')
_WRAP = """
import { readFileSync } from "node:fs";
import { wrapCommandWithSandboxLinux } from "./dist/sandbox/linux-sandbox-utils.js";
process.stdout.write(await wrapCommandWithSandboxLinux(JSON.parse(readFileSync(0, "utf8"))));
"""
_START = (
    "import os, shlex, sys; os.environ['COMMAND'] = shlex.join(sys.argv[2:]);"
    " os.execv('/bin/sh', ['sh', '-c', 'exec ' + sys.argv[1]])"
)


def on_linux(program, spec, **changes):
    """Return the words that make srt enforce the settings for Seatbelt with bubblewrap."""
    settings = srt.settings(spec) | changes
    settings["command"] = 'eval "unset COMMAND; exec $COMMAND"'
    # srt's helper that refuses Unix sockets runs inside. Nothing here needs its search with rg.
    settings["readConfig"]["literalAllowWithinDeny"].append(str(program.package.resolve()))
    settings["ripgrepConfig"] = {"command": "/bin/true"}
    settings["bwrapPath"] = bubblewrap.program({})
    line = subprocess.check_output(
        [program.node, "--input-type=module", "--eval", _WRAP],
        input=json.dumps(settings),
        cwd=program.package,
        env={"PATH": "/usr/bin:/bin"},
        text=True,
    )
    assert "bwrap" in shlex.split(line)[0], line
    return [sys.executable, "-I", "-S", "-c", _START, line]


class Profile:
    """Decides as Seatbelt is known to: by the last rule that matches, of the narrowest name."""

    def __init__(self, text):
        open_lists = [[]]
        for token in _TOKEN.findall(text):
            if token == "(":
                open_lists.append([])
            elif token == ")":
                open_lists[-2].append(open_lists.pop())
            elif token.startswith('#"'):
                open_lists[-1].append(token[2:-1])
            elif not token.startswith(";"):
                open_lists[-1].append(json.loads(token) if token[0] == '"' else token)
        (self._rules,) = open_lists

    def allows(self, operation, target):
        """The target is a regular file's real path, a service's name, a HOST:PORT or a process."""
        family = "-".join(operation.split("-")[:2]) + "*"
        for name in (operation, family, "network*" * operation.startswith("network"), "default"):
            for action, *rest in reversed(self._rules):
                filters = [one for one in rest if isinstance(one, list) and one[0] != "with"]
                if name in rest and (not filters or any(_matches(f, str(target)) for f in filters)):
                    return action == "allow"
        raise AssertionError("The profile has no default.")


def _matches(condition, target):
    match condition:
        case ["subpath", folder]:
            return PurePath(target).is_relative_to(folder)
        case ["literal" | "global-name" | "target", name] | ["local" | "remote", "ip", name]:
            return target == name
        case ["regex", pattern]:
            return bool(re.search(pattern, target))
        case ["local" | "remote", "unix-socket", inner]:
            return _matches(inner, target)
        case ["require-all", *inner]:
            return all(_matches(one, target) for one in inner)
        case ["require-not", inner]:
            return not _matches(inner, target)
        case ["vnode-type" | "extension" | "xpc-service-name-prefix", _]:
            return False
    raise AssertionError(f"unknown filter {condition}")
