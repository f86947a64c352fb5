"""Pairs a diff's removed lines with the added lines that replace them, and finds what differs."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

Span = tuple[int, int]

_TOKEN = re.compile(r"\w+|\s+|.")
_RUN = re.compile(r"(-+)\\?(\++)")  # Of the lines' first characters. "\" notes a missing newline.
_LEAST_SIMILARITY = 0.4
# Matching is quadratic at best, so these bound the time that a page of any diff takes.
_MAX_LINES = 2000
_MAX_LINE_CHARACTERS = 1000
_MAX_MATCHED_TOKENS = 40
_LOOK_AHEAD = 8


def changed_spans(lines: Sequence[str]) -> dict[int, list[Span]]:
    """Return the spans that differ in each line that has a counterpart, by the line's index."""
    spans: dict[int, list[Span]] = {}
    if len(lines) <= _MAX_LINES:
        for run in _RUN.finditer("".join(line[:1] or " " for line in lines)):
            for old, new in _pairs(lines, range(*run.span(1)), range(*run.span(2))):
                spans[old], spans[new] = _differences(lines[old], lines[new])
    return spans


def _pairs(lines: Sequence[str], removed: range, added: range) -> Iterator[tuple[int, int]]:
    tokens = {
        index: {token for token in _TOKEN.findall(lines[index], 1) if not token.isspace()}
        for index in (*removed, *added)
        if len(lines[index]) <= _MAX_LINE_CHARACTERS
    }

    def similarity(old: int, new: int) -> float:
        ours, theirs = tokens.get(old), tokens.get(new)
        return 2 * len(ours & theirs) / (len(ours) + len(theirs)) if ours and theirs else 0

    for old in removed:
        scores = {new: similarity(old, new) for new in added[:_LOOK_AHEAD]}
        best = max(scores, key=scores.__getitem__, default=None)
        if best is None or scores[best] < _LEAST_SIMILARITY:
            continue
        later = range(old + 1, removed.stop)[:_LOOK_AHEAD]
        if all(similarity(rival, best) <= scores[best] for rival in later):
            yield old, best
            added = range(best + 1, added.stop)


def _differences(old_line: str, new_line: str) -> tuple[list[Span], list[Span]]:
    old, new = _TOKEN.findall(old_line, 1), _TOKEN.findall(new_line, 1)
    head = _common_length(old, new)
    tail = _common_length(old[head:][::-1], new[head:][::-1])
    start = 1 + len("".join(old[:head]))
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    edits = [(0, len(old), 0, len(new))]
    if min(len(old), len(new)) > 1 and max(len(old), len(new)) <= _MAX_MATCHED_TOKENS:
        opcodes = SequenceMatcher(str.isspace, old, new).get_opcodes()
        edits = [opcode[1:] for opcode in opcodes if opcode[0] != "equal"]

    def span(tokens: list[str], first: int, stop: int) -> Span:
        return start + len("".join(tokens[:first])), start + len("".join(tokens[:stop]))

    return [span(old, *edit[:2]) for edit in edits], [span(new, *edit[2:]) for edit in edits]


def _common_length(ours: Sequence[str], theirs: Sequence[str]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b)
    return next(differing, min(len(ours), len(theirs)))
