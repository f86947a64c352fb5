import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from shiftboss_runner.keeper import contract, strays


@pytest.mark.skipif(sys.platform != "linux", reason="it is Linux whose boot time moves")
def test_a_listed_process_is_ended_after_the_clock_was_set(tmp_path, monkeypatch):
    with subprocess.Popen(["sleep", "600"]) as stray:
        try:
            folder = os.open(tmp_path, os.O_RDONLY)
            strays.Roster(folder).update([stray.pid])
            os.close(folder)
            boot_time = psutil.boot_time()
            monkeypatch.setattr(psutil._pslinux, "boot_time", lambda: boot_time + 3600)

            strays.end("no-such-run", None, json.loads((tmp_path / contract.ROSTER).read_text()))

            assert stray.poll() == -signal.SIGKILL
        finally:
            stray.kill()
