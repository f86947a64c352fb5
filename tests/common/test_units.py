from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftboss_common.text.units import (
    GIB,
    MIB,
    format_duration,
    format_size,
    parse_duration,
    parse_size,
)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("250ms", 0.25), ("1h30m", 5400), (" 2 Days ", 172_800), ("1.5h", 5400)],
)
def test_durations_are_read(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["", "5", "-1s", "1x", "h", "1h 5", "1,5h", "999999999999d", "٣s"])
def test_bad_durations_are_refused(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "size"),
    [("1GiB", GIB), ("400m", 400 * MIB), ("1.5 GB", 1_500_000_000), ("2Gi", 2 * GIB), ("7B", 7)],
)
def test_sizes_are_read(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "512", "-1G", "1,5G", "lots", "99999999999T"])
def test_bad_sizes_are_refused(text):
    with pytest.raises(ValueError, match="size"):
        parse_size(text)


@given(st.integers(0, 10**8))
def test_a_written_duration_reads_back_close(seconds):
    back = parse_duration(format_duration(timedelta(seconds=seconds))).total_seconds()
    assert seconds * 0.95 <= back <= seconds


@given(st.integers(0, 1 << 49))
def test_a_written_size_reads_back_close(size):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.05)
