"""Counts the cases that a parametrised test, or a loop in a test, goes through."""

from bisect import bisect_left
from collections import Counter, defaultdict

from shiftboss_runner.scan.suites.model import Function, Mark
from shiftboss_runner.scan.suites.tokens import Tokens

_DECLARATIONS = frozenset({"const", "let", "var", "static"})
_WRAPPERS = frozenset(
    {"list", "tuple", "set", "sorted", "reversed", "enumerate", "zip", "product", "chain"}
    | {"entries", "keys", "values", "from"}
)
_NAMESPACES = frozenset({"Object", "Array", "itertools", "vec", "argvalues", "params"})
_PREFIXES = frozenset({"&", "*", ".", "..", "!", "=", *_NAMESPACES})
_FILTERS = frozenset({"if", "slice", "splice", "filter", "take", "skip", "islice", "sample"})
_REMOVALS = frozenset({"pop", "remove", "clear", "splice", "shift", "truncate", "retain"})
_NARROWED = Mark("runs only some of its cases")
_MAX_DEPTH = 4
_MAX_TYPE_TOKENS = 40


class Tables:
    """Finds the rows that an expression stands for, through the file's variables."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._values: defaultdict[str, list[int]] = defaultdict(list)
        self._removals: dict[str, int] = {}  # Where rows are first taken away from a variable.
        self.returns: dict[str, int] = {}  # Where the value that a function returns begins.
        for at, word in enumerate(tokens.words):
            if word == "del" or (word in _REMOVALS and tokens[at - 1] == "."):
                self._removals.setdefault(tokens[at + 1 if word == "del" else at - 2], at)
            elif word in ("=", ":=") and tokens[at - 2] not in ("(", ",", "."):
                self._values[tokens[at - 1]].append(at + 1)
            elif word == ":" and (tokens[at - 2] in _DECLARATIONS or tokens[at - 1].isupper()):
                equals = tokens.find(at, tokens.after(at + 1) + _MAX_TYPE_TOKENS, "=", ";", ",")
                if tokens[equals] == "=":
                    self._values[tokens[at - 1]].append(equals + 1)
        for positions in self._values.values():
            positions.sort()

    def add(self, function: Function, start: int, end: int, depth: int = 0) -> None:
        """Add the rows of an expression to a function's cases."""
        tokens = self._tokens
        if any(map(self._narrows, tokens.outer(start, end))):
            function.marks[_NARROWED] += 1
        for first, last in tokens.split(start, end, "+"):
            while first < last and tokens[first] in _PREFIXES:
                first += 1
            if depth > _MAX_DEPTH or not self._add_operand(function, first, last, depth + 1):
                function.unknown_cases.add(tokens.key(first, last))

    def add_parameters(self, function: Function, start: int, end: int) -> None:
        """Like `add`, for rows that are certain to be cases, as those of a loop are not."""
        known = set(function.unknown_cases)
        self._tokens.budget.spend(len(known))
        self.add(function, start, end)
        function.unknown_parameters |= function.unknown_cases - known

    def _narrows(self, at: int) -> bool:
        tokens = self._tokens
        if tokens[at] != "[":
            return tokens[at] in _FILTERS
        end = tokens.after(at) - 1
        return tokens.find(at + 1, end, ":", "::", "..", "if") < end

    def _add_operand(self, function: Function, at: int, end: int, depth: int) -> bool:
        tokens, word = self._tokens, self._tokens[at]
        if word == "map" or (word == "[" and self._is_type(tokens.after(at), end)):
            while (at := tokens.find(at, end, "{")) < end:
                if tokens[at - 1] not in ("struct", "interface"):
                    return self._add_rows(function, at, depth)
                at = tokens.after(at)
            return False
        if word in ("[", "(", "{"):
            return self._add_rows(function, at, depth)
        if word == "range" or word.isdecimal():
            return self._add_range(function, at, end)
        if word in _WRAPPERS and tokens[at + 1] == "(":
            return self._add_arguments(function, at + 1, depth)
        if word.startswith('"\n'):  # A table in a template literal.
            function.cases.update("".join(row.split()) for row in word.strip().split("\n")[2:])
            return True
        if tokens[at + 1] == "(":
            value = self.returns.get(word, 0)
        else:
            value = _latest(values, at) if (values := self._values.get(word)) else 0
        if not value:
            return False
        function.marks[_NARROWED] += value < self._removals.get(word, 0) < at
        self.add(function, value, self._end_of_value(value), depth)
        return True

    def _add_range(self, function: Function, at: int, end: int) -> bool:
        tokens = self._tokens
        spans = tokens.items(at + 1) if tokens[at] == "range" else tokens.split(at, end, "..")
        numbers = []
        for start, _ in spans:
            start += tokens[start] == "="
            values = self._values.get(tokens[start])
            word = tokens[_latest(values, start) if values else start].replace("_", "")
            if not (word.isdecimal() and len(word) < 10):
                return False
            numbers.append(int(word))
        if is_known := 0 < len(numbers) <= 3 and numbers[2:] != [0]:
            function.cases["a number"] += len(range(*numbers))
        return is_known

    def _is_type(self, at: int, end: int) -> bool:
        """Return whether a "[]" that ends here begins the type of a literal, as in Go."""
        word = self._tokens[at]
        is_name = word.isidentifier() and word not in ("as", "satisfies")
        return at < end and (is_name or word in ("*", "[")) and self._tokens[at - 2] in ("[", ".")

    def _add_arguments(self, function: Function, opener: int, depth: int) -> bool:
        for start, end in self._tokens.items(opener):
            self.add(function, start, end, depth)
        return True

    def _add_rows(self, function: Function, opener: int, depth: int) -> bool:
        tokens, rows = self._tokens, Counter[str]()
        for start, end in tokens.items(opener):
            if (source := tokens.find(start, end, "for")) < end:  # A comprehension.
                self.add(function, tokens.find(source, end, "in") + 1, end, depth)
            elif tokens[start] in ("*", ".."):
                self.add(function, start, end, depth)
            else:
                rows[tokens.key(start, end)] += 1
        function.cases.update(rows)
        return True

    def _end_of_value(self, start: int) -> int:
        tokens = self._tokens
        for at in tokens.outer(tokens.after(start), len(tokens)):
            is_continued = tokens[at] in (".", "+") or tokens[at - 1] == "+"
            if tokens[at] in (";", ",", ")", "}") or (tokens.starts_line(at) and not is_continued):
                return at
        return len(tokens)


def _latest(positions: list[int], at: int) -> int:
    """Return the last of a variable's values before a use, or else the file's last."""
    return positions[bisect_left(positions, at) - 1]
