"""Fixtures for the notification tests."""

import pytest

from tests.scheduler.notify.hooks import Hook


@pytest.fixture
async def hook():
    async with Hook().serving() as hook:
        yield hook


@pytest.fixture
async def other_hook():
    async with Hook().serving() as hook:
        yield hook
