"""Small histories, written as the agents write them."""

import contextlib
import json
import sqlite3
from datetime import UTC, datetime

SESSION = "claude-s1"
BEGAN = 1_767_600_000


def _time(number):
    return datetime.fromtimestamp(BEGAN + number, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")


class Claude:
    """Builds a Claude Code log. Each method returns one line, a child of the previous line."""

    def __init__(self, session="s1", prefix="u", origin="", **fields):
        self._fields = {"sessionId": session, "cwd": "/src/app", **fields}
        self._prefix, self._count = prefix, 0
        self._origin = origin or session  # A fork's replies have the ids of its origin's.
        self.tip = None

    def user(self, content):
        return self._line("user", {"role": "user", "content": content})

    def says(self, text):
        return self._reply({"type": "text", "text": text})

    def runs(self, call, command):
        block = {"type": "tool_use", "id": call, "name": "Bash", "input": {"command": command}}
        return self._reply(block)

    def result(self, call, output):
        return self.user([{"type": "tool_result", "tool_use_id": call, "content": output}])

    def _reply(self, block):
        usage = {"input_tokens": 10, "output_tokens": 3}
        id = f"{self._origin}.m{self._count}"
        message = {"id": id, "model": "opus", "usage": usage, "content": [block]}
        return self._line("assistant", {"role": "assistant", **message})

    def _line(self, kind, message):
        self._count += 1
        record = {"type": kind, "uuid": f"{self._prefix}{self._count}", "parentUuid": self.tip}
        record |= {"timestamp": _time(self._count), "message": message, **self._fields}
        self.tip = record["uuid"]
        return json.dumps(record).encode() + b"\n"


def talk(*texts, session="s1"):
    """Return a log in which the person and the agent take turns."""
    claude = Claude(session)
    return b"".join((claude.says if n % 2 else claude.user)(text) for n, text in enumerate(texts))


def gemini_messages(*texts):
    return [
        {"id": f"g{n}", "timestamp": _time(n), "type": ("user", "gemini")[n % 2], "content": text}
        for n, text in enumerate(texts)
    ]


GEMINI_HEADER = {
    "sessionId": "g",
    "projectHash": "p",
    "startTime": _time(0),
    "lastUpdated": _time(9),
}


def gemini_document(*texts):
    return json.dumps(GEMINI_HEADER | {"messages": gemini_messages(*texts)}, indent=2).encode()


def gemini_log(*texts):
    return "".join(f"{json.dumps(r)}\n" for r in (GEMINI_HEADER, *gemini_messages(*texts))).encode()


_OPENCODE_TABLES = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS session (id TEXT PRIMARY KEY, parent_id, directory, title, version,
        revert, time_created, time_updated);
    CREATE TABLE IF NOT EXISTS message (id TEXT PRIMARY KEY, session_id, time_created,
        time_updated, data);
    CREATE TABLE IF NOT EXISTS part (id TEXT PRIMARY KEY, message_id, session_id, time_created,
        time_updated, data);
"""


@contextlib.contextmanager
def opencode(path):
    """Hold a database open, and yield a function that writes or rewrites a prompt in it."""
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(_OPENCODE_TABLES)

        def write(session, number, text):
            began = (BEGAN + number) * 1000
            now = began + 1000 * db.total_changes
            message = {"role": "user", "time": {"created": began}}
            part = {"type": "text", "text": text}
            key = f"{session}{number}"
            for table, row in {
                "session": (session, None, "/src", "A title", "1", None, BEGAN * 1000, now),
                "message": (f"msg_{key}", session, began, now, json.dumps(message)),
                "part": (f"prt_{key}", f"msg_{key}", session, began, now, json.dumps(part)),
            }.items():
                db.execute(f"REPLACE INTO {table} VALUES ({','.join('?' * len(row))})", row)

        yield write
