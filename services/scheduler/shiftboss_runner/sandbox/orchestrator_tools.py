"""Lets a sandboxed orchestrator's tools find the server, without a sight of Shiftboss's home."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from shiftboss_common.home import Home, write_private
from shiftboss_common.rpc.remote import Remote
from shiftboss_runner.output.spool import SPOOLS
from shiftboss_runner.sandbox.network import inside
from shiftboss_runner.sandbox.spec import Grant, Mount


def prepare(folder: Path, home: Home, run_id: str, addresses: Mapping[str, str]) -> Grant:
    """Make `folder` a home that holds only the services' `addresses`, by their names."""
    # From this the tools know that the tasks they create are this run's children.
    (folder / SPOOLS / run_id).mkdir(parents=True, exist_ok=True)
    own = Home(folder)
    if server := Remote.read(home.membership):
        replace(server, token="", proxy=inside.PROXY_URL).write(own.membership)
    else:
        write_private(own.endpoints, json.dumps({"services": dict(addresses)}).encode())
    return Grant([Mount.of(folder)], hosts=sorted(set(addresses.values())))
