"""A pytest plugin that runs slow tests only when confined, and logs each test before it starts."""

import os
from datetime import UTC, datetime

import pytest

_SERIAL_FIXTURES = {"shared_podman"}


def pytest_addoption(parser):
    parser.addoption(
        "--log-starts", metavar="FILE", help="write each test's name to this file before it starts"
    )


@pytest.hookimpl(tryfirst=True)  # Before `-m` picks by these marks.
def pytest_collection_modifyitems(items):
    for item in items:
        if _SERIAL_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.serial)
        if item.get_closest_marker("slow") and not os.environ.get("TESTS_CONFINED"):
            reason = "slow tests run only in `make test-full`, or under tests/support/confine.sh"
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if path := item.config.getoption("--log-starts"):
        with (item.config.rootpath / path).open("a") as log:
            print(f"{datetime.now(UTC):%H:%M:%S} {item.nodeid}", file=log, flush=True)
            os.fsync(log.fileno())  # The log must survive a crash of the machine.
