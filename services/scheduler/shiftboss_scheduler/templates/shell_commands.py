"""Fills the placeholders of a shell command, so that the shell never parses a value.

The values are assigned to variables at the top of the command, and each placeholder becomes a
reference to one. The command thus holds all that it needs, wherever it is run again, as a check is
by the merge queue. The scanner only decides how a reference is quoted, to keep it one word, and
where a variable would be evaluated as code.
"""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from shiftboss_common.errors import InvalidArgument
from shiftboss_scheduler.templates import placeholders

_HOLE = "\0"  # Stands for a placeholder. No command has one of its own.
_HERE_DOCUMENT = re.compile(r"""<<(-?)[ \t]*((?:'[^']*'|"[^"]*"|\\.|[^\s;&|<>()'"\\])+)""")
_SHELL = re.compile(r"(ba|da|z|k|a)?sh")
_EVALUATORS = {"eval", "let", "trap"}
_BEFORE_A_PROGRAM = re.compile(
    r"\w+=.*|[!{]|if|then|else|elif|do|while|until|time|exec|env|sudo|command|builtin", re.DOTALL
)
_COMPARISONS = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v"}


def fill(command: str, values: Mapping[str, str]) -> str:
    names = placeholders.names_in(command)
    if not names or _HOLE in command:  # The intake refuses a command with a NUL.
        return placeholders.fill(command, lambda _name: "")
    variables = {name: f"shiftboss_value_{n}" for n, name in enumerate(dict.fromkeys(names), 1)}
    holes: list[_Hole] = []
    text = _Scanner(placeholders.fill(command, lambda _name: _HOLE), holes).commands()
    if len(holes) != len(names):
        raise InvalidArgument("A placeholder cannot be the end mark of a here-document; move it.")
    parts = text.split(_HOLE)
    for number, (name, hole) in enumerate(zip(names, holes, strict=True)):
        if hole.is_evaluated("[[" in command) and not re.fullmatch("-?[0-9]+", values[name]):
            raise InvalidArgument(
                f"{{{{{name}}}}} stands where the shell would read it as code or as arithmetic, so"
                " it can only be a whole number; pass text as an argument, as in"
                f""" sh -c 'echo "$1"' sh {{{{{name}}}}}."""
            )
        parts[number] += hole.quoting.replace(_HOLE, f"${{{variables[name]}}}")
    lines = [f"{variable}={shlex.quote(values[name])}" for name, variable in variables.items()]
    return "\n".join([*lines, "".join(parts)])


@dataclass(frozen=True)
class _Word:
    """A place in a simple command. `words` fills up as the scanner goes on."""

    words: list[str]
    index: int | None  # None is the command's here-document.

    def is_evaluated(self, has_double_brackets: bool) -> bool:
        words, index = self.words, self.index
        program = next((word for word in words if not _BEFORE_A_PROGRAM.fullmatch(word)), "")
        before = words[:index]
        # A wrapper such as sudo or timeout can come first, so any word may be the program.
        names = [word.strip("'\"").rpartition("/")[2] for word in before]
        if program in _EVALUATORS or "ssh" in names:
            return True
        shell = next((at for at, name in enumerate(names) if _SHELL.fullmatch(name)), None)
        if index is None:
            return shell is not None
        if shell is not None and _is_script(before[shell + 1 :], words[index]):
            return True
        beside = {*before[-1:], *words[index + 1 : index + 2]}
        is_subscript = re.match(rf"\w+\[[^\]]*{_HOLE}.*\]\+?=", words[index])
        is_integer = program in ("declare", "typeset", "local") and "-i" in words
        return bool(is_subscript or is_integer or (has_double_brackets and beside & _COMPARISONS))


def _is_script(arguments: list[str], word: str) -> bool:
    """Return whether a shell that has these arguments takes the next word as its script."""
    if word.startswith("<<<") or arguments[-1:] == ["<<<"]:
        return True
    return bool(re.search(r"(^| )-\w*c\w*( [-+]\w*[oO] \w+| [-+]\S*)*$", " ".join(arguments)))


@dataclass(frozen=True)
class _Hole:
    quoting: str
    within: tuple[_Word, ...]  # Its word, and those that hold that in a substitution.
    in_arithmetic: bool

    def is_evaluated(self, has_double_brackets: bool) -> bool:
        return self.in_arithmetic or any(w.is_evaluated(has_double_brackets) for w in self.within)


