"""A small public project with a real test suite, for tasks to work on."""

import shutil
import subprocess
import sys
import tarfile

from tests.benchmarks.report import CannotRun
from tests.support import programs
from tests.support.repositories import ISOLATED, git, make_repository

PROJECT = "itsdangerous==2.2.0"
TEST_TOOLS = ("pytest==8.3.5", "freezegun==1.5.1")
CHECK = "PYTHONPATH=src python -m pytest -q"


def set_up(boss):
    """Make an instance's directory a repository of the project, with its tools on the PATH."""
    installed = programs.once(f"suite-of-{PROJECT}".replace("==", "@"), _install)
    boss.environment |= ISOLATED | {"PATH": f"{installed / 'venv/bin'}:/usr/bin:/bin"}
    make_repository(boss.work, {".gitignore": "__pycache__\n"})
    shutil.copytree(next(installed.glob("itsdangerous-*/")), boss.work, dirs_exist_ok=True)
    git(boss.work, "add", "-A")
    git(boss.work, "commit", "-qm", "Add the project")


def _install(_, folder):
    """Fetch the project's source, and make a virtual environment that can run its tests."""
    pip = [folder / "venv/bin/python", "-m", "pip", "--quiet", "--disable-pip-version-check"]
    source = ["--no-deps", "--no-binary", PROJECT.partition("=")[0], "--dest", folder, PROJECT]
    for command in (
        [sys.executable, "-m", "venv", folder / "venv"],
        [*pip, "install", *TEST_TOOLS],
        [*pip, "download", *source],
    ):
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise CannotRun(f"{PROJECT} could not be fetched ({done.stderr.strip()})")
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
