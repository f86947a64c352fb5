"""A seeded, made-up history to import, and what to search it for."""

import json
import random
import sysconfig
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

ONE_HIT = "one hash"
PATTERNS = [
    r"def test_\w+_error",
    r"raise (Value|Type)Error\(.*must be",
    r"timed? ?out after",
    r"commit 7a[0-9a-f]{3}0",
    r"socket\.(AF_INET6|AF_UNIX)",
    r"deprecated since .*3\.\d+",
]


class Corpus:
    """Claude Code histories made of standard library source, so the trigrams are realistic."""

    def __init__(self, folder, items):
        self.folder = folder
        self._random = random.Random(1)
        self._time = datetime(2026, 1, 5, 9, tzinfo=UTC)
        self._hashes = []
        library = Path(sysconfig.get_path("stdlib")).rglob("*.py")
        files = sorted(file for file in library if "site-packages" not in file.parts)
        self._code = [line for f in files for line in f.read_text("utf-8", "ignore").split("\n")]
        comments = (line.strip() for line in self._code if len(line) > 40)
        self._prose = [line[2:] for line in comments if line.startswith("# ")]

        folder.mkdir(parents=True)
        size = items // 5
        while items:
            conversation = self._new_id()
            with (folder / f"{conversation}.jsonl").open("w", encoding="utf-8") as file:
                for record in self._records(conversation, size):
                    print(json.dumps(record, ensure_ascii=False), file=file)
            items -= size
            size = min(items, self._random.randint(20, 600))
        self.bytes = sum(file.stat().st_size for file in folder.iterdir())
        self.queries = {
            ONE_HIT: [self._random.choice(self._hashes)[:12] for _ in range(3)],
            "phrase": [self._random.choice(self._prose)[:36].strip() for _ in range(3)],
            "identifier": ["ZeroDivisionError", "getaddrinfo", "O_NONBLOCK"],
            "common": ["return", "self.assert", "the file"],
            "two characters": ["in", "zq"],
            "absent": ["kubectl rollout undo", "return the import of self"],
        }

    def _new_id(self):
        return str(uuid.UUID(int=self._random.getrandbits(128), version=4))

    def _cut(self, lines, mu):
        count = min(1 + int(self._random.lognormvariate(mu, 1.1)), 2000)
        first = self._random.randrange(len(lines) - count)
        return lines[first : first + count]

    def _messages(self, items):
        for number in range(items):
            draw = self._random.random()
            if number == 0 or draw < 0.1:
                yield "user", " ".join(self._cut(self._prose, 0.5))
            elif draw < 0.45:
                yield "assistant", [{"type": "text", "text": " ".join(self._cut(self._prose, 1.2))}]
            else:
                id = "toolu_" + self._new_id().replace("-", "")
                given = {"command": f"git show HEAD~{self._random.randrange(500)}"}
                self._hashes.append(f"{self._random.getrandbits(160):040x}")
                output = "\n".join([f"commit {self._hashes[-1]}", *self._cut(self._code, 3.4)])
                yield "assistant", [{"type": "tool_use", "id": id, "name": "Bash", "input": given}]
                yield "user", [{"type": "tool_result", "tool_use_id": id, "content": output}]

    def _records(self, conversation, items):
        parent = None
        for role, content in self._messages(items):
            self._time += timedelta(seconds=self._random.randint(1, 20))
            id, message = self._new_id(), {"role": role, "content": content}
            if role == "assistant":
                message["id"] = "msg_" + id.replace("-", "")
            yield {
                "type": role,
                "uuid": id,
                "parentUuid": parent,
                "isSidechain": False,
                "sessionId": conversation,
                "cwd": "/home/user/project",
                "timestamp": self._time.strftime("%Y-%m-%dT%H:%M:%S.000Z"),
                "message": message,
            }
            parent = id
