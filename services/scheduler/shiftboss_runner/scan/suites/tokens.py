"""Splits source text into tokens, without comments, and pairs its brackets."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property

OPENERS, CLOSERS = frozenset("([{"), frozenset(")]}")
_LAYOUT = frozenset("(),;")  # What formatters add and remove.

# Each of these matches whatever follows its opening, closed or not, and so never backtracks.
DOUBLE_QUOTED = r'"(?:[^"\\\n]+|\\[\s\S])*"?'
SINGLE_QUOTED = r"'(?:[^'\\\n]+|\\[\s\S])*'?"
SLASH_COMMENTS = r"//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)"


class TooMuch(Exception):
    """The scan has done all the work that it may."""


class Budget:
    """Bounds a scan's time and memory, in steps, so that its result is the same on any machine."""

    def __init__(self, steps: int) -> None:
        self._steps = steps

    def spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise TooMuch


def lexer(comments: str, strings: str) -> re.Pattern[str]:
    return re.compile(rf"({comments})|({strings})|[\w$]+|===|!==|[=!<>:]=|=>|&&|\|\||::|\.\.|\S")


class Tokens:
    """A file's tokens. A string is its content after one double quote, however it was quoted."""

    def __init__(self, text: str, pattern: re.Pattern[str], budget: Budget) -> None:
        self.text, self.budget = text, budget
        self.words: list[str] = []
        self.offsets: list[int] = []
        self.closers: dict[int, int] = {}
        budget.spend(len(text) // 4)
        opened: list[int] = []
        for match in pattern.finditer(text):
            if match.lastindex == 1:
                continue
            word = match[0]
            if match.lastindex == 2:
                word = '"' + word.strip().strip("\"'`")
            elif word in OPENERS:
                opened.append(len(self.words))
            elif word in CLOSERS and opened:
                self.closers[opened.pop()] = len(self.words)
            self.words.append(word)
            self.offsets.append(match.start())
        self.closers.update(dict.fromkeys(opened, len(self.words)))

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, at: int) -> str:
        return self.words[at] if 0 <= at < len(self.words) else ""

    def after(self, at: int) -> int:
        """Return the position after a token or, if it opens a bracket, after the closing one."""
        return self.closers.get(at, at) + 1

    def between(self, start: int, end: int) -> list[str]:
        self.budget.spend(1 + max(0, end - start) // 8)
        return self.words[start:end]

    def key(self, start: int, end: int) -> str:
        """Return a text that is equal for code that differs only in its formatting."""
        return " ".join([word for word in self.between(start, end) if word not in _LAYOUT])

    def outer(self, start: int, end: int) -> Iterator[int]:
        """Yield the positions in a range, without those inside brackets."""
        end = min(end, len(self.words))
        while start < end:
            self.budget.spend(1)
            yield start
            start = self.after(start)

    def find(self, start: int, end: int, *words: str) -> int:
        """Return the position of the first of these words outside brackets, or else `end`."""
        return next((at for at in self.outer(start, end) if self.words[at] in words), end)

    def split(self, start: int, end: int, separator: str = ",") -> list[tuple[int, int]]:
        cuts = [at for at in self.outer(start, end) if self.words[at] == separator]
        spans = zip([start, *(cut + 1 for cut in cuts)], [*cuts, end], strict=True)
        return [(first, last) for first, last in spans if first < last]

    def items(self, opener: int) -> list[tuple[int, int]]:
        """Return the ranges of a call's arguments, or of a literal's elements."""
        return self.split(opener + 1, self.after(opener) - 1)

    def start_of_chain(self, end: int) -> int:
        """Return where an expression such as `a.b(c)[d]`, which ends at `end`, begins."""
        at = end
        while True:
            self.budget.spend(1)
            at = self._openers.get(at - 1, at - 1)
            is_suffix = self[at] in OPENERS and not self.starts_line(at)
            if self[at - 1] == ".":
                at -= 1
            elif not (is_suffix and (self[at - 1].isidentifier() or self[at - 1] in CLOSERS)):
                return max(0, at)

    def line(self, at: int) -> int:
        return bisect_left(self._newlines, self.offsets[min(at, len(self.words) - 1)]) + 1

    def starts_line(self, at: int) -> bool:
        return at <= 0 or at >= len(self.words) or self.line(at) != self.line(at - 1)

    def source(self, start: int, end: int) -> str:
        """Return a range as it is written, with its comments."""
        last = self.offsets[end] if end < len(self.words) else len(self.text)
        return self.text[self.offsets[start] : last]

    @cached_property
    def _openers(self) -> dict[int, int]:
        return {closer: opener for opener, closer in self.closers.items()}

    @cached_property
    def _newlines(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self.text)]
