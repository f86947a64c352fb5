import asyncio

import pytest

from shiftboss_common.disks import disk_full
from shiftboss_common.loops import expected_cause, shielded
from tests.support.checks import eventually
from tests.support.logs import capture_logs

FULL = disk_full("/home")


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (FULL, str(FULL)),
        (ExceptionGroup("", [FULL, ExceptionGroup("", [OSError("gone")])]), str(FULL)),
        (KeyError("a bug"), None),
        (ExceptionGroup("", [FULL, KeyError("a bug")]), None),
    ],
)
def test_only_a_bug_lacks_an_expected_cause(error, cause):
    assert expected_cause(error) == cause


@pytest.mark.parametrize("error", [FULL, KeyError("a bug")])
async def test_work_outlasts_its_caller_and_its_fault_is_logged(error):
    begun, go_on = asyncio.Event(), asyncio.Event()

    async def work():
        begun.set()
        await go_on.wait()
        raise error

    caller = asyncio.create_task(shielded(work()))
    await begun.wait()
    caller.cancel()
    await asyncio.wait([caller])
    with capture_logs() as logged:
        go_on.set()
        [line] = await eventually(lambda: logged)

    assert caller.cancelled()
    assert line.get("exc_info") is (None if error is FULL else error)
