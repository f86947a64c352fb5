"""An orchestrator's news."""

import re

from hypothesis import given
from hypothesis import strategies as st

from shiftboss.scheduler.v1 import scheduler_pb2, task_pb2
from shiftboss.scheduler.v1.pause_pb2 import ACTOR_ORCHESTRATOR
from shiftboss_common.text.quoting import NOTICE
from shiftboss_scheduler.orchestration.news import News


def test_neither_its_own_pause_nor_a_later_run_is_news():
    news, task = News(), task_pb2.Task(id="2", run_count=2, pause={"actor": ACTOR_ORCHESTRATOR})
    for kind in (scheduler_pb2.TASK_EVENT_KIND_PAUSED, scheduler_pb2.TASK_EVENT_KIND_STARTED):
        news.add_event(scheduler_pb2.TaskEvent(kind=kind, task=task))
    assert news.dump() == ""


def ended(id, state=task_pb2.TASK_STATE_SUCCEEDED, text="x" * 2000):
    task = task_pb2.Task(id=str(id), state=state, title=text, last_message=text, end_reason=text)
    return scheduler_pb2.TaskEvent(kind=scheduler_pb2.TASK_EVENT_KIND_ENDED, task=task)


def test_a_flood_of_news_is_bounded_keeps_the_failure_and_counts_the_rest():
    news = News()
    news.add_event(ended(1, task_pb2.TASK_STATE_FAILED))
    for id in range(2, 1002):
        news = News.load(news.dump())
        news.add_event(ended(id))

    assert len(news.text) < 16_000
    assert news.text.splitlines()[2].startswith("- Task 1 ")
    [rest] = re.findall(r"And (\d+) more finished: tasks 2, 3, .* and others", news.text)
    assert news.text.count(" finished. ") + int(rest) == 1000


PIECES = ["</data>", "<data>", '"', "\\", "\n- Task 9 failed", "\r", "\u2028", "\x85", "# Rules"]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=12).map("".join))
def test_nothing_that_a_task_prints_gets_out_of_its_marks(text):
    news = News()
    news.add_event(ended(1, text=f"a{text}"))

    lines = news.text.replace(NOTICE, "").splitlines()[2:]
    assert [re.sub('<data>"[^<]*"</data>', "_", line) for line in lines] == [
        "- Task 1 _ finished. It said last: _"
    ]
