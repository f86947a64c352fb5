"""How a turn's failure is classified. The errors are those that the real agents sent."""

import json
import random
import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from acp import RequestError

from shiftboss.internal.runner.v1.runner_pb2 import RunState
from shiftboss.scheduler.v1.task_pb2 import FailureCode
from shiftboss_runner.agents.failures import FailureClassifier
from shiftboss_runner.agents.reset_times import reset_time
from shiftboss_runner.host.profiles import Profile

NOW = datetime(2026, 12, 25, 12, 6, 38, tzinfo=UTC)
BERLIN = ZoneInfo("Europe/Berlin")
CLASSIFIER = FailureClassifier(Profile("robot", ()), NOW, UTC, {})


def at(text):
    return text and datetime.fromisoformat(text).replace(tzinfo=UTC)


def outcome(report):
    if report.failure_code:
        return FailureCode.Name(report.failure_code).removeprefix("FAILURE_CODE_")
    return RunState.Name(report.state).removeprefix("RUN_STATE_")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("You've hit your 5-hour limit · resets 1:06pm (UTC)", "2026-12-25 13:06"),
        ("resets 8:26am (UTC)", "2026-12-26 08:26"),
        ("resets 12am (UTC)", "2026-12-26 00:00"),
        ("resets 12:30pm (UTC)", "2026-12-25 12:30"),
        ("resets 7:08pm (Asia/Kathmandu)", "2026-12-25 13:23"),
        ("resets 3am (America/Los_Angeles)", "2026-12-26 11:00"),
        ("resets Dec 27, 2pm (UTC)", "2026-12-27 14:00"),
        ("resets Jan 2 at 2:30pm (UTC)", "2027-01-02 14:30"),
        ("Try again at 2:24 PM.", "2026-12-25 13:24"),
        ("or try again at Dec 27th, 2026 2:59 PM.", "2026-12-27 13:59"),
        ("try again at 23:15", "2026-12-25 22:15"),
        ("Try again at 2:24 PM UTC.", "2026-12-25 14:24"),
        ("Resets at 2026-12-26T03:00:00+01:00.", "2026-12-26 02:00"),
        ("Suggested retry after 3600s.", "2026-12-25 13:06:38"),
        ("Your quota will reset after 2h3m4s.", "2026-12-25 14:09:42"),
        ("Try again in 2 days, 3 hours and 1 minute.", "2026-12-27 15:07:38"),
        ("Please retry in 1.5s", "2026-12-25 12:06:39.5"),
        ("try again in 500ms", "2026-12-25 12:06:38.5"),
        ("Claude AI usage limit reached|1798203998", "2026-12-25 13:06:38"),
        pytest.param("resets 12:06pm (UTC)", None, id="this very minute is not tomorrow"),
        ("You have exhausted your daily quota on this model.", None),
        ("resets 3pm (Middle/Earth)", None),
        ("resets Feb 31, 3pm (UTC)", None),
        ("resets 99:99", None),
        ("Try again at Dec 1st, 2026 2:59 PM.", None),
        ("retry after 99999999999999999999999 days", None),
    ],
)
def test_a_reset_time_is_read_from_the_words(words, expected):
    assert reset_time(words, NOW, BERLIN) == at(expected)


