"""Reads the demo's data: the sample project, and each task with its script.

A file under tasks/ has the `task` as protobuf JSON would, the agent's `todos`, and lists of steps:
`steps` for the work, `planning` for a plan, and `again` for the first message after the work. With
`brisk`, the first turn is hurried. A step may have a `delay` in seconds, and is one of these:

    say, think   a text, which is streamed
    done         how many of the to-dos are done
    read         a path
    edit         a path, with the `new` text, and the `old` one unless it is the whole file
    run          a command
"""

import tomllib
from pathlib import Path
from typing import Any

AGENT = "stand-in"
Script = dict[str, Any]
Step = dict[str, Any]

_HERE = Path(__file__).parent


def sample_files() -> dict[str, str]:
    return _read(_HERE / "sample.toml")


def scripts() -> dict[str, Script]:
    """Return the scripts in queueing order, keyed by file name without the number."""
    paths = sorted((_HERE / "tasks").glob("*.toml"))
    return {path.stem.partition("-")[2]: _read(path) for path in paths}


def _read(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text("utf-8"))
