"""Every signal goes through `shiftboss_common.processes.signals`, which refuses a pid below 2."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = ("services", "gateway", "scripts", "deploy", "examples", "tests")
FUNCTIONS = {
    "os": {"kill", "killpg"},
    "signal": {"pthread_kill", "pidfd_send_signal", "raise_signal"},
}
# The methods of subprocess, asyncio and psutil take no arguments, unlike ours of the same names.
METHODS = {"kill", "terminate", "suspend", "resume"}
PROGRAMS = {"kill", "pkill", "killall"}


def other_ways(source):
    """Return the lines that send a signal without the helper."""
    nodes = list(ast.walk(ast.parse(source)))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    given_arguments = {call.func for call in calls if call.args or call.keywords}
    return sorted(node.lineno for node in nodes if sends(node, given_arguments))


def sends(node, given_arguments):
    match node:
        case ast.ImportFrom(module, names):
            return any(alias.name in FUNCTIONS.get(module, ()) for alias in names)
        case ast.Attribute(ast.Name(module), name) if module in FUNCTIONS:
            return name in FUNCTIONS[module]
        case ast.Attribute(_, "send_signal"):
            return True
        case ast.Call(ast.Attribute(_, name), [], []):
            return name in METHODS
        # Passed as a callback, as to `ExitStack.callback`.
        case ast.Attribute(_, "kill" | "terminate"):
            return node not in given_arguments
        case ast.Call(_, [ast.List([ast.Constant(program), *_]), *_]):
            return program in PROGRAMS
    return False


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("os.kill(pid, 9)", True),
        ("partial(os.killpg, group)", True),
        ("from os import kill", True),
        ("signal.pidfd_send_signal(descriptor, 9)", True),
        ("process.send_signal(9)", True),
        ("psutil.Process(pid).suspend()", True),
        ("stack.callback(process.terminate)", True),
        ("subprocess.run(['pkill', 'sleep'])", True),
        ("signals.send(process, signal.SIGKILL)", False),
        ("boss.kill('runner')", False),
        ("stack.resume(task)", False),
    ],
)
def test_other_ways_are_recognised(source, found):
    assert bool(other_ways(source)) == found


def test_no_signal_is_sent_another_way():
    paths = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")]
    paths.remove(ROOT / "services/common/shiftboss_common/processes/signals.py")
    words = METHODS | {"_signal"}  # Parsing only the files with one of these keeps it quick.

    found = {
        f"{path.relative_to(ROOT)}:{line}"
        for path, source in zip(paths, map(Path.read_text, paths), strict=True)
        if any(word in source for word in words)
        for line in other_ways(source)
    }

    assert not found, f"Use shiftboss_common.processes.signals at {', '.join(sorted(found))}"
