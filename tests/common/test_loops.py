import pytest

from shiftboss_common.disks import disk_full
from shiftboss_common.loops import expected_cause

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
