"""The status of the connection to the scheduler, and the offset between the two clocks."""

from datetime import UTC, datetime, timedelta

import grpc

from shiftboss.internal.runner.v1.runner_pb2 import ConnectResponse
from shiftboss_common.clock import SystemClock
from shiftboss_common.loops import Signal
from shiftboss_common.times import from_timestamp

# A message can be this late on a healthy connection, so a smaller offset is not taken for clock
# skew.
_LONGEST_DELAY = timedelta(seconds=30)


class StreamStatus:
    def __init__(self) -> None:
        self.made = False
        self.failure: grpc.aio.AioRpcError | None = None  # Why the last attempt ended.
        self.clock_correction = timedelta(0)  # What to add to this machine's time of day.
        self.changed = Signal()

    def hear(self, orders: ConnectResponse) -> None:
        gap = timedelta(0)
        if orders.HasField("send_time"):
            gap = from_timestamp(orders.send_time) - datetime.now(UTC)
        if abs(gap - self.clock_correction) > _LONGEST_DELAY:
            self.clock_correction = gap if abs(gap) > _LONGEST_DELAY else timedelta(0)
        elif self.made:
            return
        self.made, self.failure = True, None
        self.changed.fire()

    def lose(self, failure: grpc.aio.AioRpcError | None) -> None:
        self.made, self.failure = False, failure
        self.changed.fire()


class ServerClock(SystemClock):
    """A clock that is corrected to the server's time of day.

    Correcting timestamps as they are sent would be wrong: an agent's "in two hours" is relative to
    this machine's clock, but its "at 15:00" is absolute.
    """

    def __init__(self, contact: StreamStatus) -> None:
        self._contact = contact

    def now(self) -> datetime:
        return super().now() + self._contact.clock_correction
