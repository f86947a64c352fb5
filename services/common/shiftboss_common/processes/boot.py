"""Identifies the current boot of this machine."""

import ctypes
import functools
import os
import sys
from pathlib import Path

_MACOS = sys.platform == "darwin"


@functools.cache
def boot_id() -> str:
    if not _MACOS:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    # The boot time is no substitute: macOS changes it whenever the clock is set.
    uuid = ctypes.create_string_buffer(64)
    size = ctypes.c_size_t(len(uuid))
    system = ctypes.CDLL(None, use_errno=True)
    name = "kern.bootsessionuuid"
    if system.sysctlbyname(name.encode(), uuid, ctypes.byref(size), None, ctypes.c_size_t(0)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), name)
    return uuid.value.decode()
