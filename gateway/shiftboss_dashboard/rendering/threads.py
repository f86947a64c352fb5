"""A separate thread pool for rendering.

Rendering can take seconds, and must not occupy the default pool, which the services share.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_threads = ThreadPoolExecutor(max_workers=3, thread_name_prefix="drawing")


async def render_in_thread(render: Callable[..., T], *arguments: object) -> T:
    return await asyncio.get_running_loop().run_in_executor(_threads, render, *arguments)
