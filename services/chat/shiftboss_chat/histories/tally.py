"""Keeps count of what an import stored, and of what it had to leave out."""

import os
from collections import Counter
from pathlib import Path

from shiftboss.chat.v1.imports_pb2 import ImportReport, ImportSkip
from shiftboss.internal.chat.v1.history_pb2 import Receipt
from shiftboss_common.text.plain import one_line

_MAX_SKIPS_PER_FILE = 1000
_MAX_REASON_CHARACTERS = 400
_MAX_TYPE_CHARACTERS = 80


class Tally:
    def __init__(self) -> None:
        self.items = 0
        self.histories: set[Path] = set()  # The files recognised as histories, changed or not.
        self._first_revisions: dict[str, int] = {}
        # Dictionaries remove duplicates: lines are read twice after a conflict with another
        # importer.
        self._skips: dict[Path, dict[tuple[int, str], None]] = {}
        self._unlisted = Counter[Path]()
        self._unknown: dict[Path, dict[str, tuple[int, int, int]]] = {}

    def stored(self, receipt: Receipt) -> None:
        for effect in receipt.effects:
            first = self._first_revisions.setdefault(effect.conversation_id, effect.former_revision)
            self.items += effect.added + sum(each <= first for each in effect.replaced_revisions)

    def skip(self, path: Path, line: int, reason: str) -> None:
        skips = self._skips.setdefault(path, {})
        if len(skips) < _MAX_SKIPS_PER_FILE:
            skips[line, one_line(reason, _MAX_REASON_CHARACTERS)] = None
        else:
            self._unlisted[path] += 1

    def unknown(self, path: Path, line: int, type_name: str) -> None:
        self._skips.setdefault(path, {})
        types = self._unknown.setdefault(path, {})
        name = one_line(type_name, _MAX_TYPE_CHARACTERS)
        first, last, count = types.get(name, (line, line, 0))
        if not count and len(types) >= _MAX_SKIPS_PER_FILE:
            self._unlisted[path] += 1
        elif line >= last:
            types[name] = first, line, count + 1

    def report(self) -> ImportReport:
        report = ImportReport(conversations=len(self._first_revisions), items=self.items)
        for path, skips in self._skips.items():
            found = list(skips)
            for name, (line, _, count) in self._unknown.get(path, {}).items():
                records = f'{count:,} record{"s" * (count > 1)} of the unknown type "{name}"'
                found.append((line, f"Left out {records}."))
            found.sort()
            if more := self._unlisted[path]:
                found.append((0, f"Left out {more:,} more, which are not listed."))
            shown = os.fsencode(path).decode(errors="replace")
            report.skipped.extend(ImportSkip(path=shown, line=n, reason=why) for n, why in found)
        return report
