"""A task file as lines of text: its prompts, and notes on how the other lines were treated."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from shiftboss_cli.args.task_files.wrapped_prose import first_continuation
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import counted, one_line

COMMENT = re.compile("#(?![0-9])")  # "#123 is flaky" is a prompt about an issue.
# Invisible characters from editors or concatenated files: BOM, zero-width space, DOS end-of-file.
_INVISIBLE = "\ufeff\u200b\x1a"
_NOTES_PER_KIND = 10
_QUOTED_CHARACTERS = 60


@dataclass(frozen=True)
class Prompt:
    index: int  # The index of the prompt's first line.
    text: str
    title: str = ""


class TaskText:
    """A task file's lines, indexed from 0. A skipped line is blanked, so indexes stay valid."""

    def __init__(self, text: str, name: str) -> None:
        self.name = name
        self.lines = [line.strip(_INVISIBLE).rstrip() for line in text.split("\n")]
        self._notes: list[tuple[int, str]] = []
        self._counts = Counter[str]()

    def source(self, index: int) -> str:
        return f"{self.name}, line {index + 1}"

    def error_at(self, index: int, message: str) -> InvalidArgument:
        return InvalidArgument(f"{self.source(index)}: {message}")

    def skip(self, span: range, kind: str) -> None:
        self.note(span, f"skipped {kind}")
        self.lines[span.start : span.stop] = [""] * len(span)

    def note(self, span: range, what: str, text: str = "") -> None:
        """Record a note that tells the user how these lines were treated."""
        filled = [index for index in span if self.lines[index].strip()]
        if not filled:
            return
        self._counts[what] += 1
        if self._counts[what] <= _NOTES_PER_KIND:
            first, last = filled[0] + 1, filled[-1] + 1
            place = f"line {first}" if first == last else f"lines {first}-{last}"
            quote = one_line(text or " ".join(self.lines[n] for n in filled), _QUOTED_CHARACTERS)
            self._notes.append((first, f"{self.name}, {place}: {what}: {quote}"))

    @property
    def notes(self) -> list[str]:
        return [note for _, note in sorted(self._notes)] + [
            f"{self.name}: {what}, in {counted(count - _NOTES_PER_KIND, 'more place')}."
            for what, count in self._counts.items()
            if count > _NOTES_PER_KIND
        ]

    def first_wrapped_line(self) -> int | None:
        for span in self._paragraphs():
            if found := first_continuation([self.lines[n] for n in span]):
                return span[found]
        return None

    def one_prompt_a_line(self) -> list[Prompt]:
        if (index := self.first_wrapped_line()) is not None:
            raise self.error_at(
                index,
                "this reads as the rest of the line above, but each line would be a task. For tasks"
                ' of several lines, start each with "- " and indent its other lines; if these are'
                " two tasks, put a blank line between them.",
            )
        for index, line in enumerate(self.lines):
            if COMMENT.match(_bare(line)):
                self.skip(range(index, index + 1), "a comment")
        return [Prompt(n, text) for n, line in enumerate(self.lines) if (text := _bare(line))]

    def _paragraphs(self) -> Iterator[list[int]]:
        def is_prompt(index: int) -> bool:
            return bool(line := _bare(self.lines[index])) and not COMMENT.match(line)

        runs = groupby(range(len(self.lines)), is_prompt)
        return (list(run) for prompts, run in runs if prompts)


def _bare(line: str) -> str:
    return line.strip().strip(_INVISIBLE).strip()
