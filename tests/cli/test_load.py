import json

from shiftboss.load.v1 import load_pb2
from shiftboss.load.v1.load_pb2 import Gate, ListReadingsResponse, Reading, TaskLoad
from shiftboss_common.text.units import GIB, MIB


def reading(machine, level="GREEN", gate="OPEN", reason="", **fields):
    return Reading(
        machine=machine,
        level=f"LEVEL_{level}",
        gate=Gate(state=f"GATE_STATE_{gate}", reason=reason),
        load_per_core=0.5,
        cores=1.5,
        memory_total_bytes=8 * GIB,
        memory_available_bytes=2 * GIB,
        disk_free_bytes=40 * GIB,
        **fields,
    )


def shown(terminal, *readings):
    terminal.start("load")
    terminal.answer("ListReadings", ListReadingsResponse(readings=readings))
    result = terminal.result()
    assert result.exit_code == 0
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def test_a_calm_machine_takes_one_row(terminal):
    assert shown(terminal, reading("laptop"))[1:] == [
        "laptop green open 0.5 1.5 2 GiB of 8 GiB 40 GiB"
    ]


def test_each_level_and_each_closed_gate_is_explained_once(terminal):
    lines = shown(
        terminal,
        reading("a", "AMBER", cause="1.7 load per core"),
        reading("b", "RED", "RED", "b is red: 3.4 load", cause="3.4 load, 70% CPU pressure"),
        reading("c", "AMBER", "SETTLING", "c is settling: 5s left", cause="2.0 load per core"),
        reading("d", "RED", "STALE", "d has sent no reading for 2h", cause="9.0 load per core"),
    )
    assert [line.split()[1:3] for line in lines[1:5]] == [
        ["amber", "open"],
        ["red", "closed"],
        ["amber", "closed"],
        ["stale", "closed"],
    ]
    assert lines[6:] == [
        "a is amber: 1.7 load per core",
        "b is red: 3.4 load, 70% CPU pressure",
        "c is amber: 2.0 load per core",
        "c is settling: 5s left",
        "d has sent no reading for 2h",
    ]


def test_the_heaviest_tasks_of_live_machines_come_first(terminal):
    small = [TaskLoad(task=str(n), memory_bytes=n * MIB) for n in range(1, 13)]
    large = TaskLoad(task="20", memory_bytes=GIB, cpu_cores=1.25, process_count=3)
    lines = shown(
        terminal,
        reading("a", tasks=small),
        reading("b", tasks=[large]),
        reading("c", gate="STALE", tasks=[TaskLoad(task="30", memory_bytes=2 * GIB)]),
    )
    assert lines[-11:-9] == ["TASK MACHINE MEMORY CPU PROCESSES", "20 b 1 GiB 125% 3"]
    assert lines[-1] == "4 a 4 MiB 0% 0"


def test_control_sequences_do_not_reach_the_terminal(terminal):
    lines = shown(terminal, reading("a\x1b]0;title\x07", "RED", "RED", cause="full\x07 disk"))
    assert lines[-1] == "a is red: full disk"


def test_json_holds_every_page(terminal):
    terminal.start("load", "--json")
    terminal.answer(
        "ListReadings", ListReadingsResponse(readings=[reading("a")], next_page_token="t")
    )
    request = terminal.answer("ListReadings", ListReadingsResponse(readings=[reading("b")]))
    printed = json.loads(terminal.result().stdout)
    assert request.page_token == "t"
    assert [each["machine"] for each in printed["readings"]] == ["a", "b"]
    assert printed["nextPageToken"] == ""


def test_no_readings_is_said_on_standard_error(terminal):
    terminal.start("load")
    terminal.answer("ListReadings", load_pb2.ListReadingsResponse())
    result = terminal.result()
    assert (result.exit_code, result.stdout) == (0, "")
    assert "shiftboss up" in result.stderr
