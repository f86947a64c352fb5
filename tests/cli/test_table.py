import io
import sys

import click
import wcwidth
from hypothesis import given
from hypothesis import strategies as st
from pytest import MonkeyPatch

from shiftboss_cli.render.table import Cell, print_table


def printed(rows, *, columns, terminal=True, **environment):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    with MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdout", screen)
        for name, value in {"NO_COLOR": "", "TERM": "xterm", **environment}.items():
            patch.setenv(name, value)
        patch.setenv("COLUMNS", str(columns))
        print_table(["ID", "TITLE", "NOTE"], rows, cut=["TITLE"], wrap="NOTE")
    return screen.getvalue()


texts = st.text("ab 日本é\u0301\n\x1b", max_size=90)


@given(texts, texts, st.integers(30, 100))
def test_a_table_fits_the_terminal(title, note, columns):
    lines = click.unstyle(printed([["1", title, note]], columns=columns)).splitlines()
    assert max(map(wcwidth.width, lines)) <= columns


def test_a_title_is_cut_but_a_reason_is_whole():
    row = ["1", "make the failing test pass", "laptop is red: 3.4 load per core"]
    assert printed([row], columns=40, NO_COLOR="1").splitlines() == [
        "ID  TITLE              NOTE",
        "1   make the failing…  laptop is red:",
        "                       3.4 load per core",
    ]


def test_a_pipe_gets_whole_rows_and_no_colour():
    row = ["1", Cell("long " * 30, "red"), "note"]
    assert "\x1b[31m" in printed([row], columns=40)
    assert printed([row], columns=40, terminal=False).splitlines()[1].split() == [
        "1",
        *["long"] * 30,
        "note",
    ]