@dataclass
class _Scanner:
    """Notes the context of each hole. Each method returns the text that it has read."""

    text: str
    holes: list[_Hole]
    within: tuple[_Word, ...] = ()
    in_arithmetic: bool = False
    at: int = 0
    _documents: list[tuple[re.Match[str], list[str]]] = field(default_factory=list)

    def commands(self, end: str = "") -> str:
        outer, words, word, read = self.within, list[str](), "", list[str]()
        while self.at < len(self.text) and not (end and self._sees(end)):
            self.within = (*outer, _Word(words, len(words)))
            if self._sees("<<<"):
                part = self._take(3)
            elif mark := _HERE_DOCUMENT.match(self.text, self.at):
                read.append(self._open_document(mark, words))
                continue
            elif self._sees("#") and not word:
                read.append(self._comment())
                continue
            elif self._sees("((") and not word:
                part = self._take(2) + self._arithmetic("))")
            elif self._sees("("):
                self.within = outer
                part = self._take(1) + self.commands(")")
            elif self.text[self.at] in " \t\n;&|)":
                words += [word] if word else []
                word, separator = "", self._take(1)
                words = words if separator in " \t" else []
                read.append(separator + (self._read_documents(outer) if separator == "\n" else ""))
                continue
            else:
                part = self._unquoted()
            word += part if part != "\\\n" else ""
            read.append(part)
        words += [word] if word else []
        self.within = outer
        return "".join(read) + self._take(len(end))

    def _unquoted(self) -> str:
        if self._sees("$'"):
            return self._take(2) + self._single_quoted(f"'\"{_HOLE}\"$'", escapes=True)
        if self._sees("'"):
            return self._take(1) + self._single_quoted(f"'\"{_HOLE}\"'", escapes=False)
        if self._sees('"'):
            return self._take(1) + self._expanded('"')
        return self._next(f'"{_HOLE}"')

    def _next(self, quoting: str) -> str:
        """Read a character, an escape or an expansion."""
        if self._sees(_HOLE):
            return self._hole(quoting)
        if self._sees("\\"):
            return self._take(1 if self._sees(f"\\{_HOLE}") else 2)
        if self._sees("$(("):
            return self._take(3) + self._arithmetic("))")
        if self._sees("$["):
            return self._take(2) + self._arithmetic("]")
        if self._sees("$("):
            return self._take(2) + self.commands(")")
        if self._sees("`"):
            return self._take(1) + self.commands("`")
        # The offset in ${x:1} and the subscript in ${x[1]} are arithmetic.
        if re.match(r"\$\{[#!]?[\w@*]+(\[|:(?![-=+?]))", self.text[self.at : self.at + 200]):
            return self._take(2) + self._arithmetic("}")
        if self._sees("${"):
            return self._take(2) + self._parameter(is_quoted=quoting == _HOLE)
        return self._take(1)

    def _parameter(self, *, is_quoted: bool) -> str:
        read = ""
        while self.at < len(self.text) and not self._sees("}"):
            # Quotes keep a value from being a pattern, as in ${file%{{suffix}}}.
            read += self._next(f'"{_HOLE}"') if is_quoted and self._sees("'") else self._unquoted()
        return read + self._take(1)

    def _expanded(self, end: str) -> str:
        """Read what is in double quotes, or a here-document."""
        read = []
        while self.at < len(self.text) and not (end and self._sees(end)):
            read.append(self._next(_HOLE))
        return "".join(read) + self._take(len(end))

    def _single_quoted(self, quoting: str, *, escapes: bool) -> str:
        read = []
        while self.at < len(self.text) and not self._sees("'"):
            is_escape = escapes and self._sees("\\")
            read.append(self._next(quoting) if is_escape or self._sees(_HOLE) else self._take(1))
        return "".join(read) + self._take(1)

    def _arithmetic(self, end: str) -> str:
        outer, self.in_arithmetic, read = self.in_arithmetic, True, ""
        while self.at < len(self.text) and not self._sees(end):
            read += self._take(1) + self._arithmetic(")") if self._sees("(") else self._next(_HOLE)
        self.in_arithmetic = outer
        return read + self._take(len(end))

    def _comment(self) -> str:
        comment = self.text[self.at :].partition("\n")[0]
        self.holes += [_Hole(_HOLE, (), in_arithmetic=False)] * comment.count(_HOLE)
        return self._take(len(comment))

    def _open_document(self, mark: re.Match[str], words: list[str]) -> str:
        """Read the start of a here-document. Each is made to expand, under an end mark of ours."""
        self._documents.append((mark, words))
        self.at = mark.end()
        return f"<<{mark[1]}{_end_mark(mark)}"

    def _read_documents(self, outer: tuple[_Word, ...]) -> str:
        read, documents, self._documents = "", self._documents, []
        for mark, words in documents:
            end = re.escape(re.sub(r"""['"\\]""", "", mark[2]))
            indent = r"\t*" if mark[1] else ""
            found = re.compile(rf"^{indent}{end}$|\Z", re.MULTILINE).search(self.text, self.at)
            assert found
            body, self.at = self.text[self.at : found.start()], found.end()
            if re.search(r"""['"\\]""", mark[2]):
                body = re.sub(r"[\\$`]", r"\\\g<0>", body)
            body = _Scanner(body, self.holes, (*outer, _Word(words, None)))._expanded("")
            read += body.removesuffix("\n") + "\n" * bool(body) + _end_mark(mark) + self._take(1)
        return read

    def _hole(self, quoting: str) -> str:
        self.holes.append(_Hole(quoting, self.within, self.in_arithmetic))
        return self._take(1)

    def _sees(self, start: str) -> bool:
        return self.text.startswith(start, self.at)

    def _take(self, count: int) -> str:
        self.at += count
        return self.text[self.at - count : self.at]


def _end_mark(mark: re.Match[str]) -> str:
    return f"END_OF_TEXT_{mark.start()}"
