import ctypes
import json
import os
import subprocess
import sys

import psutil
import pytest

from shiftboss_common.processes import boot
from shiftboss_common.processes import identity as process_identity
from shiftboss_common.processes.identity import ProcessIdentity
from tests.support import macos
from tests.support.checks import require


@pytest.mark.parametrize("namespace", ["pid:[4026531836]", ""])
def test_an_identity_is_read_back_from_text_and_from_json(namespace):
    identity = ProcessIdentity.own()._replace(pid_namespace=namespace)

    assert ProcessIdentity.parse(f"{identity}\n") == identity
    assert ProcessIdentity(*json.loads(json.dumps(identity))) == identity


@pytest.mark.parametrize("text", ["", "4242\n", "4242 1.5", "pid 1.5 boot", "4242 then boot"])
def test_other_text_is_no_identity(text):
    assert ProcessIdentity.parse(text) is None


def test_a_process_stops_running_when_it_exits_even_if_nobody_has_reaped_it():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        identity = ProcessIdentity.of(child.pid)
        assert identity.is_running()

        child.stdin.close()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)

        assert identity.is_local()
        assert not identity.is_running()
        assert ProcessIdentity.of(child.pid) is None


def test_on_macos_setting_the_clock_changes_no_identity(monkeypatch):
    require(sys.platform == "linux", "Linux")
    before = ProcessIdentity.own()
    monkeypatch.setattr(ctypes, "CDLL", macos.library)
    monkeypatch.setattr(boot, "_MACOS", True)
    monkeypatch.setattr(process_identity, "_MACOS", True)
    boot.boot_id.cache_clear()

    monkeypatch.setattr(psutil, "boot_time", lambda: 12345.0)
    monkeypatch.setattr(psutil.Process, "create_time", lambda _: 12345.0)

    assert ProcessIdentity.own() == before
