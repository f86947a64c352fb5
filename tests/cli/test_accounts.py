from datetime import UTC, datetime, timedelta

import pytest

from shiftboss.scheduler.v1.agents_pb2 import (
    Account,
    AgentSettings,
    DailyUsage,
    ListAccountsResponse,
    ListDailyUsageResponse,
    Outage,
)
from shiftboss_common.contracts import values
from shiftboss_common.text.when import latest_time


def words_of(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()[1:]]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [("Off", 0), ("0", 0), ("50k", 50_000), ("200,000", 200_000), ("900_000", 900_000)],
)
def test_a_threshold_is_read(text, tokens):
    assert values.threshold(text) == tokens


@pytest.mark.parametrize(
    "text", ["", "49999", "901k", "200", "200.5k", "200.000", "20,0000", "2e5", "-200k", "nan"]
)
def test_a_bad_threshold_keeps_the_good_one_from_being_sent(terminal, text):
    flags = ["--task-fresh-start", "200k", "--orchestrator-fresh-start", text]

    result = terminal.run("settings", "set", *flags)

    assert (result.exit_code, "from 50,000 to 900,000" in result.stderr) == (2, True)


@pytest.mark.parametrize("text", ["", "7,50", "-1", "inf", "1.234"])
def test_a_bad_cap_is_refused(terminal, text):
    assert terminal.run("settings", "set", "--daily-cost-cap", text).exit_code == 2


@pytest.mark.parametrize(("text", "cap"), [("$1,000.5", 1000.5), ("0", 0), ("off", None)])
def test_settings_go_in_one_call_with_off_in_the_mask(terminal, text, cap):
    terminal.start("settings", "set", "--orchestrator-fresh-start", "off", "--daily-cost-cap", text)

    sent = terminal.answer("UpdateAgentSettings", AgentSettings(task_fresh_start_tokens=50_000))

    assert sent.agent_settings == AgentSettings(daily_cost_cap_usd=cap)
    assert sent.update_mask.paths == ["orchestrator_fresh_start_tokens", "daily_cost_cap_usd"]
    assert words_of(terminal.result()) == [
        "task-fresh-start 50,000 tokens",
        "orchestrator-fresh-start off",
        "daily-cost-cap off",
    ]


def test_account_says_what_holds_each_and_until_when(terminal):
    reset = datetime(2099, 1, 1, 7).astimezone()
    outage = Outage(machine="laptop", reason="No more\x1b[2J", retry_time=reset)
    accounts = [
        Account(id="a", agents=["a"], usage_limit=outage),
        Account(id="b", agents=["b"], failed_log_ins=[outage]),
        Account(id="c", agents=["x", "y"], max_running=1, running_count=1),
    ]
    terminal.start("account")
    terminal.answer("ListAccounts", ListAccountsResponse(accounts=accounts))

    limited, logged_out, full = words_of(terminal.result())

    assert limited == "a limited 0 none Next try: 2099-01-01 07:00. On laptop: No more."
    assert logged_out.endswith("`shiftboss account resume b`.")
    assert full == "c full 1 1 Used by x, y."


def test_account_says_how_much_of_each_window_is_used(terminal):
    window = {"name": "5-hour", "used_percent": 41.6}
    window["reset_time"] = datetime(2099, 1, 1, 7).astimezone()
    window["update_time"] = datetime(2098, 1, 1, 6).astimezone()
    terminal.start("account")
    terminal.answer(
        "ListAccounts",
        ListAccountsResponse(accounts=[Account(id="a", agents="a", windows=[window])]),
    )

    assert words_of(terminal.result()) == [
        "a free 0 none 42% of 5-hour As of 2098-01-01 06:00; 5-hour resets 2099-01-01 07:00."
    ]


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("22:00", (1, 22)),
        ("10pm", (1, 22)),
        ("06:00", (2, 6)),
        ("7am", (2, 7)),
        ("yesterday 06:00", (1, 6)),
        ("2026-03-01 9am", (1, 9)),
    ],
)
def test_a_time_of_day_is_the_latest_that_has_come(text, meant):
    now = datetime(2026, 3, 2, 7, tzinfo=UTC)

    assert latest_time(text, now, UTC) == datetime(2026, 3, *meant, tzinfo=UTC)


def test_usage_since_asks_for_that_time_and_names_a_day_that_cannot_be_split(terminal):
    old = DailyUsage(date="2026-03-02", account="a", input_tokens=5, includes_earlier=True)
    terminal.start("usage", "--since", "2026-03-02 22:00")

    sent = terminal.answer("ListDailyUsage", ListDailyUsageResponse(daily_usage=[old]))

    assert sent.start_time.seconds == datetime(2026, 3, 2, 22).astimezone().timestamp()
    assert "all that it stored for 2026-03-02 counts" in terminal.result().stderr


@pytest.mark.parametrize(
    "flags", [["--since", "2999-01-01"], ["--since", "25:00"], ["--since", "1h", "--days", "1"]]
)
def test_a_bad_start_of_usage_is_refused(terminal, flags):
    assert terminal.run("usage", *flags).exit_code == 2


def test_usage_adds_up_the_days_asked_for_and_does_not_call_an_unknown_cost_zero(terminal):
    now = datetime.now(UTC).astimezone()
    today, before, old = (str((now - timedelta(days=n)).date()) for n in (0, 2, 30))
    entries = [
        DailyUsage(date=today, account="claude", input_tokens=1000, cost_usd=1.25),
        DailyUsage(date=today, account="codex", input_tokens=500, output_tokens=7),
        DailyUsage(date=before, account="claude", input_tokens=1, cost_usd=0.001),
        DailyUsage(date=old, account="claude", input_tokens=9, cost_usd=9),
    ]
    terminal.start("usage")
    terminal.answer("ListDailyUsage", ListDailyUsageResponse(daily_usage=entries))

    assert words_of(terminal.result()) == [
        f"{today} claude 1,000 0 $1.25",
        f"{today} codex 500 7 -",
        f"{today} (all) 1,500 7 $1.25",
        f"{before} claude 1 0 <$0.01",
        "Total 1,501 7 $1.25",
    ]
