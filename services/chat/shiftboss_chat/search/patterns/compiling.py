"""Checks a pattern, and compiles it for matching against case-folded text."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import re2  # type: ignore[import-untyped]

from shiftboss_chat.search.patterns.literals import required_by
from shiftboss_chat.search.patterns.tokens import Kind, Token, tokenize
from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.plain import encodable, fold, one_line

# A call of RE2 cannot be interrupted, so it gets about this much text at a time.
PIECE_BYTES = 64 << 10
# A longer line goes whole. This rate sends a very long one to where slow searches run.
_BYTES_A_SECOND = 10 << 20
_PROGRAM_BYTES = 8 << 20
_TOO_LARGE = "pattern too large"
_UNBALANCED = ("missing )", "unexpected )")
_UNSUPPORTED = re.compile(r"\(\?<?[=!]|\\[1-9]")
_MINDS_CASE = re.compile(r"\(\?\w*-\w*i")


class Pattern:
    """A pattern that ignores case, and whose matches stay within a line, as with `grep -i`."""

    def __init__(self, written: str) -> None:
        try:
            _compile(written)
            tokens = list(tokenize(written))
            for token in tokens:
                _check(token)
            self._compiled = _compile("(?m)" + "".join(map(_for_folded_text, tokens)))
        except re2.error as error:
            raise _malformed(written, _message(error)) from None
        finally:
            re2.purge()  # Its cache could grow to a gigabyte.
        self.requirement = required_by(tokens)

    def spans(self, text: bytes, check_in: Callable[[float], None]) -> Iterator[tuple[int, int]]:
        """Yield the offsets of each match that is not empty.

        `check_in` is given the seconds that the next step may take, and may raise to stop.
        """
        start = 0
        while start < len(text):
            end = text.find(b"\n", start + PIECE_BYTES) + 1 or len(text)
            check_in((end - start) / _BYTES_A_SECOND)
            for found in self._compiled.finditer(text, start, end):
                check_in(0)
                if (span := found.span())[0] < span[1]:
                    yield span
            start = end

    def first_match(self, text: str) -> tuple[int, int]:
        """Return the offsets, in characters, of the first match in a text that is not folded."""
        folded = fold(text).encode()
        span = next(self.spans(folded, lambda _: None), (0, 0))
        # `\C` can end a match inside a character.
        start, end = (len(folded[:offset].decode(errors="ignore")) for offset in span)
        return start, end


def _compile(pattern: str, program_bytes: int = _PROGRAM_BYTES) -> Any:
    options = re2.Options()
    options.max_mem = program_bytes
    options.never_nl = options.never_capture = True
    options.log_errors = False
    return re2.compile(pattern.encode(), options)


def _for_folded_text(token: Token) -> str:
    """Characters are folded here, since RE2's folding is slower, and differs for a few letters."""
    if token.kind is Kind.CHARACTER:
        return f"\\x{{{ord(fold(token.text)):x}}}"
    return f"(?i:{token.text})" if token.kind is Kind.CLASS else token.text


def _check(token: Token) -> None:
    if token.kind is Kind.CHARACTER and token.text == "\n":
        raise _refusal(token.position, "a match cannot span lines; search for one of the lines")
    if token.kind is Kind.CHARACTER and encodable(token.text) != token.text:
        raise _refusal(token.position, "that code is no character")
    if _MINDS_CASE.match(token.text):
        raise _refusal(token.position, "a search always ignores case; leave out -i")


def _malformed(pattern: str, message: str) -> InvalidArgument:
    if message.startswith(_TOO_LARGE):
        problem = "The pattern is too large once its repetitions are written out; lower them."
        return InvalidArgument(problem, reason="BAD_PATTERN")
    # RE2 gives no position, only the text at fault, which the pattern may hold more than once.
    cause, _, fault = message.partition(": ")
    faults = [_syntax_error(pattern[:end]) for end in range(len(pattern) + 1)]
    if cause in _UNBALANCED:
        position = max(end for end, found in enumerate(faults) if not found)
    else:
        end = 1 + max(end for end, found in enumerate(faults) if found != message)
        position = max(0, end - (len(fault) or 1))
        cause += f" {one_line(fault, 40)}" * bool(fault)
    if _UNSUPPORTED.match(pattern, position):
        return _refusal(position, "look-around and back-references are not supported")
    return _refusal(position, f"{cause}; to find a sign such as ( or *, put \\ before it")


def _syntax_error(pattern: str) -> str:
    try:
        _compile(pattern, program_bytes=1)  # So that it gives up once it has parsed the pattern.
    except re2.error as error:
        return "" if _message(error).startswith(_TOO_LARGE) else _message(error)
    return ""


def _message(error: Exception) -> str:
    return bytes(error.args[0]).decode(errors="replace")


def _refusal(position: int, cause: str) -> InvalidArgument:
    return InvalidArgument(
        f"The pattern is wrong at character {position + 1}: {cause}.", reason="BAD_PATTERN"
    )
