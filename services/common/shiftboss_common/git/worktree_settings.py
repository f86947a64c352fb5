"""Settings that hold in one worktree only.

Git's own `config.worktree` needs an extension to be turned on in the user's repository. So these
are in files of the worktree's git folder, which an environment variable makes git include.
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

# GIT_CONFIG_KEY_0 would not do, since agents withhold such names from commands as secrets.
VARIABLE = "GIT_CONFIG_PARAMETERS"
FROM_CHECKOUT = "shiftboss-config"  # What holds in the user's checkout, and would not here.
OWN = "shiftboss-own-config"  # What a command in the worktree set, and would break the checkout.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


def variables(worktree: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Return what to add to `env`. The settings do not reach other repositories."""
    try:
        pointer = os.fsdecode((worktree / ".git").read_bytes())
    except OSError:
        return {}
    folder = Path(os.path.realpath(worktree / pointer.removeprefix("gitdir: ").rstrip("\n")))
    pattern = re.sub(r"[*?[\\]", r"\\\g<0>", str(folder))
    key = _quoted(f"includeIf.gitdir:{pattern}.path")
    files = (file for name in (FROM_CHECKOUT, OWN) if os.path.lexists(file := folder / name))
    added = [f"{key}={_quoted(str(file))}" for file in files]
    return {VARIABLE: " ".join([*added, env.get(VARIABLE, "")]).strip()} if added else {}


def _quoted(text: str) -> str:
    return "'" + text.replace("'", r"'\''") + "'"


def as_file(entries: Iterable[tuple[str, str]]) -> bytes:
    """Return keys and values in the format of git's configuration files."""
    lines = []
    for key, value in entries:
        head, _, name = key.rpartition(".")
        section, dot, inner = head.partition(".")
        header = f'{section} "{inner.translate(_ESCAPES)}"' if dot else section
        lines.append(f'[{header}]\n\t{name} = "{value.translate(_ESCAPES)}"\n')
    return os.fsencode("".join(lines))
