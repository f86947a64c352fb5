"""The launcher: passes each set of descriptors that arrives on standard input to a keeper.

A forked Python copies every page that it touches, which is most of the cost of a short command. So
a keeper whose run was short stays alive for a moment, and is reused for the next run.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import time
import traceback

from shiftboss_runner.keeper.keep import keep

_MOST_DESCRIPTORS = 5
_SHORT_RUN_SECONDS = 1.0
_IDLE_SECONDS = 2.0


class _Launcher:
    def __init__(self) -> None:
        self._requests = socket.socket(fileno=0)
        # A socket to each keeper. A keeper sends a byte when it is free, and exits when its socket
        # closes.
        self._busy: dict[int, socket.socket] = {}
        self._free: list[socket.socket] = []
        self._poll = select.poll()
        self._poll.register(self._requests, select.POLLIN)

    def run(self) -> None:
        while True:
            ready = [fd for fd, _ in self._poll.poll(_IDLE_SECONDS * 1000 if self._free else None)]
            while self._free and not ready:
                self._free.pop().close()
            for descriptor in self._busy.keys() & ready:
                self._read_from_keeper(descriptor)
            if self._requests.fileno() in ready:
                if not (descriptors := _receive(self._requests)):
                    return
                try:
                    self._hand_over(descriptors)
                except OSError:
                    # The runner sees the PULSE pipe close, and fails only that run.
                    traceback.print_exc()
                for descriptor in descriptors:
                    os.close(descriptor)

    def _read_from_keeper(self, descriptor: int) -> None:
        self._poll.unregister(descriptor)
        channel = self._busy.pop(descriptor)
        with contextlib.suppress(OSError):
            if channel.recv(1):
                self._free.append(channel)
                return
        channel.close()

    def _hand_over(self, descriptors: list[int]) -> None:
        while True:
            reused = bool(self._free)
            channel = self._free.pop() if reused else self._fork()
            try:
                socket.send_fds(channel, [b"."], descriptors)
                break
            except OSError:
                channel.close()
                if not reused:
                    raise
        self._busy[channel.fileno()] = channel
        self._poll.register(channel, select.POLLIN)

    def _fork(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            if os.fork() == 0:
                try:
                    os.dup2(theirs.fileno(), 0)
                    os.setsid()
                    _keep_runs(self._requests)
                except BaseException:
                    traceback.print_exc()
                finally:
                    os._exit(0)
        return ours


def _keep_runs(channel: socket.socket) -> None:
    _close_all_but_stdio()
    while descriptors := _receive(channel):
        began = time.monotonic()
        if not keep(*descriptors) or time.monotonic() - began > _SHORT_RUN_SECONDS:
            return
        try:
            channel.send(b".")  # Before PULSE closes, so that the next run finds this keeper free.
        except OSError:
            return
        _close_all_but_stdio()


def _receive(channel: socket.socket) -> list[int]:
    with contextlib.suppress(ConnectionError):
        return socket.recv_fds(channel, 1, _MOST_DESCRIPTORS)[1]
    return []


def _close_all_but_stdio() -> None:
    os.closerange(3, max(map(int, os.listdir("/dev/fd"))) + 1)  # noqa: PTH208


signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps the keepers.
gc.freeze()  # A collection would write to, and so copy, the pages that keepers share.
_Launcher().run()
