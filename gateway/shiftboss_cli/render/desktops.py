"""Formats a desktop's state."""

from shiftboss.desktops.v1 import desktops_pb2 as pb
from shiftboss.desktops.v1.desktops_pb2 import Desktop
from shiftboss_cli.render.output import full_stop
from shiftboss_cli.render.table import Cell
from shiftboss_common.text.plain import enum_word

_COLOURS = {
    pb.DESKTOP_STATE_RUNNING: "green",
    pb.DESKTOP_STATE_QUEUED: "yellow",
    pb.DESKTOP_STATE_FAILED: "red",
}


def state_cell(desktop: Desktop) -> Cell:
    return Cell(enum_word(pb.DesktopState, desktop.state), _COLOURS.get(desktop.state))


def describe_status(desktop: Desktop) -> str:
    word = state_cell(desktop).text
    how = "has failed" if desktop.state == pb.DESKTOP_STATE_FAILED else f"is {word}"
    place = f", number {desktop.queue_position} in line" if desktop.queue_position else ""
    why = f": {desktop.state_message}" if desktop.state_message else ""
    return full_stop(f"Desktop {desktop.name} {how}{place}{why}")
