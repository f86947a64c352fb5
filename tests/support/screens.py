"""Uses a desktop from outside, with clients that are not ours: vncdotool and xprop."""

import os
import subprocess
import sys
import uuid
from pathlib import Path

from tests.support.checks import PATIENCE_SECONDS, require_program, wait_until

_VNCDO = Path(sys.executable).with_name("vncdo")


def vncdo(port, password, *steps):
    """Log in and run the steps. The result has the client's exit status and error output."""
    command = [_VNCDO, "--server", f"127.0.0.1::{port}", "--delay", "0", "--password", password]
    return subprocess.run(
        [*command, *map(str, steps)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )


def xprop(screen, *arguments):
    """Return what xprop prints, which is nothing if the X server refuses it."""
    environment = {"DISPLAY": screen.display, "XAUTHORITY": screen.xauthority, "HOME": os.devnull}
    command = [require_program("xprop"), *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True).stdout


def in_terminal(screen, password, command):
    """Type a command into the window that has the focus, and return its output on one line."""
    mark = uuid.uuid4().hex[:6]
    # The output comes back as the window's title, which `read` keeps the prompt from resetting.
    line = rf"""printf '\033]2;{mark}%s{mark}\007' "$({{ {command}; }} 2>&1 | tr '\n' ' ')"; read"""
    typed = vncdo(screen.vnc_port, password, "key", "enter", "type", line, "key", "enter")
    assert typed.returncode == 0, typed.stderr
    window = xprop(screen, "-root", "_NET_ACTIVE_WINDOW").split()[-1]
    title = wait_until(lambda: mark in (seen := xprop(screen, "-id", window, "WM_NAME")) and seen)
    return title.split(mark)[1].strip()
