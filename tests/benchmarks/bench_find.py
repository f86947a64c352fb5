"""Importing a made-up history, and searching it beside ripgrep."""

import contextlib
import http.client
import json
import random
import sqlite3
import subprocess
import sysconfig
import time
import uuid
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from urllib.parse import urlencode, urlsplit

import psutil

from tests.benchmarks.report import CannotRun, Row, duration
from tests.benchmarks.timing import interleaved
from tests.support import programs
from tests.support.instance import Instance

ITEMS = 250_000
TRIALS, ONE_HIT_TRIALS = 7, 31
MB = 1_000_000
_ONE_HIT = "one hash"
_SAMPLE_SECONDS = 0.25
_REST_SECONDS = 4  # Long enough for the server to drop its memory map of the database.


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
            _ONE_HIT: [self._random.choice(self._hashes)[:12] for _ in range(3)],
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


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def parse_every_line(corpus):
    for path in corpus.folder.iterdir():
        with path.open(encoding="utf-8") as file:
            for line in file:
                json.loads(line)


def import_all(instance, corpus, items):
    """Return the seconds that an import takes, and the most memory that all its processes held."""
    began, peak = time.perf_counter(), 0
    importer = instance.background("import", "--json", corpus.folder, stdout=subprocess.PIPE)
    while True:
        try:
            report, _ = importer.communicate(timeout=_SAMPLE_SECONDS)
            break
        except subprocess.TimeoutExpired:
            peak = max(peak, sum(map(memory_of, instance.processes())))
    assert int(json.loads(report)["items"]) == items, report
    return time.perf_counter() - began, peak


def memory_of(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        memory = process.memory_full_info()
        return getattr(memory, "pss", memory.rss)
    return 0


@contextlib.contextmanager
def searcher(instance):
    """Yield a function that fetches a query's first page, on a connection that stays open."""
    address = urlsplit(instance.endpoints["http"])
    headers = {"Authorization": f"Bearer {instance.token}"}

    def search(query):
        connection.request("GET", f"/v1/search?{urlencode({'query': query})}", headers=headers)
        response = connection.getresponse()
        page = json.load(response)
        assert response.status == 200, page
        return page

    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", address.port)) as connection:
        yield search


def beside_ripgrep(instance, corpus, ripgrep):
    def grep(query):
        arguments = [ripgrep, "--no-config", "-i", "-F", "-c", "--", query, corpus.folder]
        assert subprocess.run(arguments, capture_output=True, check=False).returncode in (0, 1)

    times, rested = {}, {}
    queries = [query for queries in corpus.queries.values() for query in queries]
    for query in queries:
        with searcher(instance) as search:
            sides = [partial(search, query), partial(grep, query)]
            interleaved(1, timed, *sides)
            times[query] = [*map(median, interleaved(TRIALS, timed, *sides))]
    for query in queries:
        time.sleep(_REST_SECONDS)
        with searcher(instance) as search:
            rested[query] = [timed(partial(side, query)) for side in (search, grep)]
    classes, ours, peer, worst = summary(corpus, times)
    _, ours_rested, peer_rested, worst_rested = summary(corpus, rested)
    return Row(
        "First page of a search",
        met=peer / ours >= 7 and all(mine <= theirs for mine, theirs in times.values()),
        figure=f"{duration(ours)} ({peer / ours:.1f} times as fast)",
        peer=f"ripgrep {duration(peer)}",
        target="7 times as fast, and no query slower",
        note=", ".join(f"{name} {duration(mine)}" for name, (mine, _) in classes.items())
        + f". {worst} The first search after a rest takes {duration(ours_rested)}"
        + f" ({peer_rested / ours_rested:.1f} times as fast). {worst_rested}",
    )


def summary(corpus, times):
    """Return both sides' times by class, their means, and a sentence about the worst query."""
    classes = {
        name: [geometric_mean(times[query][side] for query in queries) for side in (0, 1)]
        for name, queries in corpus.queries.items()
    }
    ours, peer = map(geometric_mean, zip(*classes.values(), strict=True))
    ratio, query = min((theirs / mine, query) for query, (mine, theirs) in times.items())
    return classes, ours, peer, f'The worst query, "{query}", is {ratio:.1f} times as fast.'


def one_hit(*instances_and_corpora):
    def look_up(search, corpus):
        for query in corpus.queries[_ONE_HIT]:
            assert search(query)["total"] == 1

    with contextlib.ExitStack() as stack:
        sides = [
            partial(look_up, stack.enter_context(searcher(instance)), corpus)
            for instance, corpus in instances_and_corpora
        ]
        few, many = (median(times) / 3 for times in interleaved(ONE_HIT_TRIALS, timed, *sides))
    return Row(
        "One hit, ten times the items",
        met=many <= 2 * few,
        figure=f"{duration(few)} to {duration(many)}",
        target="At most twice the time",
    )


def sizes(instance, corpus):
    database = sum(file.stat().st_size for file in instance.home.glob("chat.db*"))
    with contextlib.closing(sqlite3.connect(instance.home / "chat.db")) as db:
        if ("ENABLE_DBSTAT_VTAB",) not in db.execute("PRAGMA compile_options"):
            raise CannotRun("this SQLite has no dbstat table to measure the index with")
        ((text,),) = db.execute("SELECT sum(length(text)) FROM folded_texts")
        ((index,),) = db.execute(
            "SELECT sum(pgsize) FROM dbstat WHERE name GLOB '*_index_*' OR name GLOB '*_entries'"
        )
    for work, size, whole, of, most in [
        ("Size of the index", index, text, "the findable text", 0.5),
        ("Size of the database", database, corpus.bytes, "the history files", 2),
    ]:
        figure = f"{size / MB:.0f} MB ({size / whole:.2f} times)"
        yield Row(work, size <= most * whole, figure, target=f"At most {most} times {of}")


def measure(folder):
    ripgrep = programs.installed("rg")
    with contextlib.ExitStack() as stack:
        pairs, peaks = [], []
        for items in (ITEMS // 10, ITEMS):
            corpus = Corpus(folder / f"history-{items}", items)
            instance = stack.enter_context(contextlib.closing(Instance(folder / str(items)))).up()
            seconds, peak = import_all(instance, corpus, items)
            pairs.append((instance, corpus))
            peaks.append(peak)
        floor = median(timed(partial(parse_every_line, corpus)) for _ in range(3))
        yield beside_ripgrep(instance, corpus, ripgrep)
        yield one_hit(*pairs)
        yield Row(
            f"Import and index {ITEMS:,} items",
            met=seconds <= 50 * floor,
            figure=f"{duration(seconds)} ({seconds / floor:.0f} times)",
            peer=f"`json.loads` {duration(floor)}",
            target="At most 50 times the time",
        )
        yield Row(
            "Memory while importing",
            met=max(peaks) < 400 * MB,
            figure=f"{peaks[1] / MB:.0f} MB ({peaks[0] / MB:.0f} MB for a tenth)",
            target="Under 400 MB",
        )
        yield from sizes(instance, corpus)
