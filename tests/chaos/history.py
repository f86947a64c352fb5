"""What happened in a trial: one file of JSON lines, to which the tasks append too.

A record's position in the file orders it among the others, so no clock has to be trusted.
"""

import json
import os
import time
from collections import defaultdict
from types import SimpleNamespace


class Recorder:
    def __init__(self, path):
        self.path = path
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._began = time.monotonic()

    def __call__(self, kind, /, **fields):
        record = {"is": kind, "second": round(time.monotonic() - self._began, 2), **fields}
        os.write(self._file, json.dumps(record).encode() + b"\n")


class History:
    def __init__(self, records):
        self._by_kind = defaultdict(list)
        for place, record in enumerate(records, 1):
            self._by_kind[record["is"]].append(SimpleNamespace(place=place, **record))

    @classmethod
    def read(cls, path):
        with path.open() as lines:
            return cls(map(json.loads, lines))

    def all(self, kind, /, **wanted):
        """Return the records of a kind that have these values, in order."""
        return [record for record in self._by_kind[kind] if wanted.items() <= vars(record).items()]

    def by(self, field, kind, /, **wanted):
        """Return the records that `all` returns, grouped by the value of a field."""
        groups = defaultdict(list)
        for record in self.all(kind, **wanted):
            groups[getattr(record, field)].append(record)
        return groups
