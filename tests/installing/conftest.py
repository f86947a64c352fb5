import pytest

from tests.installing.registry_server import serving


@pytest.fixture
def server():
    with serving() as registry:
        yield registry
