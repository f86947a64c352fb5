"""The demo's scratch environment: a running Shiftboss, a sample repository and a temporary HOME."""

import contextlib
import json
import os
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from shiftboss_cli import USER_ENVIRONMENT
from shiftboss_cli.demo.scripts import AGENTS, sample_files
from shiftboss_common.errors import FailedPrecondition, ShiftbossError
from shiftboss_common.home import Home
from shiftboss_runner.host.profiles import BUILT_IN

_INHERITED = ("LANG", "LC_ALL", "TZ", "PYTHONPATH", "LD_LIBRARY_PATH")
_CONFIG = """\
[server]
port = 0
http_port = 0

[load]
enabled = false  # Readings and levels go on, but a busy machine holds no task up.
sample_interval = "1s"
task_interval = "2s"

[machine]
name = "demo"
max_running = 10
keep_awake = false

[sandbox]
enabled = false  # The demo's agent only plays its scripts, and must run on any machine.

[scheduler.default_memory]
""" + "".join(f'{name} = "32MiB"\n' for name in ("shell", *AGENTS))


class DemoEnvironment:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.home = Home(folder / "shiftboss")
        self.project = folder / "ledger"
        self._variables = {
            **{name: USER_ENVIRONMENT[name] for name in _INHERITED if name in USER_ENVIRONMENT},
            "SHIFTBOSS_HOME": str(self.home.path),
            "HOME": str(folder / "user"),
            "PATH": f"{folder / 'bin'}{os.pathsep}{USER_ENVIRONMENT.get('PATH', os.defpath)}",
            "GIT_CONFIG_NOSYSTEM": "1",
            "PYTHONUSERBASE": site.getuserbase(),  # Where `pip install --user` put Shiftboss.
        }

    def build(self) -> None:
        for name in ("user", "bin"):
            (self.folder / name).mkdir()
        (self.folder / "bin" / "python3").symlink_to(sys.executable)
        identity = "[user]\nname = Shiftboss demo\nemail = demo@localhost\n"
        (self.folder / "user" / ".gitconfig").write_text(identity)
        self._configure()
        for name, text in sample_files().items():
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text(text, "utf-8")
        for arguments in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Add invoices"]):
            self._run("git", "-C", str(self.project), *arguments)
        # A task that goes on with this branch starts from here, whatever has landed by then.
        self._run("git", "-C", str(self.project), "branch", "readme-install")

    def shiftboss(self, *arguments: str) -> None:
        self._run(sys.executable, "-P", "-m", "shiftboss_cli", *arguments)

    def _configure(self) -> None:
        # Disable the built-in agents. One on the user's PATH would otherwise be the default.
        commands = {profile.name: ["not-part-of-the-demo"] for profile in BUILT_IN}
        stand_in = [sys.executable, "-P", "-m", "shiftboss_cli.demo.agent", str(self.folder)]
        commands |= dict.fromkeys(AGENTS, stand_in)
        tables = (
            f"\n[agents.{name}]\ncommand = {json.dumps(command, ensure_ascii=False)}\n"
            for name, command in commands.items()
        )
        self.home.create()
        self.home.config.write_text(_CONFIG + "".join(tables), "utf-8")

    def _run(self, *command: str) -> None:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd=self.folder,
            env=self._variables,
            start_new_session=True,  # So that Ctrl-C does not reach the command.
        )
        if done.returncode:
            raise ShiftbossError(
                done.stderr.decode(errors="replace").removeprefix("Error:").strip()
            )


@contextlib.contextmanager
def open_environment() -> Iterator[DemoEnvironment]:
    if not shutil.which("git"):
        raise FailedPrecondition("The demo's tasks work in a git repository; install git.")
    with tempfile.TemporaryDirectory(prefix="shiftboss-demo-") as folder:
        environment = DemoEnvironment(Path(folder).resolve())
        environment.build()
        try:
            environment.shiftboss("up", "-d")
            yield environment
        finally:
            environment.shiftboss("down", "--force")
