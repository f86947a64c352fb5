"""Returns to the operating system the memory that a process needed only to start."""

import ctypes
import gc


def trim_heap() -> None:
    gc.unfreeze()  # What the command froze as it started.
    gc.collect()
    # glibc keeps freed pages until it is asked. Other C libraries have no such call.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
