import pytest

from shiftboss_common.errors import InvalidArgument
from shiftboss_common.text.toml_files import Lines, decode_text, parse_toml, read_toml

DOCUMENT = """\
# [[task]] in a comment
[[task]]
prompt = \"""
[[task]]
name = "x"\"""
after = [
  "a\\"]", # =
  'b',
]
[task.env]
"A.b" = '''
x = 1'''

[[ task ]]  # The second.
env.B = { c = 1 }
"""


@pytest.mark.parametrize(
    ("place", "line"),
    [
        (("task", 0), 2),
        (("task", 0, "prompt"), 3),
        (("task", 0, "name"), 2),
        (("task", 0, "after", 1), 6),
        (("task", 0, "env", "A.b"), 11),
        (("task", 1), 14),
        (("task", 1, "env", "B", "c"), 15),
    ],
)
def test_a_place_has_its_line_whatever_strings_and_comments_hold(place, line):
    assert len(parse_toml(DOCUMENT, "It")["task"]) == 2
    assert Lines(DOCUMENT).of(*place) == line


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_text_is_decoded_by_its_mark(encoding):
    assert decode_text("\ufeffé\r\n三\r".encode(encoding), "It") == "é\n三\n"


@pytest.mark.parametrize(
    ("content", "line"), [("a\r\ncafé".encode("cp1252"), 2), ("ab".encode("utf-16-le"), 1)]
)
def test_other_encodings_are_refused_with_the_line(content, line):
    with pytest.raises(InvalidArgument, match=f"It, line {line}, is not UTF-8"):
        decode_text(content, "It")


@pytest.mark.parametrize("encoding", ["utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["\ufeff", ""])
def test_utf_32_is_refused(encoding, mark):
    with pytest.raises(InvalidArgument, match=r"It, line 1, is not .* text; save it as UTF-8"):
        decode_text(f"{mark}a = 1\n".encode(encoding), "It")


def test_a_missing_file_says_nothing(tmp_path):
    assert read_toml(tmp_path / "none.toml") == {}
