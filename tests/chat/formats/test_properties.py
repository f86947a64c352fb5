"""Properties that hold for every format, on mixtures and mutations of the tables' records."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shiftboss_chat.histories.changes import Describe
from shiftboss_chat.histories.formats import DOCUMENT_FORMATS, LOG_FORMATS
from tests.chat.formats import made_up, test_claude, test_codex, test_gemini, test_opencode
from tests.chat.formats.replay import NOWHERE, Replay, format_of, log_changes, read_log

# For each agent: a function that builds a log, its table of cases, and a prompt that must survive.
LOGS = {
    "claude": (made_up.claude, test_claude.CASES, made_up.user("the end", uuid="last")),
    "codex": (made_up.codex, test_codex.CASES, made_up.said("user", "the end")),
    "gemini": (made_up.gemini, test_gemini.CASES, made_up.asked("last", "the end")),
}
WRONG_VALUES = [
    None,
    True,
    -1,
    10**30,
    1e308,
    float("nan"),
    "",
    "x",
    "{",
    [],
    [[]],
    ["x"],
    [{}],
    {},
    {"type": []},
]


def logs(agent):
    make, cases, _ = LOGS[agent]
    runs = st.lists(st.sampled_from([records for records, _ in cases.values()]), max_size=4)
    return runs.map(lambda runs: make(*(record for run in runs for record in run)))


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


def mutated(records, random):
    records = json.loads(json.dumps(records))
    found = [slot for record in records for slot in slots(record)]
    for holder, key in random.sample(found, min(len(found), random.randint(1, 8))):
        holder[key] = copy.deepcopy(random.choice(WRONG_VALUES))
    return records


@pytest.mark.parametrize("agent", LOGS)
@settings(max_examples=40)
@given(data=st.data())
def test_a_log_read_in_two_parts_is_the_log_read_whole(agent, data):
    log_format = format_of(LOGS[agent][0](LOGS[agent][2]))
    records = data.draw(logs(agent))

    whole, _ = log_changes(log_format, records)

    for line in range(len(records)):
        assert log_changes(log_format, records, stop_at=[line])[0] == whole


@pytest.mark.parametrize("agent", LOGS)
@settings(max_examples=200)
@given(data=st.data(), random=st.randoms(use_true_random=True))
def test_mutated_records_raise_only_bad_record_and_spare_the_next(agent, data, random):
    make, _, prompt = LOGS[agent]
    records = [*mutated(data.draw(logs(agent)), random), make(prompt)[-1]]
    log_format = format_of(make(prompt))

    changes, _ = log_changes(log_format, records)

    assert all(isinstance(each.recognises(records), bool) for each in LOG_FORMATS)
    assert any("user: the end" in told.lines for told in Replay(changes).conversations.values())
    assert log_changes(log_format, records, stop_at=range(len(records)))[0] == changes


@settings(max_examples=300)
@given(random=st.randoms(use_true_random=True))
def test_a_mutated_message_of_a_document_spares_the_next(random):
    if random.random() < 0.5:
        document = random.choice(list(test_opencode.CASES.values()))[0]
        last = {"info": {"role": "user"}, "parts": [made_up.text("the end")]}
    else:
        messages = random.choice(list(test_gemini.MESSAGES.values()))[0]
        document, last = made_up.gemini()[0] | {"messages": messages}, LOGS["gemini"][2]
    document = document | {"messages": [*mutated(document["messages"], random), last]}
    (document_format,) = (each for each in DOCUMENT_FORMATS if each.recognises(document))

    assert Replay(document_format.read(document, NOWHERE)).only.lines[-1].endswith("user: the end")


def a_claude_turn(n):
    return [
        made_up.user("go", parentUuid=f"end{n - 1}"),
        made_up.assistant("ok", {"id": f"m{n}", "usage": {"input_tokens": 1}}),
        made_up.use("Task", f"t{n}", prompt=f"p{n}"),
        made_up.use("Write", f"w{n}", file_path="a", content="x" * 5000) | {"uuid": f"end{n}"},
        made_up.user("sub", isSidechain=True, agentId=f"a{n}"),
    ]


@pytest.mark.parametrize(
    ("make", "turn"),
    [
        (made_up.claude, a_claude_turn),
        (made_up.codex, lambda n: [made_up.said("user", "go"), made_up.function("f", f"c{n}")]),
        (made_up.gemini, lambda n: [made_up.replied(f"r{n}", "ok", tokens={"input": 1})]),
    ],
)
def test_the_state_does_not_grow_with_the_log(make, turn):
    def size_after(turns):
        records = make(*(record for n in range(turns) for record in turn(n)))
        return len(json.dumps(log_changes(format_of(records), records)[1]))

    assert size_after(900) < 1.1 * size_after(300) < 50_000


def test_a_conversation_is_described_only_when_something_changes():
    records = made_up.claude(*[made_up.user("go"), made_up.assistant("ok", {"model": "big"})] * 50)

    changes, _ = log_changes(format_of(records), records)

    assert sum(isinstance(change, Describe) for change in changes) == 2
    assert len(read_log(records).only.items) == 100


@pytest.mark.parametrize(
    "record",
    [
        {},
        {"type": "user", "name": "Ann"},
        {"id": 1, "timestamp": 2},
        {"session_id": "a", "text": "b"},
    ],
)
def test_other_json_is_no_history(record):
    assert not any(each.recognises([record]) for each in LOG_FORMATS)
    assert not any(each.recognises(record) for each in DOCUMENT_FORMATS)
