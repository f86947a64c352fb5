import pytest

from shiftboss_runner.sandbox import bubblewrap
from tests.support.checks import require
from tests.support.stack import Stack


@pytest.fixture
async def unstarted(host, home, tmp_path, monkeypatch):
    """A stack with the sandbox on, as it is by default."""
    require(not bubblewrap.problem({}), "a bubblewrap that works")
    stack = Stack(host, home, tmp_path)
    stack.sandboxed = True
    monkeypatch.setenv("HOME", str(stack.user_home))
    yield stack

    await stack.close()


@pytest.fixture
async def stack(unstarted):
    await unstarted.start()
    return unstarted
