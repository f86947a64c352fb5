"""What the sandbox for macOS arranges for Java and Homebrew."""

import shutil
import subprocess
from pathlib import Path

import pytest

from shiftboss.scheduler.v1.task_pb2 import Task
from shiftboss_runner.sandbox import files, macos
from shiftboss_runner.sandbox.macos import projection
from shiftboss_runner.sandbox.macos.projection import Access
from shiftboss_runner.sandbox.spec import Grant, Mount, Request, Spec
from tests.support.repositories import make_repository


@pytest.mark.skipif(not shutil.which("java"), reason="needs java")
def test_java_uses_the_tasks_folders_and_ipv4_and_keeps_the_users_options(tmp_path):
    own = tmp_path / "it's own"
    mounts = [Mount(Path(f"/{name}"), own / name, writable=True) for name in ("tmp", "user")]
    spec = Spec(mounts, {"HOME": "/user", "JAVA_TOOL_OPTIONS": "-Dmine=kept"}, ())
    java = [shutil.which("java"), "-XshowSettings:properties", "-version"]

    done = subprocess.run(
        java, env=projection.variables(spec), capture_output=True, text=True, check=True
    )

    assert set(map(str.strip, done.stderr.splitlines())) >= {
        f"user.home = {own}/user",
        f"java.io.tmpdir = {own}/tmp",
        "java.net.preferIPv4Stack = true",
        "mine = kept",
    }


def test_homebrews_tools_are_shown_without_the_data_of_its_services(home, tmp_path, monkeypatch):
    brew, user = tmp_path / "homebrew", tmp_path / "user"
    for folder in (brew / "bin", brew / "lib", brew / "var/postgresql", user):
        folder.mkdir(parents=True)
    monkeypatch.setattr(macos, "is_here", lambda: True)
    monkeypatch.setattr(projection, "HIDDEN", [brew / "var"])
    project, variables = make_repository(tmp_path / "project"), {"HOME": str(user)}
    request = Request(
        Task(), tmp_path, project, project, tmp_path / "own", variables, f"{brew}/bin"
    )

    mounts = files.prepare(request, Grant(), home, {}, {home.path.resolve()})

    rules = {path: access for path, _, access in projection.rules(Spec(mounts, {}, ()))}
    assert (rules[brew], rules[brew / "var"]) == (Access.READ, Access.NONE)
