"""Builds Shiftboss and installs it outside the checkout, without the tests' pinned versions."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support.checks import require, require_program
from tests.support.repositories import git

ROOT = Path(__file__).parents[2]
UV = (sys.executable, "-m", "uv")
_PIP = (sys.executable, "-m", "pip")


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def requirements():
    """Return what pyproject.toml asks for at run time, the Kubernetes extra included."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return [*project["dependencies"], *project["optional-dependencies"]["kubernetes"]]


def copy_working_tree(target):
    """Copy what a commit of everything would hold, so that uncommitted changes are tested."""
    listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in run(require_program("git"), *listing, cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)
    return target


def as_wheel(folder):
    source = copy_working_tree(folder / "source")
    run(*_PIP, "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, source)
    shutil.rmtree(source)  # The installed copy must work without its source.
    (wheel,) = folder.glob("*.whl")
    return wheel.as_uri()


def as_git_url(folder):
    source = copy_working_tree(folder)
    for step in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "-m", "Everything"]):
        git(source, *step)
    return f"git+file://localhost{source}"


def export_commit(commit, target):
    """Write the files of a commit from this repository's history into `target`."""
    present = git(ROOT, "rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}", check=False)
    require(present, f"a clone whose history has the commit {commit}")
    git(ROOT, "archive", "--output", target / "source.tar", commit)
    run("tar", "--extract", "--file", "source.tar", cwd=target)
    return target


def install(url, venv, python=sys.executable, *, lowest=False, constraints=None):
    """Install into a new virtual environment with pip, as pipx does, and return the program."""
    floors = (re.match(r"([\w-]+)>=([\d.]+)", requirement) for requirement in requirements())
    pins = [f"{floor[1]}=={floor[2]}" for floor in floors if floor and lowest]
    run(python, "-m", "venv", venv)
    _pip_install(url, venv, *pins, *(["--constraint", constraints] if constraints else []))
    return venv / "bin/shiftboss"


def install_over(url, venv):
    """Replace the Shiftboss in a virtual environment, as `pipx install --force` does."""
    _pip_install(url, venv, "--force-reinstall")


def _pip_install(url, venv, *arguments):
    run(
        venv / "bin/pip",
        "install",
        "--quiet",
        f"shiftboss[kubernetes] @ {url}",
        *arguments,
        cwd=venv,
    )
