"""The files that `service install` writes. tests/e2e/test_service.py gives one to systemd."""

import os
import plistlib
from pathlib import Path

import platformdirs
import pytest

from shiftboss_cli.daemon.managers.job import Job, service_name
from shiftboss_cli.daemon.managers.launchd import Launchd
from shiftboss_cli.daemon.managers.systemd import Systemd
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.home import Home

HOME = Home(Path("/data/boss"))
ODD = """/a b/100%h/$X/"it's"/back\\slash/<é&>"""
SUPERVISOR = "-P -m shiftboss_cli.supervisor"


def test_a_job_carries_where_things_are_and_no_secret():
    environment = {
        "PATH": "/opt/node/bin:.::bin:/usr/bin:/opt/node/bin",
        "HOME": "/home/ada",
        "CODEX_HOME": "/home/ada/codex",
        "SHIFTBOSS_HOME": "relative",
        "SHIFTBOSS_TOKEN": "secret",
        "OPENAI_API_KEY": "secret",
        "HTTPS_PROXY": "http://ada:secret@proxy",
    }

    assert Job.of(HOME, "/python", environment).environment == {
        "SHIFTBOSS_HOME": "/data/boss",
        "PATH": "/opt/node/bin:/usr/bin",
        "HOME": "/home/ada",
        "CODEX_HOME": "/home/ada/codex",
    }


@pytest.mark.parametrize(
    "path", ["/a\nExecStartPre=/bin/true", os.fsdecode(b"/caf\xe9")], ids=ascii
)
def test_what_a_file_cannot_carry_is_refused_by_name(path):
    with pytest.raises(InvalidArgument, match=r"^PATH holds a control character"):
        Job.of(HOME, "/python", {"PATH": path})
    with pytest.raises(InvalidArgument, match=r"^SHIFTBOSS_HOME holds"):
        Job.of(Home(Path(path)), "/python", {})


def test_each_home_has_one_name_of_its_own(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "a" / "My Böss")
    homes = ("a/My Böss", "link", "b/My Böss")

    first, linked, second = (service_name(Home(tmp_path / name)) for name in homes)

    assert first == linked != second
    assert first[:-8] == second[:-8] == "shiftboss-my-b-ss-"
    assert service_name(Home(platformdirs.user_data_path("shiftboss"))) == "shiftboss"


@pytest.mark.parametrize(
    ("python", "start"),
    [
        ("/venv/bin/python", "/venv/bin/python"),
        ("/a b/5%/é/python", '"/a b/5%%/é/python"'),
        ("/$x/it's/python", r"""/bin/sh -c "exec \"$$@\"" sh "/$$x/it's/python" """.strip()),
    ],
)
def test_a_unit_quotes_its_program_and_its_variables(python, start):
    lines = Systemd(HOME).text(Job.of(HOME, python, {"PATH": ODD})).splitlines()

    assert f"ExecStart={start} {SUPERVISOR}" in lines
    assert r"""Environment="PATH=/a b/100%%h/$X/\"it's\"/back\\slash/<é&>" """.strip() in lines


def test_an_agent_restarts_only_after_a_failure_and_leaves_processes_alone():
    home = Home(Path(ODD))
    launchd = Launchd(home)

    agent = plistlib.loads(launchd.text(Job.of(home, f"{ODD}/python", {"PATH": ODD})).encode())

    assert launchd.path.name == f"{agent['Label']}.plist"
    assert agent["ProgramArguments"] == [f"{ODD}/python", *SUPERVISOR.split()]
    assert agent["EnvironmentVariables"] == {"SHIFTBOSS_HOME": ODD, "PATH": ODD}
    assert agent["KeepAlive"] == {"SuccessfulExit": False}
    assert agent["AbandonProcessGroup"] is agent["RunAtLoad"] is True
