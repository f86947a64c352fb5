"""Forwards connections, for example into or out of a real agent's network namespace."""

import contextlib
import socket
import threading


def forward(listener, connect):
    """Join each connection of a listening socket to what `connect` returns, until it is closed."""

    def accept():
        with contextlib.suppress(OSError):
            while near := listener.accept()[0]:
                _in_thread(_join, near, connect())

    _in_thread(accept)


def unix_connection(path):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(path))
    return connection


def _join(near, far):
    with near, far:
        back = _in_thread(_copy, far, near)
        _copy(near, far)
        back.join()


def _copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _in_thread(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
