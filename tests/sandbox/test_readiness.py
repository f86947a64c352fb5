"""A task that cannot have its sandbox is refused with the fix, which `setup` applies if it can."""

import shutil
import sys

import pytest

from shiftboss.scheduler.v1 import task_pb2
from shiftboss.scheduler.v1.sandbox_pb2 import SANDBOX_MODE_OFF, SANDBOX_MODE_ON
from shiftboss_runner.sandbox import bubblewrap
from shiftboss_runner.sandbox.readiness import System, explain
from tests.support.checks import refused, require
from tests.support.instance import Instance

FAILS = {"program": "/usr/bin/bwrap", "failure": "bubblewrap fails (no uid map)"}
# Shiftboss on a Debian whose only programs, its package manager among them, are the test's own.
ON_BARE_DEBIAN = f"""#!{sys.executable}
import platform, runpy, shutil
from shiftboss_runner.sandbox import bubblewrap
bubblewrap.program = lambda inherited: shutil.which("bwrap")
platform.freedesktop_os_release = lambda: {{"ID": "debian"}}
runpy.run_module("shiftboss_cli", run_name="__main__")
"""
# One of its repositories is dead, so an update fails, though it fetches the other lists.
APT_WITHOUT_LISTS = """#!/bin/sh
[ "$*" = update ] && touch "$0.lists" && exit 100
[ "$*" = "install -y bubblewrap" ] && [ -e "$0.lists" ] && {install}
"""


@pytest.mark.parametrize(
    ("system", "fix"),
    [
        (System(distributions=("pop", "ubuntu")), "update; sudo apt-get install -y bubblewrap`"),
        (System(distributions=("debian",), has_sudo=False), "installed; as root, run `apt-get up"),
        (System(distributions=("rocky", "rhel"), is_root=True), "`dnf install -y bubblewrap`"),
        (System(distributions=("unheard-of",)), "the system's package manager"),
        (System(**FAILS, in_container=True), "--security-opt seccomp=unconfined"),
        (
            System(**FAILS, kernel_settings={"user.max_user_namespaces": "0"}),
            "echo user.max_user_namespaces=15000 | sudo tee",
        ),
        (
            System(**FAILS, kernel_settings={"kernel.apparmor_restrict_unprivileged_userns": "1"}),
            '"/usr/bin/bwrap" flags=(unconfined) { userns, }',
        ),
        (System(**FAILS), "(no uid map); mend that"),
    ],
)
def test_each_cause_has_its_fix_and_setup_changes_no_security_setting(system, fix):
    obstacle = explain(system)

    assert fix in str(obstacle)
    assert bool(obstacle.install) == ("install -y" in fix)


async def test_a_task_is_refused_until_bubblewrap_is_there(unstarted, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(bubblewrap, "program", lambda inherited: None)
        await unstarted.start()
        with refused("FAILED_PRECONDITION", "bubblewrap is not installed", "--no-sandbox"):
            await unstarted.run("true", sandbox=SANDBOX_MODE_ON)

    task = await unstarted.run("true", sandbox=SANDBOX_MODE_ON)
    assert (task.state, task.sandboxed) == (task_pb2.TASK_STATE_SUCCEEDED, True)


async def test_a_sandboxed_task_never_works_in_the_users_home(stack, home):
    with refused("INVALID_ARGUMENT", "a directory of its own"):
        await stack.run("true", sandbox=SANDBOX_MODE_ON, directory=str(stack.user_home))

    await stack.run("touch inside", sandbox=SANDBOX_MODE_ON, directory="")
    await stack.run("touch outside", sandbox=SANDBOX_MODE_OFF, directory="")
    assert [path.name for path in (home.path / "work").iterdir()] == ["inside"]
    assert (stack.user_home / "outside").exists()


def test_setup_installs_bubblewrap_only_with_consent(tmp_path):
    require(not bubblewrap.problem({}), "a bubblewrap that works")
    boss = Instance(tmp_path, tmp_path / "shiftboss-on-debian", sandboxed=True)
    installed = boss.bin / "bwrap"
    link = f"{shutil.which('ln')} -s {bubblewrap.program({})} {installed}"
    for path, script in {
        boss.program: ON_BARE_DEBIAN,
        boss.bin / "sudo": '#!/bin/sh\nexec "$@"',
        boss.bin / "apt-get": APT_WITHOUT_LISTS.format(install=link),
    }.items():
        path.write_text(script)
        path.chmod(0o755)
    installed.unlink(missing_ok=True)

    assert "apt-get install -y bubblewrap" in boss.json("setup")["sandbox"]["note"]
    assert not installed.exists()
    assert boss.json("setup", "--yes")["sandbox"] == {"state": "ready", "note": ""}
