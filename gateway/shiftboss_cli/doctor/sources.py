"""Reports how each source's latest poll went."""

import contextlib

import grpc

from shiftboss.scheduler.v1.source_pb2 import ListSourcesRequest, Source
from shiftboss_client import Client
from shiftboss_common.errors import ShiftbossError
from shiftboss_runner.checkup.findings import Finding, State

_CALL_SECONDS = 10


def check_sources(client: Client) -> list[Finding]:
    # Another check reports a server's absence.
    with contextlib.suppress(grpc.RpcError, ShiftbossError, OSError):
        listed = client.sources.ListSources(ListSourcesRequest(), timeout=_CALL_SECONDS)
        return [*map(_finding, listed.sources)]
    return []


def _finding(source: Source) -> Finding:
    subject = f"source {source.id}"
    if source.problem:
        way_out = f"see `shiftboss source show {source.id}`"
        return Finding(subject, "polls", State.FAULT, source.problem, way_out)
    return Finding(subject, "polls", State.OK, "paused" if source.paused else source.repository_url)
