"""Copies the files that `files` names under [agents.NAME] into the agent's sandbox."""

import glob
import json
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition
from shiftboss_common.home import write_private
from shiftboss_common.text.plain import encodable
from shiftboss_common.text.units import MIB, format_size
from shiftboss_runner.sandbox.agents import log_ins, settings
from shiftboss_runner.sandbox.agents.needs import Start
from shiftboss_runner.sandbox.spec import Grant, Mount

_MAX_FILES = 100
_MAX_BYTES = 16 * MIB


def lend(patterns: Sequence[str], start: Start, tokens: Collection[Path], folder: Path) -> Grant:
    """Make a copy of each file in `folder`, to be shown at the file's own path. This blocks."""
    paths = sorted(set(_matches(patterns, start, tokens)))
    if len(paths) > _MAX_FILES or sum(path.stat().st_size for path in paths) > _MAX_BYTES:
        raise FailedPrecondition(
            f"The agent's `files` in config.toml match more than {_MAX_FILES} files or"
            f" {format_size(_MAX_BYTES)}; name only its settings and its log-in."
        )
    folder.mkdir(mode=0o700, parents=True)
    mounts = [Mount(path, folder / str(number), writable=True) for number, path in enumerate(paths)]
    for number, path in enumerate(paths):
        write_private(folder / str(number), _without_refresh_tokens(_read(path)))
    return Grant(mounts)


def _matches(patterns: Sequence[str], start: Start, tokens: Collection[Path]) -> Iterator[Path]:
    for pattern in patterns:
        is_in_home = pattern.startswith("~/")
        whole = glob.escape(str(start.home)) + pattern[1:] if is_in_home else pattern
        for name in glob.iglob(whole, include_hidden=True):  # noqa: PTH207 - It is absolute.
            path = Path(os.path.normpath(name))
            is_token = any(map(Path(os.path.realpath(path)).is_relative_to, tokens))
            if os.path.isfile(path) and start.trusts(path) and not is_token:  # noqa: PTH113
                yield path


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise FailedPrecondition(
            encodable(f"{path}, one of the agent's `files`, cannot be read ({error.strerror}).")
        ) from None


def _without_refresh_tokens(content: bytes) -> bytes:
    document, unchanged = settings.parse_json(content), settings.parse_json(content)
    log_ins.withhold(document, ())
    return content if document == unchanged else json.dumps(document, indent=2).encode()
