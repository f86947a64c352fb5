"""A minimal init process for containers, since Shiftboss's commands refuse to signal pid 1."""

import os
import signal

from shiftboss_common.processes import signals

_FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1)


def fork_if_pid_1() -> None:
    """If this is pid 1, fork and return in the child.

    The parent stays to forward signals and reap orphans. Call this before any thread or gRPC
    channel exists.
    """
    if os.getpid() != 1 or not (child := os.fork()):
        return
    for number in _FORWARDED:
        signal.signal(number, lambda received, _: signals.send(child, received))
    while (ended := os.wait())[0] != child:
        pass
    status = os.waitstatus_to_exitcode(ended[1])
    os._exit(status if status >= 0 else 128 - status)
