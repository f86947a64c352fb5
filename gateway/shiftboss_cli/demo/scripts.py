"""Reads the demo's data: the sample project, and each task with its script.

A file under tasks/ has the `task` as protobuf JSON would, the agent's `todos`, and lists of steps:
`steps` for the work, `planning` for a plan, and `again` for the first message after the work. Each
of its `attempts` has `steps` of its own. A reviewer gives its `objection` and `finding` unless the
diff has the text `mended`, and the agent gives them its `answer`. With `brisk`, the first turn is
hurried. A step may have a `delay` in seconds, and is one of these:

    say, think   a text, which is streamed
    done         how many of the to-dos are done
    read         a path
    edit         a path, with the `new` text, and the `old` one unless it is the whole file
    run          a command
    limit        the message of a usage limit, which ends the turn
"""

import tomllib
from pathlib import Path
from typing import Any

AGENT = "stand-in"
# All are the same program. Each has its own account, so a usage limit stops only one.
AGENTS = (AGENT, "second", "third")
WHAT_I_AM = "I am the demo's **stand-in**: I follow a script, and no model reads what you write."
Script = dict[str, Any]
Step = dict[str, Any]

_HERE = Path(__file__).parent


def sample_files() -> dict[str, str]:
    return _read(_HERE / "sample.toml")


def scripts() -> dict[str, Script]:
    """Return the scripts in queueing order, keyed by file name without the number."""
    paths = sorted((_HERE / "tasks").glob("*.toml"))
    return {path.stem.partition("-")[2]: _read(path) for path in paths}


def script_for(text: str) -> Script:
    """Return the script whose prompt is in the text, or an empty one."""
    return next((one for one in scripts().values() if one["task"]["prompt"] in text), {})


def _read(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text("utf-8"))
