"""Doctor's test of the installation: one task, in a scratch Shiftboss, from queue to merge.

It runs in a process of its own, so that a broken dependency is a finding and not a crash.
"""

import os
import site
import sys
import tempfile
from collections.abc import Mapping

from shiftboss_common.text.plain import one_line
from shiftboss_runner.checkup.findings import Finding, State
from shiftboss_runner.checkup.probe import Probe

PASSED = "a stand-in agent took a turn, its tokens were counted, and its work was merged"
_INHERITED = ("PATH", "LANG", "LC_ALL", "PYTHONPATH", "LD_LIBRARY_PATH")
_SECONDS = 180
_QUOTED_CHARACTERS = 600
_FIX = "run `pipx reinstall shiftboss`; if it still fails, report this as a bug"


async def check_installation(inherited: Mapping[str, str]) -> Finding:
    with tempfile.TemporaryDirectory(prefix="shiftboss-", ignore_cleanup_errors=True) as scratch:
        variables = {
            **{name: inherited[name] for name in _INHERITED if name in inherited},
            "HOME": scratch,
            "SHIFTBOSS_HOME": f"{scratch}{os.sep}shiftboss",
            "GIT_CONFIG_NOSYSTEM": "1",
            "PYTHONUSERBASE": site.getuserbase(),  # Where `pip install --user` put Shiftboss.
        }
        probe = Probe(scratch, variables, _SECONDS)
        printed = await probe.output(sys.executable, "-P", "-m", f"{__name__}.journey")
    last_line = printed.rpartition("\n")[2]
    if last_line == PASSED:
        return Finding("shiftboss", "whole task", State.OK, PASSED)
    detail = one_line(last_line, _QUOTED_CHARACTERS) or f"it did not end within {_SECONDS} s"
    return Finding("shiftboss", "whole task", State.FAULT, detail, _FIX)
