"""The sandbox on macOS, where Seatbelt has rules for real paths and ports, and no mounts."""

import sys


def is_here() -> bool:
    return sys.platform == "darwin"
