"""What the pages need from the server that hosts them."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from shiftboss_common.auth.guard import Guard
from shiftboss_common.clock import Clock
from shiftboss_common.rpc.links import Link
from shiftboss_dashboard.site import Site


@dataclass(frozen=True)
class Dependencies:
    site: Site
    link_to: Callable[[str], Link]  # Returns the connection to the service of that name.
    guard: Guard
    clock: Clock
    closing: asyncio.Event  # Set at shutdown, when open streams must end.
