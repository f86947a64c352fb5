"""Shows a task's turns, what a rewind would do, and what it has done."""

from collections.abc import Iterator, Sequence

from shiftboss.scheduler.v1.review_pb2 import RewindTaskResponse
from shiftboss.scheduler.v1.turn_pb2 import RewindEffect, Turn
from shiftboss_cli.render.output import local_time
from shiftboss_cli.render.table import print_table
from shiftboss_cli.render.tasks import ACTORS
from shiftboss_common.contracts.rewinds import consequences, describe_file, describe_turn
from shiftboss_common.text.plain import counted, one_line

_TEXT_CHARACTERS = 70
_STAYING_TURNS_SHOWN = 5


def print_turns(turns: Sequence[Turn]) -> None:
    rows = [
        [
            str(turn.number),
            local_time(turn.start_time),
            ACTORS.get(turn.actor, "someone"),
            "(undone) " * turn.undone + describe_turn(turn),
        ]
        for turn in turns
    ]
    print_table(["TURN", "BEGAN", "BY", "TEXT"], rows, cut=["TEXT"], right=["TURN"])


def describe_preview(id: str, preview: RewindTaskResponse, turns: Sequence[Turn]) -> str:
    lines = [f"Task {id} goes back to the start of turn {preview.turn}."]
    first = min([preview.turn, *preview.restored_turns]) - _STAYING_TURNS_SHOWN
    for turn in (turn for turn in turns if turn.number >= first):
        text = one_line(describe_turn(turn), _TEXT_CHARACTERS)
        lines.append(f"  {turn.number:>3}  {_fate(turn, preview):<7}  {text}")
    return "\n".join([*lines, *_effect(preview.effect), *consequences(preview)])


def describe_result(id: str, done: RewindTaskResponse) -> str:
    return (
        f"Rewound task {id}. Its agent is told with the next `shiftboss send {id}`.\n"
        f"To take this back: shiftboss rewind {id} {done.own_turn}"
    )


def _fate(turn: Turn, preview: RewindTaskResponse) -> str:
    if turn.rewound_to:
        return ""
    if turn.number in preview.undone_turns:
        return "goes"
    if turn.number in preview.restored_turns:
        return "returns"
    return "undone" if turn.undone else "stays"


def _effect(effect: RewindEffect) -> Iterator[str]:
    if effect.commit_count:
        yield f"The branch loses {counted(effect.commit_count, 'commit')}:"
        yield from (f"  {subject}" for subject in effect.commit_subjects)
        if more := effect.commit_count - len(effect.commit_subjects):
            yield f"  and {more} more"
    count = effect.file_count
    yield f"It changes {counted(count, 'file')}:" if count else "It changes no file."
    yield from (f"  {describe_file(file):<10}  {one_line(file.path, 300)}" for file in effect.files)
    if more := count - len(effect.files):
        yield f"  and {more} more"
