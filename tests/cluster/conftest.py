"""Fixtures for the tests on a real Kubernetes."""

import contextlib
import uuid

import pytest

from tests.support.cluster import kubernetes
from tests.support.cluster_pool import Checkpoint


def pytest_itemcollected(item):
    # The first test also waits for the images, which take minutes to build the first time.
    item.add_marker(pytest.mark.timeout(1800))


@pytest.fixture(scope="session")
def shared_cluster():
    with kubernetes() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """A Kubernetes, on whose network the test runs. Ask for it before `boss`."""
    with shared_cluster.network():
        yield shared_cluster


@pytest.fixture
def namespace(cluster):
    name = f"test-{uuid.uuid4().hex[:8]}"
    cluster.kubectl("create", "namespace", name)
    yield name

    cluster.kubectl("delete", "namespace", name, "--wait=false")


@pytest.fixture
def checkpoint(cluster):
    with contextlib.closing(Checkpoint()) as checkpoint:
        yield checkpoint
