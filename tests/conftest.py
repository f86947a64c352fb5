import contextlib
import gc
import signal

import pytest
from hypothesis import settings

from shiftboss_common.home import Home
from tests.support.clock import FakeClock
from tests.support.hosting import Host
from tests.support.instance import Instance

pytest_plugins = ["tests.support.safeguards"]
collect_ignore = ["cluster"]  # Those run only when they are named, as by `make test-cluster`.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # A script's background job ignores Ctrl-C, and so would every command that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # Or every full collection walks all the modules and tests again.


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / "home")
    home.create()
    return home


@pytest.fixture(scope="session")
def gitea_site(tmp_path_factory):
    from tests.support.forges import gitea

    with gitea.running(tmp_path_factory.mktemp("gitea")) as site:
        yield site


@pytest.fixture
async def host(home):
    host = Host(home)
    yield host

    await host.close()


@pytest.fixture
async def unstarted(host, home, tmp_path, monkeypatch):
    from tests.support.stack import Stack

    stack = Stack(host, home, tmp_path)
    monkeypatch.setenv("HOME", str(stack.user_home))
    yield stack

    await stack.close()


@pytest.fixture
async def stack(unstarted):
    await unstarted.start()
    return unstarted


@pytest.fixture(scope="session")
def shared_podman():
    from tests.support.container_engine import podman

    with podman() as engine:
        yield engine


@pytest.fixture
def podman(shared_podman):
    """A container engine, on whose network the test runs."""
    with shared_podman.network():
        yield shared_podman


@contextlib.contextmanager
def _instance(folder):
    """No test may leave a traceback in the logs."""
    instance = Instance(folder)
    try:
        yield instance
    finally:
        instance.close()
    assert "Traceback" not in instance.logs(), instance.logs()


@pytest.fixture
def boss(tmp_path):
    """A Shiftboss that is not up yet."""
    with _instance(tmp_path) as instance:
        yield instance


@pytest.fixture(scope="module")
def shared_boss(tmp_path_factory):
    """The same, for all the tests of one file."""
    with _instance(tmp_path_factory.mktemp("shared")) as instance:
        yield instance


@pytest.fixture(scope="module")
def browser():
    """It ends with its file, since async tests cannot run while it is open."""
    from tests.support.browser import chromium

    with chromium() as browser:
        yield browser


@pytest.fixture
def visitors(browser):
    """`visitors.log_in(boss, "/tasks")` is a Playwright page."""
    from tests.support.browser import Visitors

    with contextlib.closing(Visitors(browser)) as visitors:
        yield visitors
