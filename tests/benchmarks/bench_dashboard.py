"""The dashboard in Chromium: a long conversation, queue and output, each beside a short one."""

import contextlib
import itertools
import time
from statistics import median
from urllib.parse import urlencode

from tests.benchmarks.report import CannotRun, Row, duration
from tests.benchmarks.timing import interleaved, medians, pause_at_random
from tests.chat.harness import put
from tests.dashboard.crew import Crew
from tests.support.browser import Visitors, chromium, chromium_path
from tests.support.checks import wait_until
from tests.support.instance import Instance

TRIALS = 15
SHORT, LONG = 200, 50_000
FEW, MANY = 10, 10_000
FEW_LINES, MANY_LINES = 20, 200_000
BATCH = 1000
REST_SECONDS = 0.5  # A page is redrawn at most every 0.4 s.
ANSWER = (
    "Step {} is **done**:\n\n- read `a.py`\n- mended it\n\n```python\ndef f(x):\n    return x\n```"
)
# Milliseconds from the start of the navigation until an element with the text is in view.
SHOWN = """async ([selector, text]) => {
    const shows = (it) =>
        it.textContent.includes(text) && it.getBoundingClientRect().top < innerHeight;
    do await new Promise(requestAnimationFrame);
    while (![...document.querySelectorAll(selector)].some(shows));
    return performance.now();
}"""


def items(count):
    """Make items numbered from the end, so that every conversation ends with the same ones."""
    for left in reversed(range(count)):
        call = {"tool": {"command": f"make {left}", "output": "ok\n" * 40}}
        turn = (
            {"assistant": ANSWER.format(left)},
            call,
            call,
            {"reasoning": "Hm."},
            {"user": "Go"},
        )
        yield put(str(left), **turn[left % len(turn)])


def time_to_open(page, path, selector, text):
    page.goto("about:blank")
    pause_at_random()
    page.goto(path)
    return page.evaluate(SHOWN, [selector, text]) / 1000


@contextlib.contextmanager
def instance(folder, browser, item_count, task_count):
    """Yield a page on a Shiftboss whose first task has the items, and whose tasks all wait."""
    with contextlib.closing(Instance(folder)) as boss, contextlib.closing(Visitors(browser)) as v:
        crew = Crew(boss).up()
        crew.call("PATCH", "/v1/workspaces/default?updateMask=maxRunning", maxRunning=0)
        entry = {"task": {"agent": "shell", "prompt": "true", "directory": str(boss.work)}}
        for done in range(0, task_count, BATCH):
            entries = [entry] * min(BATCH, task_count - done)
            crew.call("POST", "/v1/tasks:batchCreate", entries=entries)
        with boss.http() as http:
            # Each task's conversation is created a moment later, which must not overlap a trial.
            wait_until(lambda: http.get(f"/v1/conversations/task-{task_count}").is_success)
            crew.write("task-1", items(item_count))
            yield http, v.log_in(boss)


def printing(crew, lines):
    """Run a task that prints numbered lines of a log, and return its page and its last line."""
    line = "line {} of a build's log, which is about this long"
    id = crew.queue(f'seq -f "{line.format("%.0f")}" {lines}', agent="shell")
    conversation, last = crew.until(id, "SUCCEEDED")["conversationId"], line.format(lines)
    search = f"/v1/search?{urlencode({'conversationId': conversation, 'query': last})}"
    wait_until(lambda: crew.call("GET", search)["hits"])
    return f"/tasks/{id}", last


def time_outputs(folder, browser):
    with contextlib.closing(Instance(folder)) as boss, contextlib.closing(Visitors(browser)) as v:
        crew = Crew(boss).up()
        sides, page = [printing(crew, lines) for lines in (FEW_LINES, MANY_LINES)], v.log_in(boss)

        def trial(side):
            return time_to_open(page, side[0], ".command-output:last-child", side[1])

        return [median(times[1:]) for times in interleaved(TRIALS + 1, trial, *sides)]


def measure(folder):
    if not chromium_path():
        raise CannotRun("it needs the program chromium")
    titles = (f"Title {number}." for number in itertools.count())

    def conversation(side):
        return time_to_open(side[1], "/tasks/1", ".assistant", "Step 0 is")

    def overview(side):
        (http, page), title = side, next(titles)
        opening = time_to_open(page, "/", "#row-1", "#1")
        time.sleep(REST_SECONDS)
        pause_at_random()
        began = time.perf_counter()
        http.patch("/v1/tasks/1?updateMask=title", json={"title": title}).raise_for_status()
        page.evaluate(SHOWN, ["#row-1", title])
        return opening, time.perf_counter() - began

    with (
        chromium() as browser,
        instance(folder / "small", browser, SHORT, FEW) as small,
        instance(folder / "large", browser, LONG, MANY) as large,
    ):
        talks = [median(t[1:]) for t in interleaved(TRIALS + 1, conversation, small, large)]
        few, many = (medians(t[1:]) for t in interleaved(TRIALS + 1, overview, small, large))
    with chromium() as browser:
        outputs = time_outputs(folder / "output", browser)
    yield row(f"Opening a task that printed {MANY_LINES:,} lines", *outputs, 1.5, FEW_LINES)
    yield row(f"Opening a conversation of {LONG:,} items", *talks, 1.5, SHORT)
    yield row(f"Opening the overview, {MANY:,} tasks", few[0], many[0], 2, FEW)
    yield row(f"Showing a change there, {MANY:,} tasks", few[1], many[1], 2, FEW)


def row(work, small, large, times, count):
    return Row(
        work,
        met=large <= times * small,
        figure=f"{duration(large)}, {large / small:.2f} times",
        target=f"{times} times the {duration(small)} with {count}",
    )
