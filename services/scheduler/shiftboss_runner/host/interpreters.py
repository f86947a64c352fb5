"""Asks a Python on the user's PATH where its packages and scripts are."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from shiftboss_common.errors import FailedPrecondition

_MARK = "\0shiftboss\0"  # A start-up file may print something first.
_QUESTION = f"""
import sys
sys.path[:] = [folder for folder in sys.path if folder]
import os, site, sysconfig
user = bool(site.ENABLE_USER_SITE)
scripts = [sysconfig.get_path("scripts")] + [os.path.join(site.getuserbase(), "bin")] * user
sites = [site.getusersitepackages()] * user + site.getsitepackages()
own = sysconfig.get_path("purelib", "posix_prefix", dict(base="/", platbase="/"))
facts = [sys.executable, sys.prefix, "%d.%d.%d" % sys.version_info[:3], os.path.relpath(own, "/")]
answer = facts + [os.pathsep.join(scripts)] + sites
sys.stdout.buffer.write(os.fsencode({_MARK!r} + "\\0".join(answer)))
"""
_ANSWER_SECONDS = 60


@dataclass(frozen=True)
class Interpreter:
    executable: Path
    prefix: Path
    version: str
    site_in_venv: str  # The relative path of site-packages in a virtual environment.
    script_folders: list[Path]
    site_folders: list[Path]  # In the order of their precedence.


def is_environment(prefix: Path) -> bool:
    """Return whether a folder is a virtual environment, or one of conda's."""
    return any(os.path.lexists(prefix / name) for name in ("pyvenv.cfg", "conda-meta"))


def in_folder(folder: Path, variables: Mapping[str, str], directory: Path) -> Interpreter | None:
    """Return the Python 3 that a folder provides, if it has one that starts.

    A version manager's shim chooses the interpreter by `variables` and `directory`.
    """
    programs = (folder / name for name in ("python3", "python"))
    if not (program := next((one for one in programs if os.access(one, os.X_OK)), None)):
        return None
    try:
        done = subprocess.run(
            [program, "-B", "-c", _QUESTION],
            env={name: value for name, value in variables.items() if name != "PYTHONPATH"},
            cwd=directory,
            input=b"",
            capture_output=True,
            timeout=_ANSWER_SECONDS,
            check=False,
        )
    except OSError:
        return None
    except subprocess.TimeoutExpired:
        raise FailedPrecondition(
            f"{program} did not start within {_ANSWER_SECONDS} s; repair it, or take it off PATH."
        ) from None
    if done.returncode or not (answer := os.fsdecode(done.stdout).partition(_MARK)[2]):
        return None
    executable, prefix, version, site, scripts, *sites = answer.split("\0")
    return Interpreter(
        Path(executable),
        Path(prefix),
        version,
        site,
        [Path(one) for one in scripts.split(os.pathsep)],
        [Path(one) for one in dict.fromkeys(sites) if os.path.isdir(one)],  # noqa: PTH112
    )
