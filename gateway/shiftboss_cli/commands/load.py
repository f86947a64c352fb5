import click

from shiftboss.load.v1 import load_pb2
from shiftboss.load.v1.load_pb2 import ListReadingsRequest, ListReadingsResponse, Reading
from shiftboss_cli.args.options import pass_client, subcommand, wants_json
from shiftboss_cli.render.output import print_json, remark, styled
from shiftboss_cli.render.table import Cell, print_table
from shiftboss_client import Client
from shiftboss_common.text.units import format_size

_HEAVIEST_SHOWN = 10
_LEVELS = {
    load_pb2.LEVEL_GREEN: Cell("green", "green"),
    load_pb2.LEVEL_AMBER: Cell("amber", "yellow"),
    load_pb2.LEVEL_RED: Cell("red", "red"),
}


@subcommand("load", "shiftboss load")
@pass_client
def command(client: Client) -> None:
    """Show each machine's load, and the heaviest tasks.

    A machine starts tasks only while its gate is open. The tasks are the 10 that use most memory.
    """
    latest = _latest(client)
    if wants_json():
        print_json(latest)
    elif not latest.readings:
        remark("No machine has sent a reading, so no task starts; `shiftboss up -d` starts one.")
    else:
        _print_machines(list(latest.readings))
        _print_heaviest(list(latest.readings))


def _latest(client: Client) -> ListReadingsResponse:
    latest = client.load.ListReadings(ListReadingsRequest(page_size=1000))
    while token := latest.next_page_token:
        latest.ClearField("next_page_token")
        request = ListReadingsRequest(page_size=1000, page_token=token)
        latest.MergeFrom(client.load.ListReadings(request))
    return latest


def _print_machines(readings: list[Reading]) -> None:
    print_table(
        ["MACHINE", "LEVEL", "GATE", "LOAD/CORE", "CORES", "MEMORY FREE", "DISK FREE"],
        [
            [
                r.machine,
                _level(r),
                "open" if r.gate.state == load_pb2.GATE_STATE_OPEN else "closed",
                f"{r.load_per_core:.1f}",
                f"{round(r.cores, 2):g}",
                f"{format_size(r.memory_available_bytes)} of {format_size(r.memory_total_bytes)}",
                format_size(r.disk_free_bytes),
            ]
            for r in readings
        ],
        cut=["MACHINE"],
    )
    if sentences := [sentence for reading in readings for sentence in _explain(reading)]:
        click.echo("\n" + styled("\n".join(sentences)))


def _level(reading: Reading) -> Cell:
    if reading.gate.state == load_pb2.GATE_STATE_STALE:
        return Cell("stale")
    return _LEVELS.get(reading.level, Cell("unknown"))


def _explain(reading: Reading) -> list[str]:
    """Return the cause of the level and the reason for a closed gate, without duplicates."""
    cause = f"{reading.machine} is {_level(reading).text}: {reading.cause}" if reading.cause else ""
    sentences = {
        load_pb2.GATE_STATE_RED: [cause],
        load_pb2.GATE_STATE_STALE: [reading.gate.reason],
    }.get(reading.gate.state, [cause, reading.gate.reason])
    return [sentence for sentence in sentences if sentence]


def _print_heaviest(readings: list[Reading]) -> None:
    current = [r for r in readings if r.gate.state != load_pb2.GATE_STATE_STALE]
    tasks = [(task, reading.machine) for reading in current for task in reading.tasks]
    if not tasks:
        return
    tasks.sort(key=lambda pair: -pair[0].memory_bytes)
    click.echo()
    print_table(
        ["TASK", "MACHINE", "MEMORY", "CPU", "PROCESSES"],
        [
            [t.task, on, format_size(t.memory_bytes), f"{t.cpu_cores:.0%}", str(t.process_count)]
            for t, on in tasks[:_HEAVIEST_SHOWN]
        ],
        cut=["MACHINE"],
    )