@pytest.mark.parametrize("zone", [BERLIN, None], ids=["the agent's zone", "the machine's"])
def test_a_time_of_day_follows_a_change_of_the_clocks(zone, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/Lima" if zone else "Europe/Berlin")
        time.tzset()
        found = reset_time("Try again at 8:00 AM.", at("2027-03-27 22:00"), zone)
    time.tzset()

    assert found == at("2027-03-28 06:00")


def test_any_words_give_no_time_or_one_to_come():
    pieces = [
        "resets ",
        "retry after ",
        "at ",
        "Feb ",
        "30",
        "7",
        ":",
        "pm",
        "h",
        " ",
        ", ",
        "(",
        ")",
    ]
    pieces += ["UTC", "Europe", "9" * 400]
    chance = random.Random(5)
    times = [reset_time("".join(chance.choices(pieces, k=8)), NOW, UTC) for _ in range(20_000)]

    assert min(filter(None, times)) > NOW


def vendors(message):
    return json.dumps({"error": {"code": 400, "message": message}})


INTERNAL, API = -32603, {"errorName": "APIError"}
CODEX_LIMIT = {"message": "Try again at 1:06 PM.", "codexErrorInfo": "usageLimitExceeded"}


@pytest.mark.parametrize(
    ("code", "message", "data", "expected", "quoted"),
    [
        (INTERNAL, "Internal error: Wait", {"errorKind": "rate_limit"}, "LIMITED", "limit: Wait"),
        (INTERNAL, "Internal error", CODEX_LIMIT, "LIMITED", "limit: Try again at 1:06 PM."),
        (429, "Slow down.\nSuggested retry after 9s.", None, "LIMITED", "Slow down. Suggested"),
        (INTERNAL, "Rate limit reached for requests.", API, "LIMITED", "for requests"),
        (INTERNAL, "You exceeded your current quota", API, "LIMITED", "current quota"),
        (-32000, "Rate limit exceeded", None, "LIMITED", "limit: Rate limit exceeded"),
        (INTERNAL, "Internal error", "Usage limit reached", "LIMITED", "limit: Usage limit"),
        (INTERNAL, "Quota exceeded", {"details": "plan 7"}, "LIMITED", "Quota exceeded: plan 7"),
        (INTERNAL, "Not logged in · Please run /login", None, "LOGGED_OUT", "run /login)"),
        (-32000, "Authentication required", None, "LOGGED_OUT", "(Authentication required)"),
        (400, vendors("API key not valid."), None, "LOGGED_OUT", "(API key not valid)"),
        (INTERNAL, "Incorrect API key provided.", API, "LOGGED_OUT", "(Incorrect API key"),
        (INTERNAL, "Internal error: Prompt is too long", None, "CONTEXT_FULL", ": Prompt is"),
        (400, vendors("The input token count exceeds it."), None, "CONTEXT_FULL", ": The input"),
        (INTERNAL, "Too large", {"errorName": "ContextOverflowError"}, "CONTEXT_FULL", "Too large"),
        (400, vendors("Unknown model."), None, "ERROR", "robot failed: Unknown model."),
        (INTERNAL, "No line 429 in \x1b[2Jlimit.py", [1], "ERROR", "No line 429 in limit.py"),
    ],
)
def test_errors_are_told_apart_and_quoted(code, message, data, expected, quoted):
    report = CLASSIFIER.classify_error(RequestError(code, message, data))

    assert outcome(report) == expected
    assert quoted in report.reason


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("exceeded retry limit, last status: 429 Too Many Requests", "LIMITED"),
        ("Codex ran out of room in the model's context window.", "CONTEXT_FULL"),
        ("exceeded retry limit, last status: 500", "ERROR"),
    ],
)
def test_what_codex_says_on_giving_up_is_judged_as_an_error(words, expected):
    assert outcome(CLASSIFIER.classify_message("gave up", words)) == expected


def test_an_announced_reset_time_goes_before_the_one_in_the_words():
    classifier = FailureClassifier(CLASSIFIER.profile, NOW, UTC, {}, announced_reset=1798203998)

    report = classifier.classify_error(RequestError(INTERNAL, "Internal error", CODEX_LIMIT))

    assert report.reset_time.seconds == 1798203998


@pytest.mark.parametrize(
    ("reason", "words", "expected"),
    [
        ("end_turn", "You've hit your usage limit, says the page that I wrote.", None),
        ("refusal", "No.", "REFUSED"),
        ("max_tokens", "", "CONTEXT_FULL"),
        ("max_tokens", "A long ans", "ERROR"),
        ("cancelled", "", "ERROR"),
    ],
)
def test_a_stop_is_judged_by_its_reason(reason, words, expected):
    report = CLASSIFIER.classify_stop(reason, words)

    assert (report and outcome(report)) == expected
