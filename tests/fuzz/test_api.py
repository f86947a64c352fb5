"""Generated requests to a whole Shiftboss, in a network namespace that holds only loopback."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from shiftboss_gateway.contracts import Contracts
from tests.fuzz.effort import time_limit
from tests.support.checks import require, require_program

pytestmark = [pytest.mark.slow, time_limit(900)]

RPCS = Contracts.installed().methods


def campaign(way, folder):
    # With process ids of its own too, so that nothing outlives a campaign that is cut short.
    isolate = [require_program("unshare"), "--map-root-user", "--net", "--pid", "--mount-proc"]
    isolate += ["--kill-child", "sh", "-c", f'{require_program("ip")} link set lo up && "$@"', "sh"]
    trial = subprocess.run([*isolate, "true"], capture_output=True, check=False)
    require(trial.returncode == 0, "permission to make a network namespace")
    done = subprocess.run(
        [*isolate, sys.executable, "-m", "tests.fuzz.campaign", way, folder],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr + done.stdout
    return json.loads(done.stdout)


@pytest.mark.parametrize("way", ["over_http", "over_grpc"])
def test_no_request_is_an_internal_error_or_hangs(way, tmp_path):
    report = campaign(way, tmp_path)

    answers = report["answers"]
    served = [name for name, statuses in answers.items() if "OK" in statuses]
    total = sum(sum(statuses.values()) for statuses in answers.values())
    print(f"{total:,} requests to {len(answers)} operations, of which {len(served)} served some")
    assert report["faults"] == {}
    assert answers.keys() >= {rpc.name for rpc in RPCS if not rpc.client_streaming}
    assert len(served) > 0.75 * len(RPCS), "too few requests get past the first checks"
