"""The back-off's delays, and the retry loop."""

import asyncio
from datetime import timedelta

import pytest

from shiftboss_common.backoff import Backoff, retry

SECOND = timedelta(seconds=1)
AT_ONCE = Backoff(timedelta(), timedelta())


@pytest.mark.parametrize(
    ("backoff", "seconds"),
    [
        pytest.param(Backoff(10 * SECOND, 60 * SECOND), [0, 10, 20, 40, 60, 60], id="doubles"),
        pytest.param(Backoff(SECOND, 60 * SECOND, 3), [0, 1, 3, 9, 27, 60], id="triples"),
        pytest.param(Backoff(9 * SECOND, 5 * SECOND), [0, 5, 5, 5, 5, 5], id="first above cap"),
    ],
)
def test_the_delay_grows_up_to_the_cap(backoff, seconds):
    assert [backoff.delay(failures).total_seconds() for failures in range(6)] == seconds
    assert backoff.delay(1_000_000) == backoff.cap


def raising(errors):
    async def attempt():
        if errors:
            raise errors.pop(0)
        return "done"

    return attempt


def is_os_error(error):
    return isinstance(error, OSError)


async def test_it_retries_until_the_attempt_returns():
    assert await retry(raising([OSError(), OSError()]), AT_ONCE, is_os_error) == "done"


async def test_an_error_that_is_not_worth_a_retry_is_raised():
    with pytest.raises(ValueError, match="second"):
        await retry(raising([OSError(), ValueError("second")]), AT_ONCE, is_os_error)


async def test_giving_up_ends_the_delay_and_allows_one_more_attempt():
    give_up, day = asyncio.Event(), timedelta(days=1)
    attempt = raising([OSError("first"), OSError("second")])
    asyncio.get_running_loop().call_soon(give_up.set)

    with pytest.raises(OSError, match="second"):
        await retry(attempt, Backoff(day, day), is_os_error, give_up)
