"""Checks git, SQLite and cgroups."""

import re
import shutil
import sqlite3
import sys
from pathlib import Path

from shiftboss_common.db import sqlite_features
from shiftboss_common.text.plain import listing, one_line
from shiftboss_runner.checkup.findings import Finding, State
from shiftboss_runner.checkup.probe import Probe
from shiftboss_runner.keeper import cgroups

_INSTALL_GIT = "xcode-select --install" if sys.platform == "darwin" else "sudo apt install git"
_UPGRADE_GIT = "run `brew install git`" if sys.platform == "darwin" else "install a newer git"
_OLDEST_GIT = (2, 38)  # The first with `merge-tree --write-tree`.
_IDENTITY = {"name": '"Your Name"', "email": "you@example.com"}


async def check_git(probe: Probe) -> list[Finding]:
    git = shutil.which("git", path=probe.environment["PATH"])
    printed = await probe.output(str(Path(git).absolute()), "--version") if git else ""
    if not (git and (version := re.search(r"^git version (\S+)", printed, re.MULTILINE))):
        detail = "it does not run" if git else "it was not found"
        return [Finding("git", "installed", State.FAULT, detail, f"run `{_INSTALL_GIT}`")]
    git = str(Path(git).absolute())
    where = f"{git}, version {version[1]}"
    if tuple(map(int, re.findall(r"\d+", version[1])[:2])) < _OLDEST_GIT:
        detail = f"{where}; merging needs {'.'.join(map(str, _OLDEST_GIT))} or later"
        fix = f"{_UPGRADE_GIT}, and see that `git --version` finds it"
        return [Finding("git", "installed", State.FAULT, detail, fix)]
    installed = Finding("git", "installed", State.OK, where)
    # `git var` also reads git's environment variables, and useConfigOnly stops it from guessing an
    # address from the host name.
    author = await probe.output(git, "-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT")
    if known := re.search(r"^(.+>) \d+ [+-]\d+$", author, re.MULTILINE):
        return [installed, Finding("git", "identity", State.OK, one_line(known[1], 200))]
    commands = (f"git config --global user.{key} {value}" for key, value in _IDENTITY.items())
    detail = "it has no name and address, so commits can fail where a repository sets none"
    fix = f"run `{' && '.join(commands)}`"
    return [installed, Finding("git", "identity", State.NOTE, detail, fix)]


def check_sqlite() -> Finding:
    if problem := sqlite_features.problem():
        return Finding("sqlite", "usable", State.FAULT, problem, sqlite_features.WAY_OUT)
    return Finding("sqlite", "usable", State.OK, f"version {sqlite3.sqlite_version}")


def check_cgroups(enabled: bool, process: Path) -> Finding:
    """Check that cgroups are usable. `process` is the /proc folder of the runner or a stand-in."""
    if sys.platform != "linux":
        return Finding("cgroups", "usable", State.NOTE, "only Linux has them; the fallback is used")
    if not enabled:
        detail = "they are turned off, so the fallback is used"
        fix = "remove `cgroups = false` under [machine] in config.toml"
        return Finding("cgroups", "usable", State.NOTE, detail, fix)
    own = cgroups.own(process)
    jobs = ["freezing", "killing"] if own["unified"] else []
    if own["memory"] or (own["unified"] and _delegates_memory(own["unified"])):
        jobs.append("memory limits")
    if own["unified"]:
        rest = "" if "memory limits" in jobs else "; memory limits use the fallback"
        return Finding("cgroups", "usable", State.OK, f"for {listing(jobs)}{rest}")
    detail = "only for memory limits" if jobs else "the runner may not write to its own"
    fix = "with systemd, run `loginctl enable-linger`, then `shiftboss down` and `shiftboss up -d`"
    return Finding("cgroups", "usable", State.NOTE, f"{detail}, so the fallback is used", fix)


def _delegates_memory(cgroup: str) -> bool:
    try:
        return "memory" in Path(cgroup, "cgroup.subtree_control").read_text().split()
    except OSError:
        return False
