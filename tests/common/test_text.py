import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftboss_common.text.plain import encodable, one_line, plain, suggestion


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param("a\x1b[1;31mred\x1b[0m", "ared", id="colour"),
        pytest.param("a\x1b]0;title\x07b", "ab", id="window title"),
        pytest.param("\x1b]8;;file:///a\x1b\\link\x1b]8;;\x1b\\", "link", id="link"),
        pytest.param("a\x9b2Jb", "ab", id="eight-bit"),
        pytest.param("a\x1b(Bb", "ab", id="character set"),
        pytest.param("a\x1b[3", "a", id="cut off while streaming"),
        pytest.param("a\x1b]0;open\nkept", "a0;open\nkept", id="an unended string hides nothing"),
        pytest.param("a\0b\x08c", "abc", id="NUL and backspace"),
        pytest.param("1%\r2%\r\ndone\tok", "1%\n2%\ndone\tok", id="carriage returns"),
        pytest.param("a\u202eb", "ab", id="direction override"),
    ],
)
def test_plain_keeps_what_a_reader_sees(text, expected):
    assert plain(text) == expected


@given(st.text("\x1b[]P\\\x07\x9b\x9d\r\n\0;1mé"))
def test_no_control_character_gets_through(text):
    assert all(c == "\n" or unicodedata.category(c) != "Cc" for c in plain(text))


def test_one_line_cuts_visibly():
    assert one_line("fix  the\n\x1b[1mfailing test", 12) == "fix the fai…"


def test_lone_surrogates_are_replaced():
    assert encodable("a\udc80é") == "a\ufffdé"


def test_a_near_miss_is_suggested_and_a_far_one_gets_the_list():
    assert suggestion("codx", ["codex", "shell"]) == 'did you mean "codex"?'
    assert suggestion("zzz", ["codex", "shell"]) == "use codex or shell."
