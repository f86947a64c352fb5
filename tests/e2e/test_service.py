"""`shiftboss service`. Outside the box, no systemctl is on the PATH."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.checks import require, require_program

ROOT = Path(__file__).parents[2]


def test_with_no_manager_it_can_only_print(boss):
    printed = boss.json("service", "install", "--print")

    assert str(boss.home) in printed["text"]
    assert "`shiftboss up -d`" in boss.refusal("service", "install")
    assert not Path(printed["path"]).exists()
    assert "No service is installed" in boss("service", "uninstall").stderr


@pytest.mark.slow
@pytest.mark.serial
@pytest.mark.timeout(1200)
def test_under_a_real_systemd(tmp_path):
    require(sys.platform == "linux" and os.geteuid() == 0, "root on Linux")
    require_program("systemctl")
    inside = [sys.executable, "-m", "pytest", "--tb=short", f"--basetemp={tmp_path / 'box'}"]

    done = subprocess.run(
        [ROOT / "tests/support/box.sh", *inside, "tests/e2e/under_systemd.py"],
        cwd=ROOT,
        env=os.environ | {"CI": "1"},  # Nothing may be skipped unseen.
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )

    assert done.returncode == 0, done.stdout + done.stderr
