from datetime import UTC, datetime, timedelta

import pytest

from shiftboss.internal.runner.v1.runner_pb2 import ConnectResponse
from shiftboss_common.times import to_timestamp
from shiftboss_runner.agents.reset_times import reset_time
from shiftboss_runner.connection.status import ServerClock, StreamStatus

HOUR = timedelta(hours=1)


def hear(contact, gap):
    server_now = datetime.now(UTC) + gap
    contact.hear(ConnectResponse(send_time=to_timestamp(server_now)))
    return server_now


@pytest.mark.parametrize("gap", [-HOUR, HOUR])
def test_reset_times_are_by_the_servers_clock_however_an_agent_words_them(gap):
    contact = StreamStatus()
    reset = (hear(contact, gap) + HOUR / 2).replace(microsecond=0)

    now = ServerClock(contact).now()

    assert abs(reset_time("try again in 30 minutes", now, UTC) - reset) < HOUR / 12
    assert reset_time(f"resets at {reset.isoformat()}", now, UTC) == reset


def test_a_clock_that_is_put_right_is_left_alone_again():
    contact = StreamStatus()
    hear(contact, HOUR)

    hear(contact, timedelta(seconds=-2))

    assert contact.clock_correction == timedelta(0)
