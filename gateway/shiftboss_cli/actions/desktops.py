"""Fetches a desktop, and waits for its state to settle."""

import time

import grpc

from shiftboss.desktops.v1 import desktops_pb2 as pb
from shiftboss.desktops.v1.desktops_pb2 import Desktop
from shiftboss_cli.render.desktops import describe_status
from shiftboss_cli.render.output import remark
from shiftboss_client import Client

_POLL_SECONDS = 0.05
_QUEUE_SECONDS = 1  # Each start passes through the queue, even where there is room.
_SILENT_SECONDS = 3
_AT_REST = (pb.DESKTOP_STATE_RUNNING, pb.DESKTOP_STATE_STOPPED, pb.DESKTOP_STATE_FAILED)


def get_desktop(client: Client, name: str) -> Desktop:
    return client.desktops.GetDesktop(pb.GetDesktopRequest(id=name))


def settled(client: Client, desktop: Desktop) -> Desktop | None:
    """Poll until the desktop is in a stable state or is blocked. Return None if it was deleted."""
    state, since, told = desktop.state, time.monotonic(), False
    while desktop.state not in _AT_REST:
        if desktop.state != state:
            state, since = desktop.state, time.monotonic()
        waited = time.monotonic() - since
        if (desktop.state_message or state == pb.DESKTOP_STATE_QUEUED) and waited > _QUEUE_SECONDS:
            break
        if waited > _SILENT_SECONDS and not told:
            told = True
            remark(f"{describe_status(desktop)} It goes on if you press Ctrl-C.")
        time.sleep(_POLL_SECONDS)
        try:
            desktop = get_desktop(client, desktop.id)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.NOT_FOUND:
                raise
            return None
    return desktop
