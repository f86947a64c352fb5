"""Describes how a process ended."""

import signal


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"
