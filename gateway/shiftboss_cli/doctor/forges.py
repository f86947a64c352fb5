"""Checks that each forge that the server uses answers, and accepts its token."""

import contextlib

import grpc

from shiftboss.scheduler.v1.forge_pb2 import ListForgesRequest
from shiftboss_client import Client
from shiftboss_common.errors import ShiftbossError
from shiftboss_common.rpc.reasons import reason_of
from shiftboss_runner.checkup.findings import Finding, State

_CALL_SECONDS = 20


def check_forges(client: Client) -> list[Finding]:
    with contextlib.suppress(ShiftbossError, OSError):  # Another check reports a server's absence.
        try:
            listed = client.forges.ListForges(ListForgesRequest(check=True), timeout=_CALL_SECONDS)
        except grpc.RpcError as error:
            if reason_of(error) == "FORGE_TOKEN":
                return [Finding("forges", "tokens", State.FAULT, client.explain(error))]
            return []
        return [
            Finding(forge.url, "forge", State.FAULT, forge.problem, "see `shiftboss forge list`")
            if forge.problem
            else Finding(forge.url, "forge", State.OK, f"logged in as {forge.user}")
            for forge in listed.forges
        ]
    return []
