import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftboss_common.text.quoting import as_data

PIECES = ["</data>", "<data>", '"', "\\", "\n", "\u2028", "\x85", "\x1b[2J", "\ud800", "\U000e0041"]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=30)).map("".join)


@given(TEXTS, st.integers(1, 200), st.booleans())
def test_no_text_ends_its_quote_or_passes_the_limit(text, limit, keep_end):
    quoted = as_data(text, limit, keep_end=keep_end)

    inside = re.fullmatch("<data>([^<]*)</data>", quoted)[1]
    assert isinstance(json.loads(inside), str)
    assert len(inside) <= limit + 2
    assert len(quoted.encode().decode().splitlines()) == 1


@pytest.mark.parametrize(
    ("text", "keep_end", "expected"),
    [
        ("Grüße\n1", False, "Grüße\n1"),
        ("0123456789", False, "0123456789"),
        ("0123456789A", False, "012345678…"),
        ("0123456789A", True, "…23456789A"),
        ("a<b", False, "a<b"),
    ],
)
def test_what_fits_is_kept_and_a_cut_shows(text, keep_end, expected):
    assert json.loads(as_data(text, 10, keep_end=keep_end)[6:-7]) == expected
