"""Returns freed memory to the operating system. glibc keeps it until it is asked.

Other C libraries lack these calls.
"""

import asyncio
import ctypes
import gc

_M_ARENA_MAX = -8
_TRIM_SECONDS = 5.0
_libc = ctypes.CDLL(None)


def use_one_heap() -> None:
    """Have all threads allocate from one arena. Call this before any thread starts.

    By default each thread has an arena, which stays as large as that thread's largest job, and
    whose end `malloc_trim` does not release. Python's threads mostly take turns in any case.
    """
    if mallopt := getattr(_libc, "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


async def keep_heap_trimmed() -> None:
    gc.unfreeze()  # The command froze what its first imports made.
    gc.collect()  # What the process needed only to start.
    while trim := getattr(_libc, "malloc_trim", None):
        trim(0)
        await asyncio.sleep(_TRIM_SECONDS)
