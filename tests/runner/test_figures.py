"""The tokens and usage windows that agents report in ways of their own."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from acp import schema

from shiftboss.internal.runner.v1.runner_pb2 import Handover
from shiftboss_runner.agents import own_records
from shiftboss_runner.agents.meter import Meter
from shiftboss_runner.agents.windows import Windows

NOW = datetime(2026, 3, 2, tzinfo=UTC)
RESET = (NOW + timedelta(hours=1)).timestamp()


def counted(meter):
    return meter.usage.input_tokens, meter.usage.output_tokens


def claude_result(calls_in_all, calls_in_turn=1):
    total = {"inputTokens": 60, "cacheReadInputTokens": 40, "outputTokens": 10}
    turn = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 10}
    return {
        "modelUsage": {"sonnet": {key: n * calls_in_all for key, n in total.items()}},
        "usage": {key: n * calls_in_turn for key, n in turn.items()},
    }


def test_geminis_input_has_its_cached_tokens_and_its_output_lacks_its_thinking():
    usage = {"inputTokens": 100, "cachedReadTokens": 40, "outputTokens": 6, "thoughtTokens": 4}
    meter = Meter()

    meter.take_turn({"usage": usage | {"totalTokens": 106}}, "gemini")

    assert counted(meter) == (100, 10)


@pytest.mark.parametrize(
    ("earlier", "calls_in_all", "expected"),
    [
        pytest.param({"input_tokens": 500, "output_tokens": 50}, 8, 3, id="with a subagent"),
        pytest.param({"input_tokens": 500, "output_tokens": 50}, 2, 2, id="count restarted"),
        pytest.param(None, 8, 1, id="earlier total unknown"),
    ],
)
def test_a_resumed_claude_counts_only_what_is_new(earlier, calls_in_all, expected):
    meter = Meter()
    meter.continue_from(Handover(conversation_tokens=earlier))

    meter.take_claude_result(claude_result(calls_in_all))
    meter.take_turn({"usage": {"inputTokens": 100, "outputTokens": 10}}, "claude")

    assert counted(meter) == (100 * expected, 10 * expected)


@pytest.mark.parametrize(("total", "new"), [(0.5, 0.2), (0.3, 0)])
def test_a_cost_read_from_the_agents_files_is_not_counted_again_by_the_next_run(total, new):
    stopped, resumed = Meter(), Meter()
    stopped.take_recorded(100, 10, 0.1 + 0.2, 0.1 + 0.2)  # Just over 0.3.
    resumed.continue_from(Handover(conversation_cost_usd=stopped.conversation_cost_usd))
    cost = schema.Cost(amount=total, currency="USD")

    update = schema.UsageUpdate(session_update="usage_update", used=1, size=9, cost=cost)
    resumed.take_update(update, is_live=True)

    assert (stopped.usage.cost_usd, resumed.usage.cost_usd) == pytest.approx((0.3, new))


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ({"unifiedWindows": {"seven_day": {"utilization": 0.13, "resetsAt": RESET}}}, [13]),
        ({"status": "rejected", "rateLimitType": "five_hour", "resetsAt": RESET}, [100]),
        ({"status": "allowed", "rateLimitType": "five_hour", "resetsAt": RESET}, []),
        ({"rateLimitType": "five_hour", "utilization": float("nan"), "resetsAt": RESET}, []),
        ({"rateLimitType": "five_hour", "utilization": 0.5, "resetsAt": 1e300}, []),
        ("junk", []),
    ],
)
def test_a_window_is_shown_only_where_claude_says_how_much_is_used(limit, expected):
    windows = Windows()

    windows.take_claude(limit, NOW)

    assert [window.used_percent for window in windows.latest.values()] == expected


def test_codexs_windows_come_from_the_last_record_that_has_them(tmp_path):
    def record(percent):
        window = {"used_percent": percent, "window_minutes": 300, "resets_at": RESET}
        payload = {"rate_limits": {"primary": window, "secondary": None}}
        return json.dumps({"timestamp": NOW.isoformat(), "payload": payload})

    (day := tmp_path / "sessions/2026/03/02").mkdir(parents=True)
    (day / "rollout-x-talk.jsonl").write_text("\n".join([record(5), record(42), "{}", '{"cut']))
    windows = Windows()

    windows.take_codex(*own_records.codex_limits({}, tmp_path, "talk"))

    assert {name: one.used_percent for name, one in windows.latest.items()} == {"5-hour": 42}
    assert own_records.codex_limits({}, tmp_path, "another") is None
