import contextlib
import time
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftboss_common.text.when import parse_time

BERLIN = ZoneInfo("Europe/Berlin")
NOW = datetime.fromisoformat("2027-01-10T14:00+01:00")
CLOCK_CHANGES = [
    pytest.param("2027-03-27T23:30+01:00", "tomorrow", "2027-03-28T09:00+02:00", id="short night"),
    pytest.param("2027-10-30T09:00+02:00", "tomorrow", "2027-10-31T09:00+01:00", id="long night"),
    pytest.param("2027-03-27T22:00+01:00", "7am", "2027-03-28T07:00+02:00", id="passed today"),
    pytest.param("2027-03-28T01:00+01:00", "02:30", "2027-03-28T03:30+02:00", id="skipped"),
    pytest.param("2027-03-28T01:00+01:00", "+2h", "2027-03-28T04:00+02:00", id="real hours"),
    pytest.param("2027-10-31T01:00+02:00", "02:30", "2027-10-31T02:30+02:00", id="repeated, first"),
    pytest.param("2027-10-31T02:45+02:00", "02:30", "2027-10-31T02:30+01:00", id="repeated, again"),
    pytest.param("2027-10-31T02:45+01:00", "02:30", "2027-11-01T02:30+01:00", id="repeated, gone"),
    pytest.param("2027-01-10T00:30+01:00", "2027-07-01T12:00", "2027-07-01T10:00Z", id="summer"),
    pytest.param("2027-01-10T00:30+01:00", "tomorrow", "2027-01-11T08:00Z", id="ahead of UTC"),
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("22:30", "2027-01-10 22:30"),
        ("14:00", "2027-01-11 14:00"),
        ("7am", "2027-01-11 07:00"),
        (" 7:15\u202fPM ", "2027-01-10 19:15"),
        ("12am", "2027-01-11 00:00"),
        ("12 p.m.", "2027-01-11 12:00"),
        ("midnight", "2027-01-11 00:00"),
        ("Tomorrow", "2027-01-11 09:00"),
        ("tomorrow 07:00", "2027-01-11 07:00"),
        ("tomorrow 00:00", "2027-01-11 00:00"),
        ("tomorrow at noon", "2027-01-11 12:00"),
        ("11pm tomorrow", "2027-01-11 23:00"),
        ("today 18:00", "2027-01-10 18:00"),
        ("２２：３０", "2027-01-10 22:30"),
        ("2027-02-01", "2027-02-01 00:00"),
        ("2027/2/1 7am", "2027-02-01 07:00"),
        ("2027-02-01T07:00:30", "2027-02-01 07:00:30"),
        ("2027-02-01T07:00Z", "2027-02-01 08:00"),
        ("2027-02-01 07:00 UTC", "2027-02-01 08:00"),
        ("20270201T070000-0500", "2027-02-01 13:00"),
        ("+2h", "2027-01-10 16:00"),
        ("in 1 hour 30 min", "2027-01-10 15:30"),
        ("now", "2027-01-10 14:00"),
    ],
)
def test_a_time_is_read_in_the_askers_zone(text, expected):
    assert parse_time(text, NOW, BERLIN) == datetime.fromisoformat(f"{expected}+01:00")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("01/02/2027", "day or the month first"),
        ("1.2.27 10:00", "day or the month first"),
        ("2026-12-31 10:00", "in the past"),
        ("today 08:00", "in the past"),
        ("9999-01-01", "check the year"),
        ("in a while", "not a duration"),
        *(
            (text, "is not a time")
            for text in (
                "",
                "7",
                "2h",
                "25:00",
                "13pm",
                "2027-02-30",
                "2027-02-01+02:00",
                "0" * 999,
            )
        ),
    ],
)
def test_a_bad_time_is_refused(text, words):
    with pytest.raises(ValueError, match=words):
        parse_time(text, NOW, BERLIN)


@pytest.fixture
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("zone", [BERLIN, None], ids=["named", "from TZ"])
@pytest.mark.parametrize(("now", "text", "expected"), CLOCK_CHANGES)
def test_a_time_is_right_across_a_clock_change(in_berlin, zone, now, text, expected):
    assert parse_time(text, datetime.fromisoformat(now), zone) == datetime.fromisoformat(expected)


@given(
    st.sampled_from(["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"]),
    st.sampled_from(["2027-03-27", "2027-04-03", "2027-09-04", "2027-10-02", "2027-10-30"]),
    st.integers(0, 48 * 60),
    st.integers(0, 23),
    st.integers(0, 59),
)
def test_a_time_of_day_is_the_next_one(name, day, minutes, hour, minute):
    zone = ZoneInfo(name)
    now = datetime.fromisoformat(day).replace(tzinfo=UTC) + timedelta(minutes=minutes)

    def shows_it(instant, clock=zone):
        local = instant.astimezone(clock)
        return (local.hour, local.minute) == (hour, minute)

    found = parse_time(f"{hour}:{minute:02}", now, zone)

    assert now < found <= now + timedelta(hours=25)
    as_if_unchanged = timezone((found - timedelta(hours=3)).astimezone(zone).utcoffset())
    assert shows_it(found) or shows_it(found, as_if_unchanged)
    earlier = (found - timedelta(minutes=30 * n) for n in range(1, 51))
    assert not any(shows_it(instant) for instant in earlier if instant > now)


@given(st.text("0123456789-+:/. TZapmin", max_size=25) | st.text(max_size=25))
def test_any_text_is_a_time_to_come_or_is_refused(text):
    with contextlib.suppress(ValueError):
        assert parse_time(text, NOW, BERLIN) >= NOW
