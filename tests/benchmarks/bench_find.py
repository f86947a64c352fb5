"""Importing a made-up history, and searching it beside ripgrep."""

import contextlib
import http.client
import json
import sqlite3
import subprocess
import time
from functools import partial
from statistics import geometric_mean, median
from urllib.parse import urlencode, urlsplit

import psutil

from tests.benchmarks.history_corpus import ONE_HIT, PATTERNS, Corpus
from tests.benchmarks.report import CannotRun, Row, duration
from tests.benchmarks.timing import interleaved, medians
from tests.support import programs
from tests.support.instance import Instance

ITEMS = 250_000
TRIALS, RESTED_TRIALS, ONE_HIT_TRIALS = 7, 3, 31
MB = 1_000_000
_SAMPLE_SECONDS = 0.25
_REST_SECONDS = 4  # Long enough for the server to drop its memory map of the database.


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

    def search(query, regex=False):
        parameters = urlencode({"query": query} | ({"regex": "true"} if regex else {}))
        connection.request("GET", f"/v1/search?{parameters}", headers=headers)
        response = connection.getresponse()
        page = json.load(response)
        assert response.status == 200 and not page["stoppedEarly"], page
        return page

    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", address.port)) as connection:
        yield search


def grep(ripgrep, corpus, query, regex=False):
    arguments = [ripgrep, "--no-config", "-i", "-c", *["-F"] * (not regex), "--", query]
    done = subprocess.run([*arguments, corpus.folder], capture_output=True, check=False)
    assert done.returncode in (0, 1), done.stderr


def first_times(instance, peer, queries, trials, *, regex=False, rest=0):
    """Return each query's median time and its peer's. No server is sent a query twice."""
    times = {query: [] for query in queries}
    for _ in range(trials):
        instance("down")
        with searcher(instance.up()) as search:
            for warm_up in ("a warm-up", "another one"):  # These load code and open connections.
                search(warm_up, regex)
                time.sleep(_SAMPLE_SECONDS)
            for query in queries:
                time.sleep(rest)
                times[query].append([timed(partial(side, query, regex)) for side in (search, peer)])
    return {query: medians(pairs) for query, pairs in times.items()}


def beside_ripgrep(work, classes, times, mean, least=0):
    """Return the row of some times. Each class of queries counts equally."""
    by_class = {
        name: [geometric_mean(times[query][side] for query in queries) for side in (0, 1)]
        for name, queries in classes.items()
    }
    ours, peer = map(geometric_mean, zip(*by_class.values(), strict=True))
    worst, query = min((theirs / mine, query) for query, (mine, theirs) in times.items())
    return Row(
        work,
        met=peer / ours >= mean and worst >= least,
        figure=f"{duration(ours)} ({peer / ours:.1f} times as fast, at worst {worst:.1f})",
        peer=f"ripgrep {duration(peer)}",
        target=f"{mean} times as fast" + f", and no query under {least}" * bool(least),
        note=", ".join(f"{name} {duration(mine)}" for name, (mine, _) in by_class.items())
        + f'. The worst query is "{query}".',
    )


def searches(instance, corpus, ripgrep):
    peer = partial(grep, ripgrep, corpus)
    queries = [query for queries in corpus.queries.values() for query in queries]
    for work, trials, rest in [
        ("First page of a first-time search", TRIALS, 0),
        ("The same after a rest", RESTED_TRIALS, _REST_SECONDS),
    ]:
        times = first_times(instance, peer, queries, trials, rest=rest)
        yield beside_ripgrep(work, corpus.queries, times, mean=10, least=2)
    times = first_times(instance, peer, PATTERNS, TRIALS, regex=True)
    patterns = {pattern: [pattern] for pattern in PATTERNS}
    yield beside_ripgrep("The same for a regular expression", patterns, times, mean=5)

    sides = (partial(instance, "find", "--"), peer)
    trials = [[timed(partial(side, query)) for side in sides] for query in queries]
    ours, theirs = map(geometric_mean, zip(*trials, strict=True))
    peer = f"ripgrep {duration(theirs)}"
    yield Row("The whole `shiftboss find`", True, duration(ours), peer, target="None")


def one_hit(*instances_and_corpora):
    def look_up(search, corpus):
        for query in corpus.queries[ONE_HIT]:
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
        yield from searches(instance, corpus, ripgrep)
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
