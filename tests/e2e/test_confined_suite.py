"""The limits that `make test-full` puts around these very tests."""

import os
import shutil
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.slow


def test_no_signal_can_leave_the_suite():
    assert "box.sh" in psutil.Process(1).cmdline()[1]
    assert os.getsid(0) > 1  # A session from outside the PID namespace would show as 0.


def test_memory_and_disk_are_capped():
    version_1 = Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")
    if version_1.exists():  # Under version 2 the limit is on a group that the box hides.
        assert int(version_1.read_text()) <= psutil.virtual_memory().total / 2
    for folder in ("/tmp", "/var/tmp"):
        assert os.path.ismount(folder) and shutil.disk_usage(folder).total <= 16 * 2**30
